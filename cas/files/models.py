"""Reading stored models and their tensors."""

import importlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from cas.errors import CasError, NotFoundError, UsageError
from cas.files.blobs import read_blob
from cas.formats.safetensors import header_of
from cas.formats.weights import DTYPES
from cas.graph import objects
from cas.graph.kinds.model import model_of, tensors_of
from cas.graph.kinds.tensor import TensorRecord
from cas.graph.target import Target
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Tensor(NamedTuple):
    dtype: str
    """As safetensors names it."""
    shape: tuple[int, ...]
    data: bytearray
    """Little-endian and row-major."""

    def numpy(self) -> "NDArray[Any]":
        """For bfloat16 and the 8-bit floats, import ml_dtypes first."""
        import numpy as np

        try:
            dtype = np.dtype(DTYPES[self.dtype].name or self.dtype)
        except TypeError:
            raise CasError(
                f"numpy has no dtype for {self.dtype}", "import ml_dtypes, or use .torch() or .data"
            ) from None
        return np.frombuffer(self.data, dtype).reshape(self.shape)

    def torch(self) -> Any:
        torch = importlib.import_module("torch")
        dtype = getattr(torch, DTYPES[self.dtype].name or self.dtype, None)
        if dtype is None:
            raise CasError(f"torch has no dtype for {self.dtype}", "use .data")
        return (torch.frombuffer(self.data, dtype=dtype) if self.data else torch.empty(0, dtype=dtype)).reshape(
            self.shape
        )


def model_tensors(txn: Transaction, target: Target) -> dict[str, str] | None:
    """The ids of a model's or a checkpoint's tensors, by name."""
    model = model_in(txn, target)
    return None if model is None else tensors_of(txn, model)


def model_in(txn: Transaction, target: Target) -> str | None:
    """Also for a subfolder, which its tree has the model of."""
    if target.subfolder_of is not None and (model := model_of(txn, *target.subfolder_of)):
        return model
    return model_of(txn, target.id)


def read_tensor(store: Store, target: Target, name: str | None) -> Tensor:
    with store.read() as txn:
        if (record := objects.find_as(txn, id := target.id, TensorRecord)) is None:
            if (tensors := model_tensors(txn, target)) is None:
                raise UsageError(f"the {target.kind} {id[:12]} holds no model")
            name = next(iter(tensors)) if name is None and len(tensors) == 1 else name
            if name is None or name not in tensors:
                raise NotFoundError(f"the model has no tensor {name!r}", f"cas describe {id[:12]} --all")
            record = objects.load_as(txn, id := tensors[name], TensorRecord)
    data = bytearray()
    for piece in read_blob(store, id):
        data += piece
    return Tensor(record.dtype, tuple(record.shape), data)


def as_safetensors(store: Store, tensors: Mapping[str, str]) -> Iterator[bytes]:
    with store.read() as txn:
        records = {name: objects.load_as(txn, id, TensorRecord) for name, id in tensors.items()}
        names = sorted(records, key=lambda name: -DTYPES[records[name].dtype].bits)  # so that each is aligned
        header = header_of(
            (name, records[name].dtype, records[name].shape, objects.contents(txn, tensors[name]).size)
            for name in names
        )
    yield header
    for name in names:
        yield from read_blob(store, tensors[name])
