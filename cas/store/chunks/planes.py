"""Lossless compression of numbers, by byte planes. Mantissas are close to noise, but exponents take few values.

Each float is rotated left by one bit, which puts its exponent into the top byte, and cut into byte planes.
For a difference, both floats become integers in their numeric order, and what is cut is the zigzag of their distance.
A plane is stored as four bytes of length and then its bytes: a zstd frame if that length is less than its own.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas.store.compression import compress, compress_noise, compress_symbols, decompress

_SAMPLE_BYTES = 4096

Integers = NDArray[Any]


def _packed(numbers: Integers, squeeze: Callable[[memoryview], bytes]) -> bytes:
    """It uses them up."""
    parts: list[bytes | memoryview] = [len(numbers).to_bytes(4, "little")]
    for index in range(numbers.itemsize):
        if index:
            numbers >>= 8
        plane = numbers.astype(np.uint8).data
        sample = plane[len(plane) // 2 :][:_SAMPLE_BYTES]
        packed = squeeze(plane) if len(squeeze(sample)) < 0.97 * len(sample) else plane
        parts += (min(len(packed), len(plane)).to_bytes(4, "little"), packed if len(packed) < len(plane) else plane)
    return b"".join(parts)


def _unpacked(stored: bytes | memoryview, width: int) -> Integers:
    view, count, at, planes = memoryview(stored), int.from_bytes(stored[:4], "little"), 4, []
    for _ in range(width):
        length = int.from_bytes(view[at : at + 4], "little")
        packed, at = view[at + 4 : at + 4 + length], at + 4 + length
        planes.append(np.frombuffer(decompress(packed) if length < count else packed, np.uint8))
    numbers = planes.pop().astype(f"<u{width}")
    while planes:
        numbers <<= 8
        numbers |= planes.pop()
    return numbers


def encode_floats(data: bytes | memoryview, width: int) -> bytes:
    floats = np.frombuffer(data, f"<u{width}")
    rotated = floats + floats
    rotated += floats.view(f"<i{width}") < 0
    return _packed(rotated, compress_symbols)


def decode_floats(stored: bytes, width: int) -> bytes:
    rotated = _unpacked(stored, width)
    floats = rotated >> 1
    rotated <<= 8 * width - 1
    floats |= rotated
    return floats.tobytes()


def in_order(data: bytes | memoryview, width: int) -> Integers:
    """Signed integers that sort as these floats do. Done twice, it gives the floats again."""
    floats = np.frombuffer(data, f"<i{width}")
    ordered = floats >> (8 * width - 1)
    ordered &= (1 << 8 * width - 1) - 1
    ordered ^= floats
    return np.asarray(ordered)


def distances(ordered: Integers, base: Integers) -> Integers:
    """Unsigned: 0, -1, 1, -2 become 0, 1, 2, 3. They wrap around, so every bit pattern survives."""
    steps = ordered - base
    signs = steps >> (8 * steps.itemsize - 1)
    steps <<= 1
    steps ^= signs
    return np.asarray(steps.view(f"<u{steps.itemsize}"))


def encode_difference(ordered: Integers, base: Integers) -> bytes:
    return _packed(distances(ordered, base), compress_noise)


def decode_difference(stored: bytes | memoryview, base: Integers) -> Integers:
    """Takes and gives floats that are `in_order`."""
    steps = _unpacked(stored, base.itemsize)
    signs = (steps & 1).view(base.dtype)
    steps >>= 1
    np.negative(signs, out=signs)
    signs ^= steps.view(base.dtype)
    signs += base
    return signs


def encode_numbers(data: bytes | memoryview) -> bytes:
    """Row numbers mostly rise in small steps. Each is XORed with the one before, and all planes share one frame."""
    numbers = np.frombuffer(data, "<i8")
    steps = numbers.copy()
    steps[1:] ^= numbers[:-1]
    return compress(steps.view(np.uint8).reshape(-1, 8).T.tobytes())


def decode_numbers(stored: bytes) -> NDArray[np.int64]:
    steps = np.frombuffer(decompress(stored), np.uint8).reshape(8, -1).T.copy()
    return np.bitwise_xor.accumulate(steps.view("<i8").ravel())
