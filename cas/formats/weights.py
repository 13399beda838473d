"""A tensor, whatever holds it: a dtype, a shape, and little-endian, row-major bytes."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cas.errors import BadInputError
from cas.formats.input import Input

PIECE_BYTES = 1 << 20


class Dtype(NamedTuple):
    bits: int
    name: str | None = None
    """In numpy, ml_dtypes and torch."""
    float_bytes: int = 0
    """The width of its floats, if they have a sign bit followed by an exponent that is worth compressing."""


# By safetensors' names.
DTYPES = {
    "BOOL": Dtype(8, "bool"),
    **{
        f"{letter}{bits}": Dtype(bits, f"{name}{bits}")
        for letter, name in (("U", "uint"), ("I", "int"))
        for bits in (8, 16, 32, 64)
    },
    "F4": Dtype(4),
    "F6_E2M3": Dtype(6),
    "F6_E3M2": Dtype(6),
    "F8_E4M3": Dtype(8, "float8_e4m3fn"),
    "F8_E4M3FNUZ": Dtype(8, "float8_e4m3fnuz"),
    "F8_E5M2": Dtype(8, "float8_e5m2"),
    "F8_E5M2FNUZ": Dtype(8, "float8_e5m2fnuz"),
    "F8_E8M0": Dtype(8, "float8_e8m0fnu"),
    "BF16": Dtype(16, "bfloat16", 2),
    "F16": Dtype(16, "float16", 2),
    "F32": Dtype(32, "float32", 4),
    "F64": Dtype(64, "float64", 8),
    "C64": Dtype(64, "complex64", 4),
}


class NotTensorsError(BadInputError):
    """A sound container holds something that is no tensor, such as strings or a pickle."""


class TensorData(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    pieces: Callable[[], Iterator[bytes | memoryview]]
    """Each but the last has `PIECE_BYTES`, so that equal tensors give equal chunks."""
    offset: int | None = None
    """Where those very bytes lie in its file, if they do."""
    axes: tuple[int, ...] | None = None
    """The order that its axes have there, the outermost first, if that is not their own."""

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.shape if self.axes is None else tuple(self.shape[axis] for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].bits // 8


class Checkpoint(NamedTuple):
    tensors: list[TensorData] | None
    """None unless the file is just named tensors."""
    regions: list[TensorData]
    """The arrays that lie in it as they are, in its order. None overlaps another."""


def dtype_named(name: str, tensor: str) -> str:
    for dtype, facts in DTYPES.items():
        if facts.name == name:
            return dtype
    raise NotTensorsError(f"{tensor!r} has the dtype {name}, which is not one of safetensors'")


def file_pieces(file: Input, offset: int, size: int) -> Iterator[bytes]:
    assert file.path is not None
    with open(file.path, "rb", buffering=0) as stream:
        stream.seek(offset)
        for start in range(0, size, PIECE_BYTES):
            yield stream.read(min(PIECE_BYTES, size - start))
