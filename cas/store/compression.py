"""zstd contexts, one per thread: sharing one between threads crashes the process."""

import threading

import zstandard

from cas.errors import DamagedError

_MOST_PLAIN_BYTES = 2 << 30


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        # Level 1 but for longer matches: on prose, a tenth faster for a hundredth of the size.
        fast = zstandard.ZstdCompressionParameters.from_level(1, min_match=7, hash_log=13)
        self.text_compressor = zstandard.ZstdCompressor(compression_params=fast)
        # Huffman coding, with as little looking for matches as zstd allows.
        lazy = zstandard.ZstdCompressionParameters.from_level(1, min_match=7, hash_log=6, window_log=17)
        self.noise_compressor = zstandard.ZstdCompressor(compression_params=lazy)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def compress(data: bytes | memoryview) -> bytes:
    return _contexts.compressor.compress(data)


def compress_text(data: bytes | memoryview) -> bytes:
    return _contexts.text_compressor.compress(data)


def compress_noise(data: bytes | memoryview) -> bytes:
    return _contexts.noise_compressor.compress(data)


def decompress(frame: bytes | memoryview) -> bytes:
    """The frame has no checksum of its own: check one first."""
    try:
        if zstandard.frame_content_size(frame) > _MOST_PLAIN_BYTES:
            raise DamagedError("a compressed frame claims an impossible size")
        return _contexts.decompressor.decompress(frame)
    except zstandard.ZstdError as error:
        raise DamagedError(f"a compressed frame is damaged: {error}") from None
