"""Writing rows out in a format, with the types that their columns came with."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import BinaryIO, cast, get_args

from cas.datasets.mapping.fields import Mapping
from cas.errors import UsageError
from cas.formats import detect
from cas.formats.options import RowFormat
from cas.formats.output import Destination, compressing
from cas.graph import events
from cas.graph.events import WasAdded, WasRead
from cas.graph.origins import wholes_of
from cas.graph.target import Target
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store
from cas.support.parallel import Workers


def checked_format(format: str) -> RowFormat:
    if format not in get_args(RowFormat):
        raise UsageError(f"cannot write rows as {format!r}", f"use one of: {', '.join(get_args(RowFormat))}")
    return cast(RowFormat, format)


def format_for(to: Destination) -> RowFormat:
    named = detect.format_of(os.fspath(to)) if isinstance(to, (str, os.PathLike)) else None
    if named in ("arrow", "excel"):
        raise UsageError(f"rows are not written in the format of {to}", "name it .jsonl, .csv, .tsv or .parquet")
    return checked_format(named) if named in ("csv", "tsv", "parquet") else "jsonl"


def column_types(txn: Transaction, target: Target) -> str | None:
    """The same rows may have come with several. Those that came under the target's own ref go first."""
    for id in (target.id, *wholes_of(target.origins or ())):
        added = events.of(txn, id, WasAdded)
        own = [each for each in reversed(added) if target.version and each.ref == target.version.name]
        read = events.of(txn, id, WasRead)
        if types := next(filter(None, (each.types for each in (*own, *read, *added))), None):
            return types
    return None


def write_rows(
    store: Store,
    blocks: Callable[[], Iterable[bytes]],
    file: BinaryIO,
    format: RowFormat,
    types: str | None = None,
    compression: str | None = None,
    records_by: Mapping | None = None,
    warns: bool = False,
) -> None:
    """`blocks` gives JSON Lines, and is called twice for a table. Given a mapping, they are written as records."""
    if format == "jsonl":
        with compressing(file, compression) as packed:
            for block in blocks() if records_by is None else _records(records_by, blocks()):
                packed.write(block)
        return
    from cas.datasets.read.normalised import parser

    if format == "parquet":
        from cas.formats.parquet import write_parquet

        write_parquet(blocks, parser(records_by), file, None if records_by else types)
        return
    from cas.formats.delimited_writer import write_delimited

    with compressing(file, compression) as packed:
        formulas = write_delimited(blocks, parser(records_by), packed, "," if format == "csv" else "\t")
    if formulas and warns:
        store.reporter.notice(
            f"warning: {formulas:,} cell(s) begin as formulas do, and are written as they are; "
            "in a spreadsheet, import the file as text"
        )


def _records(mapping: Mapping, blocks: Iterable[bytes]) -> Iterator[bytes]:
    from cas.datasets.read.normalised import record_lines

    with Workers(record_lines.__module__) as workers:
        yield from (lines for _, lines in workers.map(partial(record_lines, mapping), blocks, len))
