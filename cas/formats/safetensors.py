"""safetensors files, and the index of a sharded checkpoint."""

import json
import math
from collections.abc import Iterable
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from cas.errors import BadInputError
from cas.formats.input import Input
from cas.formats.weights import DTYPES, TensorData, file_pieces

MAX_HEADER_BYTES = 100_000_000
INDEX_SUFFIX = ".safetensors.index.json"
_MOST_DIMENSIONS = 64


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("its header has a key twice")
    return found


def _are_counts(values: Any) -> bool:
    return isinstance(values, list) and all(type(value) is int and 0 <= value < 2**64 for value in values)


def _tensor(file: Input, name: str, entry: Any, start: int) -> TensorData:
    match entry:
        case {"dtype": str(dtype), "shape": shape, "data_offsets": [begin, end] as offsets}:
            if dtype not in DTYPES:
                raise ValueError(f"{name!r} has the unknown dtype {dtype!r}")
            if _are_counts(shape) and _are_counts(offsets) and len(shape) <= _MOST_DIMENSIONS:
                if math.prod(shape) * DTYPES[dtype].bits != 8 * (end - begin):
                    raise ValueError(f"the offsets of {name!r} do not fit its dtype and shape")
                pieces = partial(file_pieces, file, start + begin, end - begin)
                return TensorData(name, dtype, tuple(shape), pieces, start + begin)
    raise ValueError(f"{name!r} lacks a valid dtype, shape or data_offsets")


def read_safetensors(file: Input) -> list[TensorData]:
    """In the order of the file. Only the header is read."""
    try:
        with file.open() as stream:
            length = int.from_bytes(stream.read(8), "little")
            if length > min(MAX_HEADER_BYTES, (file.size or 0) - 8):
                raise ValueError("its header is longer than the file, or than the limit of 100 MB")
            header = json.loads(stream.read(length).decode(), object_pairs_hook=_unique_keys)
        if not isinstance(header, dict):
            raise ValueError("its header is not an object")
        header.pop("__metadata__", None)
        tensors = [_tensor(file, name, entry, 8 + length) for name, entry in header.items()]
        tensors.sort(key=lambda tensor: (tensor.offset, tensor.size))
        end = 8 + length
        for tensor in tensors:
            if tensor.offset != end:
                raise ValueError(f"the offsets of {tensor.name!r} overlap another tensor's, or leave a gap")
            end += tensor.size
        if end != file.size:
            raise ValueError(f"its header describes {end:,} bytes, but it has {file.size:,}")
    except (ValueError, RecursionError) as error:
        raise BadInputError(
            f"{file.label} is not a valid safetensors file: {error}", "--blob stores it as it is"
        ) from None
    return tensors


def read_index(file: Input) -> dict[str, str]:
    """Each tensor's shard, as a path that stays inside the index's folder."""
    with file.open() as stream:
        text = stream.read(MAX_HEADER_BYTES)
    try:
        shards = {name: PurePosixPath(shard) for name, shard in json.loads(text)["weight_map"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BadInputError(f"{file.label} is not a shard index: it needs a weight_map of file names") from None
    for shard in shards.values():
        if shard.is_absolute() or ".." in shard.parts:
            raise BadInputError(f"{file.label} points outside its folder, to {shard}")
    return {name: str(shard) for name, shard in shards.items()}


def header_of(tensors: Iterable[tuple[str, str, list[int], int]]) -> bytes:
    """For tensors given as (name, dtype, shape, size), in the order in which their bytes will follow."""
    entries, end = {}, 0
    for name, dtype, shape, size in tensors:
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end := end + size]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text
