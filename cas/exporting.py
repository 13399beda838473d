"""`export`: gives back what was added."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from cas.errors import UsageError, command
from cas.files.blobs import read_blob
from cas.files.trees import export_tree, inside
from cas.formats.output import Destination, writing
from cas.names import output_of, outputs_of, resolve
from cas.parallel import Workers
from cas.splits.gate import Gate, Released
from cas.store.leases import holding
from cas.store.store import Store
from cas.store.target import Target


def export(store: Store, name: str, to: Destination, *, records: bool, salt: str | None, purpose: str | None) -> None:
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
    elif target.kind == "blob" and not records:
        pieces = read_blob(store, target.id)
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
