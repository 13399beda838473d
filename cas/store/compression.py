"""zstd contexts, one per thread: sharing one between threads crashes the process."""

import threading

import zstandard


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def compress(data: bytes | memoryview) -> bytes:
    return _contexts.compressor.compress(data)


def decompress(frame: bytes | memoryview) -> bytes:
    """Only for frames of our own that have passed their checksum."""
    return _contexts.decompressor.decompress(frame)
