"""From a file's bytes to UTF-8: decompression, with a limit, and decoding."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, cast

from cas.errors import UsageError
from cas.formats.blocks import UnreadableError
from cas.formats.input import Input
from cas.formats.jsonl import ENCODING_HINT

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd  # unlike zstandard's reader, it notices a truncated file

_open_zstd = partial(zstd.open, options={zstd.DecompressionParameter.window_log_max: 31})  # as `zstd --long=31` needs
COMPRESSIONS = {".gz": gzip.open, ".gzip": gzip.open, ".zst": _open_zstd, ".zstd": _open_zstd}
# A compressed file is refused once it has grown beyond both of these.
MAX_EXPANSION, FREE_EXPANSION_BYTES = 250, 256 << 20
EXPANDS_TOO_FAR = f"it expands past the limit of {MAX_EXPANSION} times its size"


def most_expanded(size: int | None) -> int:
    return max(FREE_EXPANSION_BYTES, MAX_EXPANSION * (size or 0))


_BUFFER_BYTES = 1 << 20


class _Decompressed(io.RawIOBase):
    def __init__(self, file: BinaryIO, suffix: str) -> None:
        self._file, self._total = file, 0
        self._stream: Any = COMPRESSIONS[suffix](file)  # type: ignore[operator]

    def readable(self) -> bool:
        return True

    def is_suspect(self, unused_bytes: int = 0) -> bool:
        return self._total > MAX_EXPANSION * (self._file.tell() - unused_bytes)

    def readinto(self, buffer: Any) -> int:
        try:
            count: int = self._stream.readinto(memoryview(buffer)[: 8 * _BUFFER_BYTES])
        except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
            raise UnreadableError(f"the compressed file is damaged or cut short: {error}") from None
        self._total += count
        if self._total > FREE_EXPANSION_BYTES and self.is_suspect():
            raise UnreadableError(
                f"{EXPANDS_TOO_FAR} and {FREE_EXPANSION_BYTES >> 20} MiB",
                "if that is as it should be, decompress it first",
            )
        return count


def _refuse_bomb_early(file: BinaryIO, suffix: str) -> None:
    """Decompressing is a hundred times faster than storing the rows that would come before the limit."""
    stream, buffer = _Decompressed(file, suffix), bytearray(8 * _BUFFER_BYTES)
    while stream.readinto(buffer) and stream.is_suspect(io.DEFAULT_BUFFER_SIZE):  # it reads that far ahead
        pass
    file.seek(0)


class _Recoded(io.RawIOBase):
    def __init__(self, file: BinaryIO, encoding: str) -> None:
        self._text, self._encoding = io.TextIOWrapper(file, encoding, newline=""), encoding

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._text.read(len(buffer) // 4).encode()
        except UnicodeError as error:
            raise UnreadableError(f"from here on, the file is not {self._encoding}: {error}", ENCODING_HINT) from None
        buffer[: len(data)] = data
        return len(data)


def check_encoding(encoding: str | None) -> str | None:
    """None for UTF-8."""
    try:
        "x".encode(encoding or "utf-8")  # also refuses codecs such as base64
        name = codecs.lookup(encoding or "utf-8").name
    except LookupError:
        raise UsageError(f"there is no text encoding {encoding!r}", ENCODING_HINT) from None
    return None if name in ("utf-8", "utf-8-sig") else name


@contextmanager
def open_text(file: Input, encoding: str | None) -> Iterator[BinaryIO]:
    suffix = file.path.suffix.lower() if file.path else ""
    with file.open() as stream:
        if suffix in COMPRESSIONS:
            _refuse_bomb_early(stream, suffix)
            stream = cast(BinaryIO, io.BufferedReader(_Decompressed(stream, suffix), _BUFFER_BYTES))
        if encoding is not None:
            stream = cast(BinaryIO, io.BufferedReader(_Recoded(stream, encoding), _BUFFER_BYTES))
        yield stream
