"""Tensors in memory: numpy arrays, torch tensors and modules. torch is never imported."""

import sys
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas.errors import BadInputError, UsageError
from cas.formats.weights import PIECE_BYTES, TensorData, dtype_named


def array_pieces(array: NDArray[Any]) -> Iterator[memoryview]:
    """Whatever its byte order and layout, and never much of it at once."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    is_swapped = array.dtype.byteorder == ">" or (array.dtype.byteorder == "=" and sys.byteorder == "big")
    step = PIECE_BYTES // array.itemsize
    for start in range(0, array.size, step):
        piece = flat[start : start + step]
        yield (piece.byteswap() if is_swapped else piece).view(np.uint8).data


def _torch_pieces(tensor: Any) -> Iterator[memoryview]:
    plain = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
    flat = plain.as_strided((plain.numel(),), (1,))
    return array_pieces(flat.view(sys.modules["torch"].uint8).numpy())


def _tensor(name: str, value: Any) -> TensorData:
    if not isinstance(name, str):
        raise BadInputError(f"the name {name!r} is not a string")
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.is_meta or value.layout != torch.strided:
            raise BadInputError(f"{name!r} is sparse, or has no data")
        dtype, shape = str(value.dtype).removeprefix("torch."), tuple(value.shape)
        if dtype == "float4_e2m1fn_x2":  # two values a byte
            return TensorData(name, "F4", (*shape[:-1], 2 * shape[-1]), partial(_torch_pieces, value))
        return TensorData(name, dtype_named(dtype, name), shape, partial(_torch_pieces, value))
    if not hasattr(value, "__array__"):
        raise BadInputError(f"{name!r} is a {type(value).__name__}, not an array", "pass a flat dict of arrays")
    array = np.asarray(value)
    return TensorData(name, dtype_named(array.dtype.name, name), array.shape, partial(array_pieces, array))


def tensors_of(weights: Any) -> list[TensorData]:
    """Of a mapping from names to arrays, or a module: its parameters and all its buffers, under every name."""
    if hasattr(weights, "named_parameters"):
        weights = dict(
            [*weights.named_parameters(remove_duplicate=False), *weights.named_buffers(remove_duplicate=False)]
        )
    if not isinstance(weights, Mapping):
        raise UsageError(
            f"a {type(weights).__name__} is not a model", "pass a path, a dict of arrays or a torch module"
        )
    return [_tensor(name, value) for name, value in weights.items()]
