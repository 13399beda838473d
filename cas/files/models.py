"""Reading stored models and their tensors."""

import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from cas.errors import CasError, NotFoundError, UsageError
from cas.files.blobs import read_blob
from cas.formats.safetensors import header_of
from cas.formats.weights import DTYPES
from cas.graph import objects
from cas.graph.objects import MODEL_ROLE, Tie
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


def model_of(txn: Transaction, id: str) -> str | None:
    """The model that an object is, or that a checkpoint holds."""
    if (kind := objects.kind_of(txn, id)) == "model":
        return id
    if kind == "tree" and (contents := objects.find_contents(txn, id)):  # its links may be a great many
        return contents.get("model")
    return next((link.id for link in objects.links(txn, id, Tie.HOLDS) if link.role == MODEL_ROLE), None)


def model_tensors(txn: Transaction, id: str) -> dict[str, str]:
    """The ids of a model's or a checkpoint's tensors, by name."""
    if (model := model_of(txn, id)) is None:
        raise UsageError(f"the {objects.get(txn, id).kind} {id[:12]} holds no model")
    return dict(objects.get(txn, model).value[1])


def read_tensor(store: Store, id: str, name: str | None) -> Tensor:
    with store.read() as txn:
        if objects.get(txn, id).kind != "tensor":
            tensors = model_tensors(txn, id)
            name = next(iter(tensors)) if name is None and len(tensors) == 1 else name
            if name is None or name not in tensors:
                raise NotFoundError(f"the model has no tensor {name!r}", f"cas describe {id[:12]} --all")
            id = tensors[name]
        _, dtype, shape, _ = objects.get(txn, id).value
    data = bytearray()
    for piece in read_blob(store, id):
        data += piece
    return Tensor(dtype, tuple(shape), data)


def as_safetensors(store: Store, model: str) -> Iterator[bytes]:
    with store.read() as txn:
        tensors: list[Any] = [
            (name, id, *objects.get(txn, id).value[1:3]) for name, id in model_tensors(txn, model).items()
        ]
        tensors.sort(key=lambda tensor: -DTYPES[tensor[2]].bits)  # so that each is aligned
        header = header_of(
            (name, dtype, shape, objects.contents(txn, id)["size"]) for name, id, dtype, shape in tensors
        )
    yield header
    for _, id, _, _ in tensors:
        yield from read_blob(store, id)
