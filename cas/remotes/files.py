"""A remote's large files. Each is named `<epoch>-<BLAKE3>.<sort>`, and never changes."""

import re
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal, NamedTuple, Self, TypeVar

from blake3 import blake3
from xxhash import xxh3_64_intdigest

from cas.errors import DamagedError
from cas.remotes.transports.interface import REQUESTS_AT_ONCE, Transport
from cas.store.chunks.extents import Extent
from cas.store.rows.packs import Pack

Sort = Literal["rows", "lists", "chunks", "assignments", "spellings", "changes"]
P = TypeVar("P", Pack, Extent)

# Large enough that requests cost little; small enough to fetch whole, and to send again.
FILE_BYTES = 16 << 20
_NAME = re.compile(r"\d+-([0-9a-f]{64})\.([a-z]+)")
_OWN_FILE_BYTES = 16 << 10


class File(NamedTuple):
    name: str
    size: int

    @staticmethod
    def of(epoch: int, sort: Sort, data: bytes) -> "File":
        return File(f"{epoch}-{blake3(data).hexdigest()}.{sort}", len(data))

    @property
    def segment(self) -> int:
        """What the remote's catalogue calls it."""
        return xxh3_64_intdigest(self.name.encode())

    @property
    def digest(self) -> str:
        return self.name.partition("-")[2][:64]

    @property
    def sort(self) -> str:
        return self.name.rpartition(".")[2]


def is_ours(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def is_draft(name: str) -> bool:
    """As the transport for folders names them."""
    return re.fullmatch(r"[0-9a-f]{24}\.part", name) is not None


def download(transport: Transport, url: str, name: str) -> bytes:
    data = transport.get(f"data/{name}") if is_ours(name) else None
    again = "push from a store that has the data, which sends it again"
    if data is None:
        raise DamagedError(f"{url}/data/{name} is missing", again)
    if blake3(data).hexdigest() != File(name, 0).digest:
        raise DamagedError(f"{url}/data/{name} is damaged: it does not hash to its name", f"delete it, and {again}")
    return data


class Uploader:
    """Sends files in the background. One that is among the `reusable`, say from a killed push, is not sent again."""

    def __init__(self, upload: Callable[[str, bytes], None], epoch: int, reusable: Iterable[File]) -> None:
        self._upload, self._epoch = upload, epoch
        self._there = {(file.digest, file.sort, file.size): file for file in reusable}
        self._pool = ThreadPoolExecutor(REQUESTS_AT_ONCE)
        self._running: deque[Future[File]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def start(self, sort: Sort, data: bytes) -> Future[File]:
        while len(self._running) >= REQUESTS_AT_ONCE:
            self._running.popleft().result()
        self._running.append(self._pool.submit(self._send, sort, data))
        return self._running[-1]

    def _send(self, sort: Sort, data: bytes) -> File:
        file = File.of(self._epoch, sort, data)
        if there := self._there.get((file.digest, sort, file.size)):
            return there
        self._upload(file.name, data)
        return file


class Bundler:
    """Gathers pieces into files. Until `finish`, a piece's segment is only the number of its file."""

    def __init__(self, uploader: Uploader, sort: Sort) -> None:
        self._uploader, self._sort = uploader, sort
        self._pieces: list[bytes] = []
        self._size = 0
        self._sending: list[Future[File]] = []
        self.files: list[File] = []

    def append(self, data: bytes) -> tuple[int, int]:
        if self._size + len(data) > FILE_BYTES:
            self.flush()
        self._pieces.append(data)
        self._size += len(data)
        return len(self._sending), self._size - len(data)

    def part(self) -> None:
        """What follows belongs to something else, and whoever pulls only one of the two should not get both."""
        if self._size >= _OWN_FILE_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._pieces:
            self._sending.append(self._uploader.start(self._sort, b"".join(self._pieces)))
            self._pieces, self._size = [], 0

    def finish(self) -> None:
        self.flush()
        self.files = [task.result() for task in self._sending]

    def placed(self, place: P) -> P:
        return place._replace(segment=self.files[place.segment].segment)
