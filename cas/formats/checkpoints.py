"""Which files hold tensors."""

import re
from pathlib import Path

from cas.formats import pytorch
from cas.formats.input import Input
from cas.formats.safetensors import INDEX_SUFFIX, read_index, read_safetensors
from cas.formats.weights import Checkpoint, NotTensorsError

SUFFIXES = (".safetensors", ".npz", ".npy")


def is_checkpoint(name: str) -> bool:
    """Whether its name says that it has nothing but tensors."""
    return name.lower().endswith(SUFFIXES)


def may_hold_tensors(name: str) -> bool:
    return name.lower().endswith((*SUFFIXES, *pytorch.SUFFIXES))


def is_index(name: str) -> bool:
    return name.lower().endswith(INDEX_SUFFIX)


def is_litter(path: str) -> bool:
    """macOS puts `._NAME` beside files, and the Hub's cache marks what is absent under `.no_exist`."""
    return re.search(r"(^|/)(\._[^/]*$|\.no_exist/|__MACOSX/)", path) is not None


def read_checkpoint(file: Input) -> Checkpoint | None:
    """None if it is of no such format."""
    suffix = file.path.suffix.lower() if file.path and not is_litter(file.path.name) else ""
    if suffix and str(file.path).lower().endswith(pytorch.SUFFIXES):
        return pytorch.read_torch(file) if pytorch.is_torch_file(file) else None
    if suffix not in SUFFIXES:
        return None
    if suffix == ".safetensors":
        tensors = read_safetensors(file)
    else:
        from cas.formats import npy

        tensors = npy.read_npz(file) if suffix == ".npz" else npy.read_npy(file)
    if len({tensor.name for tensor in tensors}) < len(tensors):
        raise NotTensorsError("two of its arrays have the same name")
    return Checkpoint(tensors, [tensor for tensor in tensors if tensor.offset is not None])


def sharded_files(index: Path) -> dict[str, Path]:
    """An index and its shards, by their paths in its folder."""
    return {index.name: index, **{shard: index.parent / shard for shard in read_index(Input(index)).values()}}
