"""`export`: gives back what was added."""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cas.access.names import output_of, outputs_of, resolve_data
from cas.datasets.mapping.fields import Mapping
from cas.errors import UsageError, command
from cas.files.blobs import read_blob
from cas.files.models import as_safetensors
from cas.files.trees import export_tree, inside
from cas.formats.output import Destination, writing, writing_lines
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

    target = resolve_data(store, name, salt)
    lease = holding(store, [target.id])
    with contextlib.ExitStack() as stack:
        stack.enter_context(lease)
        rows = Rows(target.id, Gate(store, "read", purpose).dataset(name, target.id), records)
        stack.pop_all()
    if isinstance(lease, Lease):
        weakref.finalize(rows, lease.abandon)
    return rows


def choose_format(store: Store, target: Target, format: str | None, to: Destination) -> str | None:
    """None for what has no rows."""
    if format not in (None, "jsonl", "parquet"):
        raise UsageError(f"cannot export as {format!r}", "use jsonl or parquet")
    if target.kind == "derivation" and len(outputs_of(store, target.id)) == 1:
        target = output_of(store, target, target.id, None)
    if format or target.kind not in ("dataset", "pile", "run"):
        return format
    suffixes = [suffix.lower() for suffix in Path(to).suffixes] if isinstance(to, (str, os.PathLike)) else []
    if [suffix for suffix in suffixes if suffix not in (".gz", ".zst")][-1:] in ([".csv"], [".tsv"]):
        raise UsageError(f"rows come as JSON Lines or Parquet, which {to} would hide", "name it .jsonl or .parquet")
    return "parquet" if suffixes[-1:] == [".parquet"] else "jsonl"


def export(
    store: Store, gate: Gate, name: str, target: Target, to: Destination, format: str | None, records: bool
) -> None:
    with holding(store, [target.id]):
        if target.kind == "derivation" and len(outputs := outputs_of(store, target.id)) > 1 and not (records or format):
            folder = _folder(to, name)
            for output in outputs:
                part = output_of(store, target, name, output)
                place = folder / output if part.kind == "tree" else inside(folder, output)
                write_object(store, gate, f"{name}:{output}", part, place, follow=False)
            return
        target = output_of(store, target, name, None) if target.kind == "derivation" else target
        if not (records or format):
            write_object(store, gate, name, target, to)
        elif target.kind in ("dataset", "pile"):
            rows = gate.dataset(name, target.id)
            write_rows(rows.blocks, to, format, rows.dataset.mapping if records else None)
        else:
            raise UsageError(f"{name} is a {target.kind}, which has no rows", command("export", name))


def write_rows(
    blocks: Callable[[], Iterable[bytes]], to: Destination, format: str | None, records_by: Mapping | None = None
) -> None:
    """`blocks` gives JSON Lines, and is called twice for Parquet. Given a mapping, they are written as records."""
    if format == "parquet":
        from cas.datasets.read.normalised import parser
        from cas.formats.parquet import write_parquet

        with writing(to) as file:
            write_parquet(blocks, parser(records_by), file)
    else:
        with writing_lines(to) as file:
            for block in blocks() if records_by is None else _records(records_by, blocks()):
                file.write(block)


def write_object(store: Store, gate: Gate, name: str, target: Target, to: Destination, *, follow: bool = True) -> None:
    pieces: Iterable[bytes]
    if target.kind in ("dataset", "pile"):
        pieces = gate.dataset(name, target.id).blocks()
    elif target.kind in ("blob", "tensor"):
        pieces = read_blob(store, target.id)
    elif target.kind == "model":
        pieces = as_safetensors(store, target.id)
    elif target.kind == "tree":
        export_tree(store, target.id, _folder(to, name))
        return
    else:
        raise UsageError(f"{name} is a {target.kind}, which has no file to give back", command("cat-file", "-p", name))
    with writing(to, follow=follow) as file:
        for piece in pieces:
            file.write(piece)


def _folder(to: Destination, name: str) -> Path:
    if not isinstance(to, (str, os.PathLike)):
        raise UsageError(f"{name} is several files, so it needs a folder", command("export", name, "-o", "out"))
    return Path(to)


def _records(mapping: Mapping, blocks: Iterable[bytes]) -> Iterator[bytes]:
    from cas.datasets.read.normalised import record_lines

    with Workers(record_lines.__module__) as workers:
        yield from (lines for _, lines in workers.map(partial(record_lines, mapping), blocks, len))
