"""Writing an object out as a file or a folder, by its form."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import compress
from pathlib import Path

from cas.access import file_rows
from cas.errors import UsageError, command
from cas.files.blobs import read_blob
from cas.files.models import as_safetensors
from cas.files.trees import export_files, inside
from cas.formats import detect
from cas.formats.output import Destination, writing
from cas.graph import links, names, objects
from cas.graph.forms import Bytes, Folder, JsonLines, Weights
from cas.graph.links import Relation
from cas.graph.target import Target
from cas.splits.gate import Gate, Released
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store


def write_object(
    store: Store,
    gate: Gate,
    name: str,
    target: Target,
    to: Destination,
    *,
    follow: bool = True,
    executable: bool = False,
) -> None:
    """Whatever is there. What is nothing but a record is written as its JSON."""
    with store.read() as txn:
        if not target.unstored and objects.type_of(txn, target.subject).has_bytes:
            objects.contents(txn, target.subject)
        form = target.form(txn)
        has_files = file_rows.has_files(txn, form)
    pieces: Iterable[bytes]
    match form:
        case Folder():
            folder = as_folder(to, name)
            for path, part in check_parts(store, gate, name, target, form).items():
                place = inside(folder, path, is_folder=True)
                write_object(store, gate, f"{name}:{path}", part, place, executable=form.entries[path][1])
            if form.has_only_blobs:
                export_files(store, dict(form.entries), folder, form.empty_folders)
            return
        case JsonLines() if has_files and not (isinstance(to, Path) and to.suffix == ".jsonl"):
            files, manifest = file_rows.laid_out(release_rows(store, gate, name, form)[0])
            export_files(store, files, folder := as_folder(to, name))
            to, pieces = folder / file_rows.MANIFEST, [manifest]
        case JsonLines():
            pieces = row_blocks(release_rows(store, gate, name, form))()
        case Bytes(id):
            log_tables(store, gate, name, id)
            pieces = read_blob(store, id)
        case Weights(tensors):
            pieces = as_safetensors(store, tensors)
        case None:
            with store.read() as txn:
                stored = objects.get(txn, target.id)
            gate.record(target.id, stored.record)
            pieces = [stored.canonical]
    with writing(to, follow=follow, executable=executable) as file:
        for piece in pieces:
            file.write(piece)


def log_tables(store: Store, gate: Gate, name: str, blob: str) -> None:
    """A file that has been split as a table gives away its test rows, and a picture may be one itself."""
    with store.read() as txn:
        tables = [id for id in links.targets(links.of(txn, blob, Relation.ROWS)) if objects.has_contents(txn, id)]
    if tables:
        gate.parts(name, [(id, None) for id in tables])
    _log_examples(store, gate, blob, [blob])


def _log_examples(store: Store, gate: Gate, id: str, blobs: list[str]) -> None:
    """If rows name any of some files."""

    def is_named(txn: Transaction, blob: str) -> bool:
        return any(links.to(txn, tree, Relation.MEDIA) for tree in links.targets(links.to(txn, blob, Relation.FILE)))

    with store.read() as txn:
        if not txn.keys(Table.ASSIGNMENTS, limit=1):
            return
    if named := list(compress(blobs, store.read_each(is_named, blobs))):
        gate.inputs(id, lambda: [{"blob": blob} for blob in named])


def release_rows(store: Store, gate: Gate, name: str, form: JsonLines) -> list[Released]:
    if not form.are_traces:
        return gate.parts(name, [(id, None) for id in form.datasets])
    import numpy as np

    from cas.graph.trace_table import distinct_traces

    first, *later = readable_files(store, name, list(form.datasets))
    traces = distinct_traces(store, [first, *later]) if later else []
    wanted = [(id, np.array(sorted({t.position for t in traces if t.dataset == id}), np.intp)) for id in later]
    return gate.parts(name, [(first, None), *wanted])


def readable_files(store: Store, name: str, files: list[str]) -> list[str]:
    """Of a run."""
    from cas.graph.kinds.run import held_files

    with store.read() as txn:
        held = held_files(txn, files)
    if gone := len(files) - len(held):
        store.reporter.notice(f"warning: {gone} of the {len(files)} files of {name} were collected, or never pulled")
    if not held:
        raise UsageError(f"{name} has no files", "cas add FILE --run NAME --output FIELD")
    return held


def row_blocks(parts: list[Released]) -> Callable[[], Iterator[bytes]]:
    return lambda: (block for part in parts for block in part.blocks())


def check_parts(store: Store, gate: Gate, name: str, target: Target, form: Folder) -> dict[str, Target]:
    """Makes sure that a folder can be written. Gives its parts, unless they are just blobs."""
    with store.read() as txn:
        parts = (
            {} if form.has_only_blobs else {path: names.stored_target(txn, e[0]) for path, e in form.entries.items()}
        )
        wholes = [part.id for part in parts.values()] or ([] if target.unstored else [target.subject])
        for id in (holder for whole in wholes for holder in objects.holders_of_bytes(txn, whole)):
            objects.contents(txn, id)
    if form.has_only_blobs:
        _log_examples(store, gate, target.id, [blob for blob, _ in form.entries.values()])
        with store.read() as txn:
            tables = (blob for path, (blob, _) in form.entries.items() if target.output and detect.format_of(path))
            holders = [target.id, *tables]
            with_rows = [id for id in holders if links.named_from(txn, id, Relation.ROWS, "", 1)]
        for id in with_rows:
            log_tables(store, gate, name, id)
    for path, part in parts.items():
        gate.require_purpose(f"{name}:{path}", part.id)
    return {path: part._replace(output=path) for path, part in parts.items()}


def as_folder(to: Destination, name: str) -> Path:
    if not isinstance(to, (str, os.PathLike)):
        raise UsageError(f"{name} is several files, so it needs a folder", command("export", name, "-o", "out"))
    return Path(to)
