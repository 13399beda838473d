"""A model's id, worked out with no store."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from blake3 import blake3

from cas.errors import BadInputError
from cas.files.folders import list_files
from cas.formats import checkpoints
from cas.formats.input import FileSource, Input
from cas.formats.weights import TensorData
from cas.graph.kinds.model import ModelRecord
from cas.graph.kinds.tensor import TensorRecord
from cas.support.parallel import cores


def tensor_record(tensor: TensorData, digest: str) -> TensorRecord:
    return TensorRecord(dtype=tensor.dtype, shape=list(tensor.shape), digest=digest)


def model_record(tensors: Mapping[str, str]) -> ModelRecord:
    return ModelRecord.of(tensors=list(tensors.items()))


def _tensor_id(tensor: TensorData) -> str:
    digest = blake3()
    for piece in tensor.pieces():
        digest.update(piece)
    return tensor_record(tensor, digest.hexdigest()).id


def tensor_ids(tensors: Mapping[str, TensorData]) -> dict[str, str]:
    names = sorted(tensors, key=lambda name: -tensors[name].size)  # so that no thread is left with a large one last
    with ThreadPoolExecutor(cores()) as pool:
        return dict(zip(names, pool.map(_tensor_id, (tensors[name] for name in names)), strict=True))


def file_tensor_ids(file: Input) -> dict[str, str]:
    """Of a checkpoint, a shard index or a model's folder."""
    if file.path and checkpoints.is_checkpoint(file.path.name):
        files, chosen = {"": file}, {"": ("", set[str]())}
    else:
        paths: Mapping[str, FileSource] = list_files(file.folder) if file.folder else {}
        if file.path and checkpoints.is_index(file.path.name):
            paths = checkpoints.sharded_files(file.path)
        chosen = checkpoints.model_files(paths)
        files = {name: Input(paths[name]) for name in chosen}
    if not chosen:
        raise BadInputError(
            f"{file.label} holds no safetensors, .npz or .npy weights",
            "a pickle such as .pt is never opened; save it as safetensors, or load it and call cas.fingerprint",
        )
    tensors = {
        name: {tensor.name: tensor for tensor in checkpoints.read_checkpoint(each)} for name, each in files.items()
    }
    ids = tensor_ids(checkpoints.join_shards(chosen, tensors))
    for each in files.values():
        each.check_unchanged()
    return ids


def fingerprint(weights: Any) -> str:
    if isinstance(weights, (str, os.PathLike)):
        return model_record(file_tensor_ids(Input(weights))).id
    from cas.formats.arrays import tensors_of

    return model_record(tensor_ids({tensor.name: tensor for tensor in tensors_of(weights)})).id
