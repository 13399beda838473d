"""Parquet."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import Any, BinaryIO

from cas.formats import arrow, blocks
from cas.formats.blocks import Block
from cas.formats.input import Input
from cas.formats.objects import batched_blocks
from cas.formats.tables import Parse, tables_of

_ROW_GROUP_BYTES = 32 << 20


def _batches(stream: BinaryIO) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    for group in range(file.num_row_groups):
        facts = file.metadata.row_group(group)
        # A dictionary can make long rows look short, hence the cap.
        count = min(max(facts.num_rows * blocks.BLOCK_BYTES // max(facts.total_byte_size, 1), 1), 2048)
        yield from file.iter_batches(count, row_groups=[group], use_threads=False)


def read_parquet(file: Input) -> Generator[Block, None, None]:
    with file.open() as stream:
        yield from batched_blocks(arrow.rows_of(_batches(stream)))


def write_parquet(blocks: Callable[[], Iterable[bytes]], parse: Parse, file: BinaryIO) -> None:
    from pyarrow.parquet import ParquetWriter

    with (
        closing(tables_of(blocks, parse)) as tables,
        ParquetWriter(file, next(tables).schema, compression="zstd") as writer,
    ):
        waiting, size = [], 0
        for table in tables:
            waiting.append(table)
            if (size := size + table.nbytes) > _ROW_GROUP_BYTES:
                writer.write_table(arrow.pa.concat_tables(waiting))
                waiting, size = [], 0
        if waiting:
            writer.write_table(arrow.pa.concat_tables(waiting))
