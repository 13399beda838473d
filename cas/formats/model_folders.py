"""Which of a folder's files make up its model. Every file of weights counts, or is named as left out."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

from cas.errors import BadInputError
from cas.formats import pytorch
from cas.formats.checkpoints import is_index, is_litter
from cas.formats.input import FileSource, Input
from cas.formats.safetensors import read_index
from cas.formats.weights import NotTensorsError
from cas.support.phrases import first_few

T = TypeVar("T")

# With more, they are examples, and no model.
MOST_TORCH_FILES = 1000
_INDEX = re.compile(r"\.(safetensors|bin)\.index(\.\w+)?\.json$", re.IGNORECASE)
_VARIANT = re.compile(r"\.(fp16|bf16|fp32|fp8\w*|non_ema|ema)(?=[.-])", re.IGNORECASE)
_NO_WEIGHTS = re.compile(r"(^|/)optimizer[^/]*$|(^|/)\.(cache|git)/", re.IGNORECASE)
_TRAINERS_STATE = re.compile(r"(^|/)(rng_state|random_states|scheduler|scaler|training_args)(_\d+)?\.\w+$")
_OTHER_WEIGHTS = (".npz", ".gguf", ".onnx", ".h5", ".keras", ".msgpack", ".ot", ".tflite", ".distcp", *pytorch.SUFFIXES)
_OF_A_RUN = re.compile(r"checkpoint-\d+/")


class Model(NamedTuple, Generic[T]):
    tensors: dict[str, T]
    """Empty if it has none."""
    left_out: list[str]


def left_out_notice(model: Model[T]) -> str:
    return f"the fingerprint leaves out {first_few(model.left_out, 5)}"


def has_too_many_torch_files(files: Mapping[str, FileSource]) -> bool:
    return len(files) > MOST_TORCH_FILES and sum(x.lower().endswith(pytorch.SUFFIXES) for x in files) > MOST_TORCH_FILES


def model_in(files: Mapping[str, FileSource], tensors_in: Callable[[str], Mapping[str, T] | None]) -> Model[T]:
    """It raises NotTensorsError if that is not clear."""
    names = [x for x in files if x.lower().endswith((".safetensors", ".json", *_OTHER_WEIGHTS))]
    names = [x for x in names if not x.lower().endswith(".json") or _INDEX.search(x)]
    names = sorted(x for x in names if not (is_litter(x) or _NO_WEIGHTS.search(x)))
    torch = [] if has_too_many_torch_files(files) else [x for x in names if x.lower().endswith(pytorch.SUFFIXES)]
    usable = [x for x in names if x.lower().endswith(".safetensors")] + [x for x in torch if tensors_in(x) is not None]
    usable = usable or [x for x in names if x.lower().endswith(".npz")]
    plain = {_VARIANT.sub("", x) for x in usable if not _VARIANT.search(x)}
    stems = {re.sub(r"-\d+-of-\d+|\.\w+$", "", x) for x in plain}
    usable = [x for x in usable if x in plain or re.sub(r"-\d+-of-\d+|\.\w+$", "", _VARIANT.sub("", x)) not in stems]
    is_run = any("/" not in name for name in usable)
    usable = [name for name in usable if not (is_run and _OF_A_RUN.match(name))]
    by_folder, model, taken = defaultdict(list), dict[str, T](), set[str]()
    for name in usable:
        by_folder[_folder_of(name)].append(name)
    for folder, own in by_folder.items():
        for name, tensors in _of_one_folder(own, tensors_in):
            taken.add(name)
            for tensor, value in tensors.items():
                if folder + tensor in model:
                    raise NotTensorsError(f"it holds several models: {tensor!r} is in {name} and in another file")
                model[folder + tensor] = value
    for index in (x for x in names if _INDEX.search(x) and not (is_run and _OF_A_RUN.match(x))):
        _check_index(index, files, taken, model)
    others = (x for x in names if x not in taken and not (_INDEX.search(x) or _TRAINERS_STATE.search(x)))
    left_out = (match[0] if is_run and (match := _OF_A_RUN.match(name)) else name for name in others)
    return Model(model, list(dict.fromkeys(left_out)) if model else [])


def _of_one_folder(
    names: list[str], tensors_in: Callable[[str], Mapping[str, T] | None]
) -> Iterator[tuple[str, Mapping[str, T]]]:
    """As for loaders, safetensors win over the same model as a pickle."""
    safe: set[str] = set()
    for name in names:
        if (tensors := tensors_in(name)) is None:
            raise NotTensorsError(f"{name} does not hold tensors")
        if not name.lower().endswith(pytorch.SUFFIXES):
            safe.update(tensors)
        elif safe and (not safe.isdisjoint(tensors) or name.rpartition("/")[2].startswith("pytorch_model")):
            continue
        yield name, tensors


def _folder_of(path: str) -> str:
    return path[: path.rfind("/") + 1]


def _check_index(index: str, files: Mapping[str, FileSource], taken: set[str], model: Container[str]) -> None:
    """What it promises must be there, unless it is only that of a variant or of another format."""
    try:
        folder, shards = _folder_of(index), read_index(Input(files[index]))
    except BadInputError as error:
        raise NotTensorsError(error.message) from None
    is_used = any(folder + shard in taken for shard in shards.values())
    is_spare = not is_index(index) and any(_folder_of(name) == folder for name in taken)
    for tensor, shard in shards.items() if is_used or not is_spare else ():
        if folder + tensor not in model:
            fault = f"lacks {tensor!r}" if folder + shard in files else "is missing"
            raise NotTensorsError(f"{index} names the shard {shard}, which {fault}")
