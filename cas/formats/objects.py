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
    frame = frame.reset_index() if any(name is not None for name in frame.index.names) else frame
    if frame.columns.has_duplicates:
        raise BadInputError(f"the DataFrame has two columns named {frame.columns[frame.columns.duplicated()][0]!r}")
    for start in range(0, len(frame), _FRAME_ROWS):
        columns = [
            column.to_numpy(object, na_value=None).tolist() for _, column in frame.iloc[start:][:_FRAME_ROWS].items()
        ]
        yield from as_dicts(list(frame.columns), zip(*columns, strict=True))


def _rows(data: Any) -> Iterable[Any]:
    libraries = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    if "pandas" in libraries and hasattr(data, "columns"):
        return _frame_rows(data)
    if "datasets" in libraries or hasattr(data, "__arrow_c_stream__"):
        from cas.formats import arrow

        tables = data.with_format("arrow").iter(1000) if "datasets" in libraries else arrow.batches_of(data)
        return arrow.rows_of(tables)
    # The same dict may be changed and yielded again.
    return (dict(row) if isinstance(row, Mapping) else row for row in data)


def object_source(data: Any) -> RowSource:
    if isinstance(data, Mapping) or not (isinstance(data, Iterable) or hasattr(data, "__arrow_c_stream__")):
        raise UsageError(
            f"cannot add a {type(data).__name__}",
            "pass a path, a binary file, an iterable of dicts, a DataFrame, an Arrow table, or one split of a dataset",
        )
    can_repeat = isinstance(data, Sized)
    return RowSource("rows", lambda: batched_blocks(_rows(data)), unit="row", reading="objects", repeatable=can_repeat)
