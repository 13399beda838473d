"""An object with large arrays, which worker processes map instead of each getting a copy."""

import mmap
import pickle
import tempfile
import threading
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Shared(Generic[T]):
    def __init__(self, value: T) -> None:
        self.value = value
        self._sent: tuple[bytes, str, list[tuple[int, int]]] | None = None
        self._sending = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        with self._sending:
            self._sent = self._sent or self._write()
        return _mapped, self._sent

    def _write(self) -> tuple[bytes, str, list[tuple[int, int]]]:
        self._file, spans = tempfile.NamedTemporaryFile(prefix="cas-"), []  # noqa: SIM115

        def put(buffer: pickle.PickleBuffer) -> None:
            start = self._file.seek(-(-self._file.tell() // 64) * 64)
            spans.append((start, start + self._file.write(buffer.raw())))

        rest = pickle.dumps(self.value, 5, buffer_callback=put)
        self._file.write(b"\0")  # an empty file cannot be mapped
        self._file.flush()
        return rest, self._file.name, spans


def _mapped(rest: bytes, path: str, spans: list[tuple[int, int]]) -> Shared[Any]:
    with open(path, "rb") as file:
        view = memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
    return Shared(pickle.loads(rest, buffers=[view[start:stop] for start, stop in spans]))
