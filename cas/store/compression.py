"""zstd contexts, one per thread: sharing one between threads crashes the process."""

import sys
import threading
from typing import Any

import zstandard

from cas.errors import DamagedError

_MOST_PLAIN_BYTES = 2 << 30
_COMPRESS_LITERALS = 1002  # ZSTD_c_literalCompressionMode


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
        self.symbol_compressor: Any = None


_contexts = _Contexts()


def compress(data: bytes | memoryview) -> bytes:
    return _contexts.compressor.compress(data)


def compress_text(data: bytes | memoryview) -> bytes:
    return _contexts.text_compressor.compress(data)


def compress_noise(data: bytes | memoryview) -> bytes:
    return _contexts.noise_compressor.compress(data)


def compress_symbols(data: bytes | memoryview) -> bytes:
    """Huffman coding that finds only long runs. Among few symbols, short matches abound, cost time and save nothing."""
    if (compressor := _contexts.symbol_compressor) is None:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd  # zstandard cannot ask for Huffman coding at this speed

        names = zstd.CompressionParameter
        options: dict[int, int] = {
            names.compression_level: 1,
            names.min_match: 7,
            names.hash_log: 6,
            names.target_length: 256,
        }
        compressor = _contexts.symbol_compressor = zstd.ZstdCompressor(options={**options, _COMPRESS_LITERALS: 1})
    return compressor.compress(data, compressor.FLUSH_FRAME)  # type: ignore[no-any-return]


def decompress(frame: bytes | memoryview) -> bytes:
    """The frame has no checksum of its own: check one first."""
    try:
        if zstandard.frame_content_size(frame) > _MOST_PLAIN_BYTES:
            raise DamagedError("a compressed frame claims an impossible size")
        return _contexts.decompressor.decompress(frame)
    except zstandard.ZstdError as error:
        raise DamagedError(f"a compressed frame is damaged: {error}") from None
