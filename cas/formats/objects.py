"""Rows from Python: iterables of dicts, DataFrames, Arrow data and Hugging Face datasets."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sized
from itertools import islice
from typing import Any

from cas.errors import BadInputError, UsageError
from cas.formats import blocks
from cas.formats.blocks import Block, RowSource
from cas.formats.values import as_dicts, encode_rows

_FRAME_ROWS = 10_000


def batched_blocks(rows: Iterable[Any]) -> Generator[Block, None, None]:
    """Each batch is sized by the one before."""
    remaining, count = iter(rows), 8
    while batch := list(islice(remaining, count)):
        lines, problems = encode_rows(batch)
        yield Block(lines, len(lines), problems=problems)
        count = min(max(count * blocks.BLOCK_BYTES // len(lines), 1), 16 * count)


def _frame_rows(frame: Any) -> Iterator[dict[str, Any]]:
    """What pandas counts as missing becomes null. The index is left out, unless it has a name."""
    if named := [level for level, name in enumerate(frame.index.names) if name is not None]:
        frame = frame.reset_index(named)
    if frame.columns.has_duplicates:
        raise BadInputError(f"the DataFrame has two columns named {frame.columns[frame.columns.duplicated()][0]!r}")
    for start in range(0, len(frame), _FRAME_ROWS):
        columns = [_column_values(column) for _, column in frame.iloc[start : start + _FRAME_ROWS].items()]
        yield from as_dicts(list(frame.columns), zip(*columns, strict=True))


def _column_values(column: Any) -> list[Any]:
    if type(column.dtype).__name__ == "ArrowDtype":
        from cas.formats.arrow import pa, values_of

        return values_of(pa.field("", column.dtype.pyarrow_dtype), pa.array(column.array))
    values = (
        [None if is_missing else value for value, is_missing in zip(column.array, column.isna(), strict=True)]
        if column.hasnans
        else column.tolist()
    )
    if column.dtype.kind != "O" or not {"Period", "Interval"} & {type(value).__name__ for value in values[:100]}:
        return values
    return [v and ({"left": v.left, "right": v.right} if hasattr(v, "left") else str(v)) for v in values]


def _rows(data: Any, schemas: list[Any]) -> Iterable[Any]:
    """For Arrow data, `schemas` gets the types of its columns."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    if "pandas" in libraries and hasattr(data, "columns"):
        return _frame_rows(data)
    if "cas" not in libraries and ("datasets" in libraries or hasattr(data, "__arrow_c_stream__")):
        from cas.formats import arrow, column_types

        def tables() -> Iterator[Any]:
            if "datasets" in libraries:
                found = data.with_format("arrow").iter(1000)
            else:
                batches = arrow.in_small_batches(arrow.pa.RecordBatchReader.from_stream(data))
                found = arrow.as_frame_has_them(
                    batches, len(data) if "pyarrow" in libraries and isinstance(data, Sized) else None
                )
            for table in found:
                schemas[:] = schemas or [column_types.schema_of(table)]
                yield table

        return arrow.rows_of(tables())
    # The same dict may be changed and yielded again.
    return (dict(row) if isinstance(row, Mapping) else row for row in data)


def object_source(data: Any) -> RowSource:
    if isinstance(data, Mapping) or not (isinstance(data, Iterable) or hasattr(data, "__arrow_c_stream__")):
        raise UsageError(
            f"cannot add a {type(data).__name__}",
            "pass a path, a binary file, an iterable of dicts, a DataFrame, an Arrow table, or one split of a dataset",
        )
    schemas: list[Any] = []
    source = RowSource("rows", lambda: batched_blocks(_rows(data, schemas)), None, "row", "objects")
    return source._replace(repeatable=isinstance(data, Sized), schema=lambda: next(iter(schemas), None))
