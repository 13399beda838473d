"""A model's id, worked out with no store."""

import os
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

from blake3 import blake3

from cas.errors import BadInputError
from cas.files.folders import gather
from cas.formats import checkpoints, model_folders
from cas.formats.input import FileSource, Input
from cas.formats.weights import NotTensorsError, TensorData
from cas.graph.kinds.model import ModelRecord
from cas.graph.kinds.tensor import TensorRecord
from cas.support.parallel import cores


def tensor_record(tensor: TensorData, digest: str) -> TensorRecord:
    return TensorRecord(dtype=tensor.dtype, shape=list(tensor.shape), digest=digest)


def model_record(tensors: Mapping[str, str]) -> ModelRecord:
    return ModelRecord.of(tensors=list(tensors.items()))


def digest_of(tensor: TensorData) -> str:
    digest = blake3()
    for piece in tensor.pieces():
        digest.update(piece)
    return digest.hexdigest()


def _tensor_id(tensor: TensorData) -> str:
    return tensor_record(tensor, digest_of(tensor)).id


def tensor_ids(tensors: Mapping[str, TensorData]) -> dict[str, str]:
    names = sorted(tensors, key=lambda name: -tensors[name].size)  # so that no thread is left with a large one last
    with ThreadPoolExecutor(cores()) as pool:
        return dict(zip(names, pool.map(_tensor_id, (tensors[name] for name in names)), strict=True))


def file_tensor_ids(file: Input, notice: Callable[[str], None]) -> dict[str, str]:
    """Of a checkpoint, a shard index or a model's folder."""
    read = [file]

    @cache
    def tensors_in(name: str) -> dict[str, TensorData] | None:
        read.append(inner := Input(paths[name]) if name else file)
        try:
            found = checkpoints.read_checkpoint(inner) if inner.size or not name else None
        except NotTensorsError:
            if not name:
                raise
            return None
        return None if found is None or found.tensors is None else {tensor.name: tensor for tensor in found.tensors}

    gather(file)
    paths: Mapping[str, FileSource] = file.files or {}
    if file.path and checkpoints.is_index(file.path.name):
        paths = checkpoints.sharded_files(file.path)
    model = model_folders.model_in(paths, tensors_in)
    if (tensors := (model.tensors or None) if paths else tensors_in("")) is None:
        raise BadInputError(
            f"{file.label} holds no safetensors, .npz or .npy weights, and no plain state dict of PyTorch",
            "save just the model's state_dict(); or load it, and call cas.fingerprint",
        )
    if model.left_out:
        notice(model_folders.left_out_notice(model))
    ids = tensor_ids(tensors)
    for each in read:
        each.check_unchanged()
    return ids


def fingerprint(weights: Any) -> str:
    if isinstance(weights, (str, os.PathLike)):
        return model_record(file_tensor_ids(Input(weights), partial(warnings.warn, stacklevel=4))).id
    from cas.formats.arrays import tensors_of

    return model_record(tensor_ids({tensor.name: tensor for tensor in tensors_of(weights)})).id
