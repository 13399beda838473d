"""Writing Parquet."""

from collections.abc import Callable, Iterable
from contextlib import closing
from typing import BinaryIO

from cas.formats import arrow
from cas.formats.tables import Parse, tables_of

_ROW_GROUP_BYTES = 32 << 20


def write_parquet(
    blocks: Callable[[], Iterable[bytes]], parse: Parse, file: BinaryIO, types: str | None = None
) -> None:
    from pyarrow.parquet import ParquetWriter

    with (
        closing(tables_of(blocks, parse, types)) as tables,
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
