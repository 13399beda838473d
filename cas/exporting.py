"""`export`: gives back what was added."""

import contextlib
import os
import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cas.errors import UsageError, command
from cas.files.blobs import read_blob
from cas.files.models import as_safetensors
from cas.files.trees import export_tree, inside
from cas.formats.output import Destination, writing
from cas.names import output_of, outputs_of, resolve, resolve_data
from cas.parallel import Workers
from cas.splits.gate import Gate, Released
from cas.store.leases import Lease, holding
from cas.store.store import Store
from cas.store.target import Target

if TYPE_CHECKING:
    from cas.reading import Rows


def open_rows(store: Store, name: str, records: bool, salt: str | None, purpose: str | None, action: str) -> "Rows":
    """gc keeps the rows for as long as the result, in this process, exists."""
    from cas.reading import Rows

    target = resolve_data(store, name, salt)
    lease = holding(store, [target.id])
    with contextlib.ExitStack() as stack:
        stack.enter_context(lease)
        rows = Rows(target.id, Gate(store, action, purpose).dataset(name, target.id), records)
        stack.pop_all()
    if isinstance(lease, Lease):
        weakref.finalize(rows, lease.abandon)
    return rows


def choose_format(store: Store, target: Target, format: str | None, to: Destination) -> str:
    if format not in (None, "jsonl", "parquet"):
        raise UsageError(f"cannot export as {format!r}", "use jsonl or parquet")
    is_named_parquet = isinstance(to, (str, os.PathLike)) and Path(to).suffix.lower() == ".parquet"
    if is_named_parquet and target.kind == "derivation" and len(outputs_of(store, target.id)) == 1:
        target = output_of(store, target, target.id, None)
    return format or ("parquet" if is_named_parquet and target.kind in ("dataset", "pile", "run") else "jsonl")


def export(
    store: Store, name: str, to: Destination, format: str, records: bool, salt: str | None, purpose: str | None
) -> None:
    if format == "parquet":
        from cas.formats.parquet import write_parquet

        rows = open_rows(store, name, records, salt, purpose, "export")
        with writing(to) as file:
            write_parquet(rows.batches, file)
        return
    target, gate = resolve(store, name, salt), Gate(store, "export", purpose)
    with holding(store, [target.id]):
        if target.kind == "derivation" and len(outputs := outputs_of(store, target.id)) > 1 and not records:
            folder = _folder(to, name)
            for output in outputs:
                part = output_of(store, target, name, output)
                place = folder / output if part.kind == "tree" else inside(folder, output)
                write_object(store, gate, f"{name}:{output}", part, place, follow=False)
        else:
            target = output_of(store, target, name, None) if target.kind == "derivation" else target
            write_object(store, gate, name, target, to, records=records)


def write_object(
    store: Store,
    gate: Gate,
    name: str,
    target: Target,
    to: Destination,
    *,
    records: bool = False,
    follow: bool = True,
) -> None:
    pieces: Iterable[bytes]
    if target.kind in ("dataset", "pile"):
        rows = gate.dataset(name, target.id)
        pieces = _records(rows) if records else rows.blocks()
    elif target.kind in ("blob", "tensor") and not records:
        pieces = read_blob(store, target.id)
    elif target.kind == "model" and not records:
        pieces = as_safetensors(store, target.id)
    elif target.kind == "tree" and not records:
        export_tree(store, target.id, _folder(to, name))
        return
    else:
        lacks = "rows" if records else "file to give back"
        raise UsageError(f"{name} is a {target.kind}, which has no {lacks}", command("cat-file", "-p", name))
    with writing(to, follow=follow) as file:
        for piece in pieces:
            file.write(piece)


def _folder(to: Destination, name: str) -> Path:
    if not isinstance(to, (str, os.PathLike)):
        raise UsageError(f"{name} is several files, so it needs a folder", command("export", name, "-o", "out"))
    return Path(to)


def _records(rows: Released) -> Iterator[bytes]:
    from cas.datasets.records import record_lines

    with Workers(record_lines.__module__) as workers:
        workers.expect(rows.dataset.contents["size"])
        for _, lines in workers.map(partial(record_lines, rows.dataset.mapping), rows.blocks(), len):
            yield lines
