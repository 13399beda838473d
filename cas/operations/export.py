"""`export`: gives back what was added."""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from cas.access import file_rows
from cas.access.replacing import replacing
from cas.access.resolving import resolve, resolve_rows
from cas.access.row_writing import checked_format, column_types, format_for, write_rows
from cas.access.step_tables import as_table
from cas.access.writing import as_folder, release_rows, row_blocks, write_object
from cas.datasets.mapping.fields import Mapping
from cas.errors import UsageError, command
from cas.formats import detect
from cas.formats.output import Destination, compression_of, is_stream
from cas.graph import forms, names
from cas.graph.origins import builds_of
from cas.graph.target import Target
from cas.splits.gate import Gate
from cas.store.locks.leases import Lease, holding
from cas.store.store import Store

if TYPE_CHECKING:
    from cas.access.reading import Rows


def open_rows(store: Store, name: str, records: bool, files: bool, salt: str | None, purpose: str | None) -> "Rows":
    """gc keeps the rows for as long as the result, in this process, exists."""
    from cas.access.reading import FileRows, Rows

    gate = Gate(store, "read", purpose)
    target = resolve_rows(store, name, salt, locks=gate)
    lease = holding(store, [target.id])
    with contextlib.ExitStack() as stack:
        stack.enter_context(lease)
        with store.read() as txn:
            types = None if records else column_types(txn, target)
        released = gate.dataset(name, target.id)
        with_bytes = files and not records and released.dataset.mapping.files
        rows = FileRows(store, target.id, released, types) if with_bytes else Rows(target.id, released, records, types)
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
    gate, asked = Gate(store, "export", purpose), None if format is None else checked_format(format)
    target = resolve(store, name, salt, locks=gate)
    with holding(store, target.needs):
        with store.read() as txn:
            target = names.sole_output(txn, target)
        own, named = (
            detect.format_of(os.fspath(x)) if isinstance(x, (str, os.PathLike)) else None for x in (target.output, to)
        )
        is_other = own not in (None, "json") and named not in (None, "json")
        is_other &= own != named or compression_of(to) != compression_of(target.output or "")
        if target.output and (records or format or is_other):
            target = as_table(store, name, target, reads=True)
        with store.read() as txn:
            form = target.form_if_any(txn)
            has_files = file_rows.has_files(txn, form)
        if form is None:
            raise UsageError(
                f"{name} is a {target.kind}, which has no file to give back", command("cat-file", "-p", name)
            )
        has_room = not is_stream(to) or (isinstance(to, (str, os.PathLike)) and os.path.isdir(to))
        is_folder = isinstance(form, forms.Folder) or (has_files and has_room and not (records or format or named))
        if isinstance(form, forms.JsonLines) and not is_folder:
            format = asked or format_for(to)
            is_verbatim = format == "jsonl" and not (records or compression_of(to) or form.datasets[1:])
            gate.require_purpose(name, target.id)
            with replacing(store, to, overwrite, None if is_verbatim else target.id) as file:
                blocks, mapping = _rows(store, gate, name, target, form, records)
                with store.read() as txn:
                    types = column_types(txn, target) if format == "parquet" and not form.are_traces else None
                if has_files and format == "parquet" and not records:
                    types = file_rows.types_with_bytes(release_rows(store, gate, name, form)[0], types)
                    blocks = partial(file_rows.with_bytes, store, blocks)
                write_rows(store, blocks, file, format, types, compression_of(to), mapping, warns=True)
        elif records or format:
            raise UsageError(f"{name} is a {target.kind}, which has no rows", command("export", name))
        elif is_folder:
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
