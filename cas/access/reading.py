"""A dataset or pile as a Python sequence."""

import copy
import operator
import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np

from cas.access import file_rows
from cas.datasets.read.normalised import parse_stored, parser
from cas.errors import UsageError
from cas.files.file_reader import FileReader
from cas.identity.canonical import content_id
from cas.identity.files import FILE_IN_ROW
from cas.splits.gate import Released
from cas.store.store import Store
from cas.support.batching import batched

if TYPE_CHECKING:
    import pyarrow

    from cas.formats.tables import Stream

Row = dict[str, Any]

_MOST_LOOKED_UP_BYTES, _FILES_AT_ONCE, _BATCH_BYTES = 256 << 20, 64, 2 << 20
# gc keeps the rows for as long as the whole exists.
_wholes: "weakref.WeakKeyDictionary[Rows, Rows]" = weakref.WeakKeyDictionary()


class Rows:
    """It can be handed to a PyTorch DataLoader, whose workers may be forked or spawned.

    A read of test rows was logged when it was made; using it logs nothing more.

    It is no `abc.Sequence`, since Polars would then guess the columns from the first rows, and drop any others.
    """

    def __init__(self, id: str, released: Released, records: bool, types: str | None) -> None:
        self.id, self._types = id, types
        self._released, self._parse = released, parser(released.dataset.mapping if records else None)
        self._cache, self._records = released.cache(), records
        self._positions: Any = None
        """Of a shard: where its rows lie in the whole."""
        self._shard: list[int] = []

    def __repr__(self) -> str:
        return f"<Rows {self.id[:12]}: {len(self):,} rows>"

    def as_name(self) -> str:
        if self._shard:
            raise UsageError("a shard is not stored, so it has no name", "give the whole, or add the shard's rows")
        return self.id

    def shard(self, rank: int, world: int, seed: int, *, even: bool = False) -> Self:
        """The part of one of `world` processes, shuffled by the seed. Together they have each row once.

        With `even` all are equally long, and up to `world - 1` rows are in none.
        """
        rank, world, seed = map(operator.index, (rank, world, seed))  # they may be tensors
        if not 0 <= rank < world or not 0 <= seed < 1 << 64:
            raise UsageError("a rank goes from 0 to world - 1, and a seed from 0 to 2**64 - 1")
        # This generator is the one whose numbers numpy never changes.
        order = np.random.RandomState(divmod(seed, 1 << 32)).permutation(len(self))
        own, part = order[: len(self) - len(self) % world * even][rank::world].copy(), copy.copy(self)
        vars(part).pop("_stream", None)
        part._released, part._shard = self._released.only(own), [*self._shard, *map(int, (rank, world, seed, even))]
        part._positions = own if self._positions is None else self._positions[own]
        _wholes[part] = self
        return part

    def __len__(self) -> int:
        return len(self._released)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        if isinstance(index, slice):
            return self.__getitems__(range(len(self))[index])
        try:
            index = operator.index(index)
            line = self._cache.line(index if self._positions is None else self._positions[index])
        except IndexError:
            raise IndexError(f"there is no row {index} among {len(self):,}") from None
        return self._parse(bytes(line))[0] if self._records else self._filled(parse_stored(line))

    def __getitems__(self, indexes: Sequence[int]) -> list[Row]:
        """Several rows at once. A DataLoader calls this for each batch."""
        if self._positions is not None:
            indexes = self._positions[list(map(operator.index, indexes))].tolist()
        lines = self._cache.lines(indexes) if len(indexes) else []
        if self._records:
            return self._parse(b"".join(lines)) if lines else []
        return list(map(self._filled, map(parse_stored, lines)))

    def _filled(self, row: Row) -> Row:
        return row

    def __iter__(self) -> Iterator[Row]:
        return (row for batch in self.batches() for row in batch)

    def index(self, row: Row) -> int:
        return operator.indexOf(self, row)

    def count(self, row: Row) -> int:
        return operator.countOf(self, row)

    def batches(self) -> Iterator[list[Row]]:
        """All rows in order, a few megabytes at a time."""
        if self._shard and self._cache.holds_all:
            count = max(_BATCH_BYTES * self._released.dataset.rows // max(self._released.dataset.contents.size, 1), 1)
            return map(self.__getitems__, batched(range(len(self)), count))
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
        return Dataset(table, fingerprint=content_id([self.id, *self._shard, table.schema.serialize().hex().decode()]))


class FileRows(Rows):
    """Each field that names a file holds its bytes. In Arrow it is a struct of `bytes` and `path`."""

    def __init__(self, store: Store, id: str, released: Released, types: str | None) -> None:
        super().__init__(id, released, False, types)
        self._store, self._reader, self._fields = store, FileReader(store), released.dataset.mapping.files
        self._sole = self._fields[0][0] if [len(path) for path in self._fields] == [1] else None
        if released.dataset.contents.size <= _MOST_LOOKED_UP_BYTES:  # ahead of any fork, so that workers share it
            self._reader.expect(blob.decode() for lines in released.blocks() for blob, _ in FILE_IN_ROW.findall(lines))

    def batches(self) -> Iterator[list[Row]]:
        return (self.__getitems__(batch) for batch in batched(range(len(self)), _FILES_AT_ONCE))

    def _filled(self, row: Row) -> Row:
        if type(file := row.get(self._sole)) is dict:  # type: ignore[arg-type]
            row[self._sole] = self._reader.read(file["blob"])  # type: ignore[index]
        else:
            file_rows.each_file(row, self._fields, lambda file: self._reader.read(file["blob"]))
        return row

    @cached_property
    def _stream(self) -> "Stream":
        from cas.formats.tables import Stream

        blocks = partial(file_rows.with_bytes, self._store, self._released.blocks)
        return Stream(blocks, self._parse, file_rows.types_with_bytes(self._released, self._types))
