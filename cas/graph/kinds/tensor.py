"""An array, whatever file it came in."""

from cas.graph.forms import Bytes, Form
from cas.graph.kinds.base import Record
from cas.graph.kinds.rules import Count, Id, Name
from cas.graph.origins import Use


class TensorRecord(Record):
    object_kind = "tensor"
    is_step_input = False
    has_bytes = True
    made_by = "add"

    dtype: Name
    shape: list[Count]
    digest: Id

    def form(self, use: Use) -> Form:
        return Bytes(use.id)

    def bytes_digest(self) -> str:
        return self.digest
