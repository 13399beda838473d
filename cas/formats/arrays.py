"""Tensors in memory: numpy arrays, torch tensors and modules. torch is never imported."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas.errors import BadInputError, UsageError
from cas.formats.weights import PIECE_BYTES, TensorData, dtype_named
from cas.formats.wrappers import unwrapped

_WRAPPERS = {"OptimizedModule": "_orig_mod", "DataParallel": "module", "DistributedDataParallel": "module"}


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


def _plain_parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A quantized or packed weight is several tensors. What is only a setting is left out."""
    torch = sys.modules["torch"]
    inner: Iterable[tuple[Any, Any]] = ()
    if hasattr(value, "__tensor_flatten__"):
        if hasattr(value, "device_mesh"):
            raise BadInputError(f"{name!r} is sharded over processes", "gather the whole state dict first")
        inner = ((part, getattr(value, part)) for part in value.__tensor_flatten__()[0])
    elif isinstance(value, torch.Tensor) and value.is_quantized:
        if value.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
            inner = {"scale": np.array(value.q_scale()), "zero_point": np.array(value.q_zero_point())}.items()
        else:
            scales, zeros = value.q_per_channel_scales(), value.q_per_channel_zero_points()
            inner = {"scale": scales, "zero_point": zeros, "axis": np.array(value.q_per_channel_axis())}.items()
        yield name, value.int_repr()
    elif isinstance(value, torch.ScriptObject) and hasattr(value, "__getstate__"):
        inner = [("state", value.__getstate__())]
    elif isinstance(value, (Mapping, list, tuple)):
        inner = value.items() if isinstance(value, Mapping) else enumerate(value)
    elif not isinstance(value, (str, int, float, torch.dtype, torch.qscheme, type(None))):
        yield name, value
    for part, each in inner:
        yield from _plain_parts(f"{name}.{part}", each)


def _of_module(module: Any) -> Iterator[tuple[str, Any]]:
    """Its parameters and all its buffers, under every name; and whatever else its state has."""
    own = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    if "torch" not in sys.modules or not hasattr(module, "named_modules"):
        yield from own.items()
        return
    known = set(map(id, own.values()))
    own |= {
        name: each
        for name, each in module.state_dict(keep_vars=True).items()
        if id(each) not in known and name not in own
    }
    wrapped = {
        f"{path}.{child}".lstrip(".")
        for path, each in module.named_modules(remove_duplicate=False)
        for sort in type(each).__mro__
        if (child := _WRAPPERS.get(sort.__name__)) and sort.__module__.startswith("torch.")
    }
    for name, value in own.items():
        parts = name.split(".")
        yield from _plain_parts(
            ".".join(x for at, x in enumerate(parts) if ".".join(parts[: at + 1]) not in wrapped), value
        )


def tensors_of(weights: Any) -> list[TensorData]:
    """Of a module, of its `state_dict()`, or of any mapping from names to arrays."""
    named: Iterable[tuple[str, Any]]
    if hasattr(weights, "named_parameters"):
        named = _of_module(weights)
    elif not isinstance(weights, Mapping):
        raise UsageError(
            f"a {type(weights).__name__} is not a model", "pass a path, a dict of arrays or a torch module"
        )
    elif hasattr(weights, "_metadata") and "torch" in sys.modules:
        named = (part for name, value in unwrapped(weights).items() for part in _plain_parts(name, value))
    else:
        named = weights.items()
    tensors = [_tensor(name, value) for name, value in named]
    if len({tensor.name for tensor in tensors}) < len(tensors):
        raise BadInputError("two of the model's tensors would get the same name")
    return tensors
