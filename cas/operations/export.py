"""`export`: gives back what was added."""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from cas.access.replacing import replacing
from cas.access.resolving import resolve, resolve_rows
from cas.access.writing import as_folder, release_rows, row_blocks, write_object
from cas.datasets.mapping.fields import Mapping
from cas.errors import UsageError, command
from cas.formats.output import Destination, compressing, compression_of
from cas.graph import forms, names
from cas.graph.origins import builds_of
from cas.graph.target import Target
from cas.splits.gate import Gate
from cas.store.locks.leases import Lease, holding
from cas.store.store import Store
from cas.support.parallel import Workers

if TYPE_CHECKING:
    from cas.access.reading import Rows


def open_rows(store: Store, name: str, records: bool, salt: str | None, purpose: str | None) -> "Rows":
    """gc keeps the rows for as long as the result, in this process, exists."""
    from cas.access.reading import Rows

    gate = Gate(store, "read", purpose)
    target = resolve_rows(store, name, salt, locks=gate)
    lease = holding(store, [target.id])
    with contextlib.ExitStack() as stack:
        stack.enter_context(lease)
        rows = Rows(target.id, gate.dataset(name, target.id), records)
        stack.pop_all()
    if isinstance(lease, Lease):
        weakref.finalize(rows, lease.abandon)
    return rows


def export(
    store: Store,
    name: str,
    to: Destination,
    format: str | None,
    records: bool,
    salt: str | None,
    purpose: str | None,
    overwrite: bool,
) -> None:
    if format not in (None, "jsonl", "parquet"):
        raise UsageError(f"cannot export as {format!r}", "use jsonl or parquet")
    gate = Gate(store, "export", purpose)
    target = resolve(store, name, salt, locks=gate)
    with holding(store, target.needs):
        with store.read() as txn:
            target = names.sole_output(txn, target)
            form = target.form(txn) if target.has_record(txn) else None
        if form is None:
            raise UsageError(
                f"{name} is a {target.kind}, which has no file to give back", command("cat-file", "-p", name)
            )
        if isinstance(form, forms.JsonLines):
            format = format or _format_of(to)
            is_verbatim = format == "jsonl" and not (records or compression_of(to) or form.datasets[1:])
            gate.require_purpose(name, target.id)
            with replacing(store, to, overwrite, None if is_verbatim else target.id) as file:
                blocks, mapping = _rows(store, gate, name, target, form, records)
                _write_rows(blocks, file, format, compression_of(to), mapping)
        elif records or format:
            raise UsageError(f"{name} is a {target.kind}, which has no rows", command("export", name))
        elif isinstance(form, forms.Folder):
            from cas.access.placing import Placing

            placing = Placing(store, gate, overwrite)
            placing.plan(name, target, as_folder(to, name), form=form)
            placing.carry_out()
        else:
            converted = None if isinstance(form, forms.Bytes) else target.id
            with replacing(store, to, overwrite, converted, _is_executable(store, target)) as file:
                write_object(store, gate, name, target, file)


def _is_executable(store: Store, target: Target) -> bool:
    if not builds_of(target.origins or ()):
        return False
    from cas.graph.kinds.build import is_executable

    with store.read() as txn:
        return is_executable(txn, target.origins or ())


def _rows(
    store: Store, gate: Gate, name: str, target: Target, form: forms.JsonLines, records: bool
) -> tuple[Callable[[], Iterable[bytes]], Mapping | None]:
    """With the mapping by which they are still to become records."""
    if records and form.are_traces:
        from cas.evaluation.runs import Run

        return Run(store, name, target=target).as_records(gate), None
    parts = release_rows(store, gate, name, form)
    if records and len({str(part.dataset.mapping) for part in parts}) > 1:
        raise UsageError(f"the rows of {name} have several mappings", "leave out --records")
    return row_blocks(parts), parts[0].dataset.mapping if records else None


def _format_of(to: Destination) -> str:
    suffixes = [suffix.lower() for suffix in Path(to).suffixes] if isinstance(to, (str, os.PathLike)) else []
    if [suffix for suffix in suffixes if suffix not in (".gz", ".zst")][-1:] in ([".csv"], [".tsv"]):
        raise UsageError(f"rows come as JSON Lines or Parquet, which {to} would hide", "name it .jsonl or .parquet")
    return "parquet" if suffixes[-1:] == [".parquet"] else "jsonl"


def _write_rows(
    blocks: Callable[[], Iterable[bytes]],
    file: BinaryIO,
    format: str,
    compression: str | None,
    records_by: Mapping | None,
) -> None:
    """`blocks` gives JSON Lines, and is called twice for Parquet. Given a mapping, they are written as records."""
    if format == "parquet":
        from cas.datasets.read.normalised import parser
        from cas.formats.parquet import write_parquet

        write_parquet(blocks, parser(records_by), file)
    else:
        with compressing(file, compression) as packed:
            for block in blocks() if records_by is None else _records(records_by, blocks()):
                packed.write(block)


def _records(mapping: Mapping, blocks: Iterable[bytes]) -> Iterator[bytes]:
    from cas.datasets.read.normalised import record_lines

    with Workers(record_lines.__module__) as workers:
        yield from (lines for _, lines in workers.map(partial(record_lines, mapping), blocks, len))
