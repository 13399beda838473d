"""Any file."""

from cas.graph.forms import Bytes, Form
from cas.graph.kinds.base import Record
from cas.graph.kinds.rules import Id
from cas.graph.origins import Use
from cas.identity.formulas import blob_json


class BlobRecord(Record):
    object_kind = "blob"
    has_bytes = True

    digest: Id

    def form(self, use: Use) -> Form:
        return Bytes(use.id)

    def bytes_digest(self) -> str:
        return self.digest


def is_canonical(text: bytes) -> bool:
    """A quick validation, for the many files of a folder."""
    digest = text[12:-2]
    return len(digest) == 64 and not digest.strip(b"0123456789abcdef") and text == blob_json(digest.decode())
