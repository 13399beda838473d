"""Contents: where an object's bytes lie in one store. Unlike its record, they differ between stores and can go."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

# Stands in `RowList.batches` for more than a few. Listing all would make a ref's entries grow as its versions squared.
MANY_BATCHES = 0
_FEW_BATCHES = 4


def listed_batches(batches: Collection[int]) -> list[int]:
    return sorted(batches) if len(batches) <= _FEW_BATCHES else [MANY_BATCHES]


class Chunked(NamedTuple):
    """Of a file or a tensor."""

    size: int
    chunks: list[str]
    layout: Sequence[Sequence[int]] | None = None
    """If the chunks have a tensor's axes in another order: its shape there, in bytes, and how to transpose that."""


class Listing(NamedTuple):
    """Of a folder. It says that all its files are here."""

    size: int
    files: int


class RowList(NamedTuple):
    """Of a dataset: the numbers of its rows, in chunks, and for a file of a run its table of traces."""

    size: int
    rows: int
    examples: int
    chunks: list[str]
    ranges: list[list[int]]
    """The lowest and the highest number in each chunk."""
    batches: list[int]
    """Where `Table.BATCH_USERS` lists it."""
    traces: int | None = None
    trace_chunks: Sequence[str] = ()
    trace_lasts: Sequence[str] = ()
    """The start of the last id in each of those."""

    def may_hold(self, low: int, high: int) -> bool:
        """Whether it may have a row with a number from `low` to `high`."""
        return any(least <= high and most >= low for least, most in self.ranges)

    def may_share(self, other: "RowList") -> bool:
        if MANY_BATCHES in (*self.batches, *other.batches):
            return any(self.may_hold(*span) for span in other.ranges)
        return not set(self.batches).isdisjoint(other.batches)


class Made(NamedTuple):
    """Of a build, whose bytes are those of its outputs."""

    size: int
    logical_id: str
    volatile: bool
    """Whether it must never be reused."""


Contents = Chunked | Listing | RowList | Made


def to_json(contents: Contents) -> dict[str, Any]:
    defaults = contents._field_defaults
    return {key: value for key, value in contents._asdict().items() if key not in defaults or value != defaults[key]}


def from_json(fields: dict[str, Any]) -> Contents:
    """The fields say which sort it is, so gc can keep the bytes of a kind that it does not know."""
    if "rows" in fields:
        return RowList(**fields)
    if "files" in fields:
        return Listing(fields["size"], fields["files"])
    return Made(**fields) if "logical_id" in fields else Chunked(fields["size"], fields["chunks"], fields.get("layout"))


def chunks_of(contents: Contents) -> list[str]:
    if isinstance(contents, RowList):
        return [*contents.chunks, *contents.trace_chunks]
    return contents.chunks if isinstance(contents, Chunked) else []
