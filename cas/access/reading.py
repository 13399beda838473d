"""A dataset or pile as a Python sequence."""

import operator
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

from cas.datasets.read.normalised import parser
from cas.identity.canonical import content_id
from cas.splits.gate import Released

if TYPE_CHECKING:
    import pyarrow

    from cas.formats.tables import Stream

Row = dict[str, Any]


class Rows:
    """It can be handed to a PyTorch DataLoader, whose workers may be forked or spawned.

    A read of test rows was logged when it was made; using it logs nothing more.

    It is no `abc.Sequence`, since Polars would then guess the columns from the first rows, and drop any others.
    """

    def __init__(self, id: str, released: Released, records: bool, types: str | None) -> None:
        self.id, self._types = id, types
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

    def index(self, row: Row) -> int:
        return operator.indexOf(self, row)

    def count(self, row: Row) -> int:
        return operator.countOf(self, row)

    def batches(self) -> Iterator[list[Row]]:
        """All rows in order, a few megabytes at a time."""
        return map(self._parse, self._released.blocks())

    @cached_property
    def _stream(self) -> "Stream":
        from cas.formats.tables import Stream

        return Stream(self._released.blocks, self._parse, self._types)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """DuckDB and Polars read this, a few megabytes at a time."""
        return self._stream.__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> "pyarrow.Table":
        """A list stays a list, and an object gets null for the keys that only other rows have."""
        return self._stream.reader().read_all()

    def to_pandas(self) -> Any:
        """Lists, objects and mixed columns hold the rows' own values."""
        import pandas

        from cas.formats.arrow import is_list, pa

        table, plan = self.to_arrow(), self._stream.plan
        nested = (field.name for field in table.schema if pa.types.is_nested(field.type))
        own: dict[str, list[Any]] = {name: [] for name in (*nested, *plan.partly_text) if name not in plan.typed}
        for batch in self.batches() if own else ():
            for name, values in own.items():
                values += (row.get(name) for row in batch)
        own |= {f.name: table[f.name].to_pylist() for f in table.schema if f.name in plan.typed and is_list(f.type)}
        nullable = {pa.int64(): pandas.Int64Dtype(), pa.uint64(): pandas.UInt64Dtype()}
        columns = {
            name: pandas.Series(own[name], dtype=object)
            if name in own
            else column.to_pandas(types_mapper=nullable.get if column.null_count else None)
            for name, column in zip(table.column_names, table.columns, strict=True)
        }
        return pandas.DataFrame(columns, copy=False)

    def to_datasets(self) -> Any:
        """A Hugging Face `Dataset` in memory, with the columns of `to_arrow`."""
        from datasets import Dataset

        table = self.to_arrow()
        return Dataset(table, fingerprint=content_id([self.id, table.schema.serialize().hex().decode()]))
