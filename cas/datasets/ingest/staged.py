"""What an add has learnt about a dataset before it is published."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from cas.datasets.ingest.named_files import NamedFiles
from cas.datasets.mapping.recognise import Choice
from cas.errors import BadInputError
from cas.store.contents import RowList

if TYPE_CHECKING:
    from cas.datasets.ingest.slots import Fillings


class Late(NamedTuple):
    """What only rows beyond the first have shown."""

    fields: Sequence[str] = ()
    sparse: Sequence[str] = ()
    """The fields that some of them lack."""


class LateFieldsError(BadInputError):
    """Later rows change the mapping. Files can be read again; a stream cannot."""

    def __init__(self, message: str, hint: str, late: Late) -> None:
        super().__init__(message, hint)
        self.late = late


class Skipped(NamedTuple):
    file: str
    line: int
    unit: str
    cause: str


@dataclass
class FileRows:
    """The rows that one file gave."""

    unit: str
    rows: int = 0
    gaps: list[int] = field(default_factory=list)
    """As in `events.SourceFile`."""


@dataclass
class StagedDataset:
    choice: Choice
    rows_digest: str
    contents: RowList
    files: list[FileRows]
    normalized: int
    new_rows: int = 0
    new_examples: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    unmatched: list[Skipped] = field(default_factory=list)
    """Rows of a run that are stored, but give no trace."""
    verbatim: bool = False
    """Whether the rows are the file's very bytes."""
    fields: list[str] = field(default_factory=list)
    """Those of the first rows."""
    suggestion: list[str] = field(default_factory=list)
    """The likeliest flags, if the whole row is the input."""
    file_digests: list[str] = field(default_factory=list)
    """The BLAKE3 of each file, where it is known."""
    fillings: list["Fillings"] = field(default_factory=list)
    """For a file of a run, unless that run had it already."""
    named: NamedFiles | None = None
