"""Which files hold tensors, and which of a folder's make up its model."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from cas.errors import BadInputError
from cas.formats.input import FileSource, Input
from cas.formats.safetensors import INDEX_SUFFIX, read_index, read_safetensors
from cas.formats.weights import NotTensorsError, TensorData

T = TypeVar("T")

SUFFIXES = (".safetensors", ".npz", ".npy")


def is_checkpoint(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_index(name: str) -> bool:
    return name.lower().endswith(INDEX_SUFFIX)


def read_checkpoint(file: Input) -> list[TensorData]:
    suffix = file.path.suffix.lower() if file.path else ""
    if suffix == ".safetensors":
        return read_safetensors(file)
    from cas.formats import npy

    tensors = npy.read_npz(file) if suffix == ".npz" else npy.read_npy(file)
    if len({tensor.name for tensor in tensors}) < len(tensors):
        raise NotTensorsError("two of its arrays have the same name")
    return tensors


def sharded_files(index: Path) -> dict[str, Path]:
    """An index and its shards, by their paths in its folder."""
    return {index.name: index, **{shard: index.parent / shard for shard in read_index(Input(index)).values()}}


def model_files(files: Mapping[str, FileSource]) -> dict[str, tuple[str, set[str]]]:
    """The files that make up a folder's model, each with a prefix for its names and the names that it must have.

    Those at the top win over those in subfolders, an index over loose files, and safetensors over .npz.
    """
    weights = [name for name in files if name.lower().endswith((*SUFFIXES, INDEX_SUFFIX))]
    weights = [name for name in weights if not name.rpartition("/")[2].startswith("optimizer")]
    indexes = {name: read_index(Input(files[name])) for name in weights if is_index(name)}
    loose = [name for name in weights if name.lower().endswith(".safetensors")]
    loose = loose or [name for name in weights if name.lower().endswith(".npz")]
    folders = {name.rpartition("/")[0] for name in (*indexes, *loose)}
    chosen: dict[str, tuple[str, set[str]]] = {}
    for prefix in [""] if "" in folders else sorted(f"{folder}/" for folder in folders):
        here = [name for name in (*indexes, *loose) if name.rpartition("/")[0] == prefix[:-1]]
        for index in filter(is_index, here):
            for tensor, shard in indexes[index].items():
                if prefix + shard not in files:
                    raise BadInputError(f"{index} names the shard {shard}, which is missing")
                chosen.setdefault(prefix + shard, (prefix, set()))[1].add(tensor)
        if not any(map(is_index, here)):
            chosen |= {name: (prefix, set()) for name in here}
    return chosen


def join_shards(chosen: Mapping[str, tuple[str, set[str]]], tensors: Mapping[str, Mapping[str, T]]) -> dict[str, T]:
    """One model of the `model_files`, given each file's tensors by name."""
    model: dict[str, T] = {}
    for file, (prefix, promised) in chosen.items():
        if file not in tensors:
            raise NotTensorsError(f"{file} does not hold tensors")
        if absent := promised - tensors[file].keys():
            raise BadInputError(f"the shard {file} lacks {min(absent)!r}, which its index promises")
        for name, tensor in tensors[file].items():
            if prefix + name in model:
                raise NotTensorsError(f"it holds several models: {name!r} is in {file} and in another file")
            model[prefix + name] = tensor
    return model
