"""The files of `torch.save`, as a zip or in the older form. Their pickles are read, and never run."""

import io
import math
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import IO, Any, NamedTuple

from cas.formats.input import Input
from cas.formats.pickles import Opaque, describe_pickle
from cas.formats.text import EXPANDS_TOO_FAR, most_expanded
from cas.formats.weights import DTYPES, Checkpoint, NotTensorsError, TensorData, file_pieces
from cas.formats.wrappers import unwrapped
from cas.formats.zips import DAMAGE, data_offset

SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pth.tar", ".pt.tar")
_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_MOST_PICKLE_BYTES, _MOST_DIMENSIONS = 64 << 20, 31
_OLD_NAMES = {"Float": "F32", "Double": "F64", "Half": "F16", "BFloat16": "BF16", "ComplexFloat": "C64", "Bool": "BOOL"}
_OLD_NAMES |= {"Long": "I64", "Int": "I32", "Short": "I16", "Char": "I8", "Byte": "U8", "QInt8": "I8", "QUInt8": "U8"}
_STORAGES = {f"torch.{name}Storage": dtype for name, dtype in _OLD_NAMES.items()}
_STORAGES |= {"torch.QInt32Storage": "I32", "torch.storage.UntypedStorage": "U8", "torch.ComplexDoubleStorage": "U8"}
_DTYPES = {f"torch.{facts.name}": dtype for dtype, facts in DTYPES.items() if facts.name}


class _Storage(NamedTuple):
    key: str
    dtype: str | None
    """None if its tensors have no twins in safetensors."""
    size: int


class _View(NamedTuple):
    storage: _Storage
    dtype: str
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """As the start, in items."""


def is_torch_file(file: Input) -> bool:
    """By its first bytes, since those suffixes serve many formats."""
    head = file.head(400)
    return (head.startswith(b"PK\x03\x04") and b"/data.pkl" in head) or (head[:1] == b"\x80" and _MAGIC in head[:32])


class _Reader:
    def __init__(self) -> None:
        self.storages: dict[str, _Storage] = {}
        self.views: list[_View] = []

    def read(self, stream: IO[bytes]) -> Any:
        return describe_pickle(stream, self._call, self._load)

    def _load(self, id: Any) -> _Storage:
        match id:
            case ("storage", Opaque(name), str(key), _, int(count), *rest) if rest in ([], [None]) and count >= 0:
                dtype = _STORAGES[name := name.replace("torch.cuda.", "torch.")]
                is_odd = name.startswith(("torch.Q", "torch.ComplexDouble"))
                size = count * (16 if "ComplexDouble" in name else DTYPES[dtype].bits // 8)
                return self.storages.setdefault(key, _Storage(key, None if is_odd else dtype, size))
        raise ValueError("it has a storage of an unknown sort")

    def _call(self, name: str, arguments: Any) -> Any:
        match name.removeprefix("torch._utils."), arguments:
            case "collections.OrderedDict", ():
                return {}
            case "collections.OrderedDict", (list(pairs),):  # as Python 2 wrote it
                return {key if isinstance(key, str) else Opaque(): value for key, value in pairs}
            case "_rebuild_parameter" | "_rebuild_parameter_with_state", (_View() as view, *_):
                return view
            case "torch._tensor._rebuild_from_type_v2", (Opaque(inner), Opaque("torch.Tensor"), given, _):
                return self._call(inner, given) if inner != name else Opaque()
            case "_rebuild_tensor" | "_rebuild_tensor_v2", (_Storage() as storage, start, shape, strides, *rest):
                return self._view(storage, storage.dtype, start, shape, strides, rest[2:])
            case "_rebuild_tensor_v3", (_Storage() as storage, start, shape, strides, _, _, Opaque(dtype), *rest):
                return self._view(storage, _DTYPES.get(dtype), start, shape, strides, rest)
        return Opaque()

    def _view(
        self, storage: _Storage, dtype: str | None, start: Any, shape: Any, strides: Any, marks: list[Any]
    ) -> Any:
        """A mark says that its values are negated or conjugated."""
        if dtype is None or any(marks):
            return Opaque()
        numbers = (start, *shape, *strides) if len(shape) == len(strides) <= _MOST_DIMENSIONS else (None,)
        if not all(type(number) is int and 0 <= number < 1 << 62 for number in numbers):
            raise ValueError("a tensor has no valid shape")
        end = start + 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        if all(shape) and end * DTYPES[dtype].bits > 8 * storage.size:
            raise ValueError("a tensor reaches past its storage")
        self.views.append(_View(storage, dtype, start, tuple(shape), tuple(strides)))
        return self.views[-1]


def _from_zip(raw: IO[bytes], reader: _Reader) -> tuple[Any, dict[str, int]]:
    """What was saved, and where each storage lies."""
    with zipfile.ZipFile(raw) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if len(members) < len(archive.infolist()) or members["data.pkl"].file_size > _MOST_PICKLE_BYTES:
            raise ValueError("it has a member twice, or a pickle of over 64 MiB")
        if "byteorder" in members and archive.open(members["byteorder"]).read(7) != b"little":
            raise ValueError("it is big-endian")
        saved, offsets = reader.read(io.BytesIO(archive.read(members["data.pkl"]))), {}
    for key, storage in reader.storages.items():
        if (member := members[f"data/{key}"]).compress_type or member.compress_size != storage.size:
            raise ValueError("a storage is compressed, or has another size than it claims")
        offsets[key] = data_offset(raw, member)
    return saved, offsets


def _from_pickles(raw: IO[bytes], reader: _Reader) -> tuple[Any, dict[str, int]]:
    head = io.BytesIO(raw.read(_MOST_PICKLE_BYTES))
    _, _, system, saved, keys = (reader.read(head) for _ in range(5))
    if system["little_endian"] is not True or not all(isinstance(key, str) for key in keys):
        raise ValueError("it is big-endian, or lacks its list of storages")
    at, offsets = head.tell(), {}
    for key in keys:
        offsets[key] = at + 8  # after its length
        at = offsets[key] + reader.storages[key].size
    return saved, offsets


def _strided_pieces(file: Input, view: _View, offset: int) -> Iterator[memoryview]:
    import numpy as np

    from cas.formats.arrays import array_pieces

    width, mapped = DTYPES[view.dtype].bits // 8, np.memmap(str(file.path), np.uint8, "r")
    return array_pieces(np.ndarray(view.shape, f"<u{width}", mapped, offset, [width * each for each in view.strides]))


def _tensor(file: Input, name: str, view: _View, storage_offset: int) -> TensorData:
    offset = storage_offset + view.start * DTYPES[view.dtype].bits // 8
    tensor = TensorData(name, view.dtype, view.shape, partial(_strided_pieces, file, view, offset))
    axes = sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis])
    long = [axis for axis in axes if view.shape[axis] > 1]
    is_dense = all(
        view.strides[axis] == math.prod(view.shape[x] for x in long[at + 1 :]) for at, axis in enumerate(long)
    )
    if not tensor.size or (is_dense and long == sorted(long)):
        in_place = offset if tensor.size else None
        return tensor._replace(pieces=partial(file_pieces, file, offset, tensor.size), offset=in_place)
    return tensor._replace(offset=offset, axes=tuple(axes)) if is_dense else tensor


def read_torch(file: Input) -> Checkpoint:
    reader = _Reader()
    try:
        with file.open() as raw:
            saved, offsets = (_from_zip if file.head(2) == b"PK" else _from_pickles)(raw, reader)
        if any(offsets[key] + storage.size > (file.size or 0) for key, storage in reader.storages.items()):
            raise ValueError("it is cut short")
    except (*DAMAGE, LookupError, TypeError) as error:
        cause = "a part of it is missing" if isinstance(error, (LookupError, TypeError)) else error
        raise NotTensorsError(f"it is not a PyTorch file that cas understands: {cause}") from None

    def placed(name: str, view: _View) -> TensorData:
        return _tensor(file, name, view, offsets[view.storage.key])

    wholes = (
        _View(each, each.dtype or "U8", 0, (8 * each.size // DTYPES[each.dtype or "U8"].bits,), (1,))
        for each in reader.storages.values()
    )
    views = [each for each in map(partial(placed, ""), reader.views) if each.offset is not None]
    covered = {view.storage.key for view in reader.views if placed("", view).offset is not None}
    rest = [placed("", whole) for whole in wholes if whole.storage.key not in covered and whole.storage.size]
    regions: list[TensorData] = []
    for each in sorted(views + rest, key=lambda each: (each.offset, -each.size, each.axes is not None)):
        if not regions or (each.offset or 0) >= (regions[-1].offset or 0) + regions[-1].size:
            regions.append(each)
    is_plain = isinstance(saved, dict) and all(type(k) is str and isinstance(v, _View) for k, v in saved.items())
    tensors = [placed(name, view) for name, view in unwrapped(saved).items()] if is_plain else []
    if sum(tensor.size for tensor in tensors) > most_expanded(file.size):
        raise NotTensorsError(EXPANDS_TOO_FAR)
    return Checkpoint(tensors or None, regions)
