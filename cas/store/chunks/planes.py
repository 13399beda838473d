"""Lossless compression of numbers, by byte planes. Mantissas are close to noise, but exponents take few values.

Each float is rotated left by one bit, which puts its exponent into the top byte, and cut into byte planes.
A plane is stored as four bytes of length and then its bytes: a zstd frame if that length is less than its own.
"""

import numpy as np
from numpy.typing import NDArray

from cas.store.compression import compress, compress_noise, decompress

_SAMPLE_BYTES = 4096


def encode_floats(data: bytes | memoryview, width: int) -> bytes:
    floats = np.frombuffer(data, f"<u{width}")
    rotated = floats << 1
    rotated |= floats >> (8 * width - 1)
    parts: list[bytes | memoryview] = [len(floats).to_bytes(4, "little")]
    for _ in range(width):
        plane = rotated.astype(np.uint8).data
        sample = plane[len(plane) // 2 :][:_SAMPLE_BYTES]
        packed = compress_noise(plane) if len(compress_noise(sample)) < 0.97 * len(sample) else plane
        parts += (min(len(packed), len(plane)).to_bytes(4, "little"), packed if len(packed) < len(plane) else plane)
        rotated >>= 8
    return b"".join(parts)


def decode_floats(stored: bytes, width: int) -> bytes:
    view, count, at, planes = memoryview(stored), int.from_bytes(stored[:4], "little"), 4, []
    for _ in range(width):
        length = int.from_bytes(view[at : at + 4], "little")
        packed, at = view[at + 4 : at + 4 + length], at + 4 + length
        planes.append(np.frombuffer(decompress(packed) if length < count else packed, np.uint8))
    rotated = planes.pop().astype(f"<u{width}")
    while planes:
        rotated <<= 8
        rotated |= planes.pop()
    floats = rotated >> 1
    rotated <<= 8 * width - 1
    floats |= rotated
    return bytes(floats.data)


def encode_numbers(data: bytes | memoryview) -> bytes:
    """Row numbers mostly rise in small steps. Each is XORed with the one before, and all planes share one frame."""
    numbers = np.frombuffer(data, "<i8")
    steps = numbers.copy()
    steps[1:] ^= numbers[:-1]
    return compress(steps.view(np.uint8).reshape(-1, 8).T.tobytes())


def decode_numbers(stored: bytes) -> NDArray[np.int64]:
    steps = np.frombuffer(decompress(stored), np.uint8).reshape(8, -1).T.copy()
    return np.bitwise_xor.accumulate(steps.view("<i8").ravel())
