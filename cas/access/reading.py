"""A dataset or pile as a Python sequence."""

import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

from cas.datasets.read.normalised import parser
from cas.splits.gate import Released

if TYPE_CHECKING:
    import pyarrow

Row = dict[str, Any]


class Rows(Sequence[Row]):
    """It can be handed to a PyTorch DataLoader, whose workers may be forked or spawned.

    A read of test rows was logged when it was made; using it logs nothing more.
    """

    def __init__(self, id: str, released: Released, records: bool) -> None:
        self.id = id
        self._released, self._parse = released, parser(released.dataset.mapping if records else None)

    def __repr__(self) -> str:
        return f"<Rows {self.id[:12]}: {len(self):,} rows>"

    def as_name(self) -> str:
        return self.id

    def __len__(self) -> int:
        return len(self._released)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        if isinstance(index, slice):
            return self.__getitems__(range(len(self))[index])
        return self.__getitems__([index])[0]

    def __getitems__(self, indexes: Sequence[int]) -> list[Row]:
        """Several rows at once, which is faster. A DataLoader calls this for each batch."""
        return self._parse(self._released.lines_at(list(map(operator.index, indexes)))) if len(indexes) else []

    def __iter__(self) -> Iterator[Row]:
        return (row for batch in self.batches() for row in batch)

    def batches(self) -> Iterator[list[Row]]:
        """All rows in order, a few megabytes at a time."""
        return map(self._parse, self._released.blocks())

    def to_arrow(self) -> "pyarrow.Table":
        """With the columns that `export --format parquet` writes."""
        from cas.formats.arrow import pa
        from cas.formats.tables import tables_of

        return pa.concat_tables(tables_of(self._released.blocks, self._parse))
