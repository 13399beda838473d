"""Reading Parquet files, and Arrow's own files and streams."""

import contextlib
from collections.abc import Generator, Iterator
from typing import Any, BinaryIO

from cas.formats import arrow, blocks
from cas.formats.arrow import pa
from cas.formats.blocks import Block, RowSource
from cas.formats.input import Input
from cas.formats.objects import batched_blocks

_MOST_MILLISECONDS = 2**63 // 10**6


def arrow_source(file: Input, format: str) -> RowSource:
    read = _parquet_batches if format == "parquet" else _arrow_batches

    def rows() -> Generator[Block, None, None]:
        with file.open() as stream:
            yield from batched_blocks(arrow.rows_of(read(stream)))

    def schema() -> Any:
        from cas.formats.column_types import schema_of

        with file.open() as stream, contextlib.suppress(*arrow.FAILURES):
            return next(map(schema_of, read(stream)), None)

    return RowSource(file.label, rows, file, "row", f"{format} with index", schema=schema)


def _parquet_batches(stream: BinaryIO) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    unit = "us" if _has_far_times(ParquetFile(stream, coerce_int96_timestamp_unit="ms")) else "ns"
    file = ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit=unit)

    def batches() -> Iterator[Any]:
        for group in range(file.num_row_groups):
            facts = file.metadata.row_group(group)
            # A dictionary can make long rows look short, hence the cap.
            count = min(max(facts.num_rows * blocks.BLOCK_BYTES // max(facts.total_byte_size, 1), 1), 2048)
            yield from file.iter_batches(count, row_groups=[group], use_threads=False)

    yield from arrow.as_frame_has_them(batches(), file.metadata.num_rows)


def _has_far_times(file: Any) -> bool:
    """Spark's old timestamps would wrap around as nanoseconds, outside the years 1677 to 2262."""
    old = [column.path for column in file.schema if column.physical_type == "INT96"]
    arrays = (array for batch in (file.iter_batches(columns=old) if old else ()) for array in batch.columns)
    return any(abs(count or 0) >= _MOST_MILLISECONDS for array in arrays for count in _milliseconds(array))


def _milliseconds(array: Any) -> Iterator[int | None]:
    if pa.types.is_timestamp(array.type):
        yield from array.view(pa.int64()).to_pylist()
    elif pa.types.is_nested(array.type):
        inner = array.flatten() if pa.types.is_struct(array.type) else [array.values]
        yield from (count for each in inner for count in _milliseconds(each))


def _arrow_batches(stream: BinaryIO) -> Iterator[Any]:
    has_footer = stream.read(6) == b"ARROW1"
    stream.seek(0)
    if has_footer:
        file = pa.ipc.open_file(stream)
        is_frame = b"pandas" in (file.schema.metadata or ())
        batches, numbers = map(file.get_batch, range(file.num_record_batches)), range(file.num_record_batches)
        total = sum(file.get_batch(number).num_rows for number in numbers) if is_frame else None
    else:
        batches, total = pa.ipc.open_stream(stream), None
    yield from arrow.as_frame_has_them(arrow.in_small_batches(map(_checked, batches)), total)


def _checked(batch: Any) -> Any:
    """Arrow files have no checksums, and a wrong offset would read other memory."""
    batch.validate(full=True)
    return batch
