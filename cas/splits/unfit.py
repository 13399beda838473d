"""Why an object cannot be split as it is, and the `add` that would mend that."""

import contextlib
import os
import shlex

from cas.datasets.mapping.extract import Examples
from cas.datasets.mapping.recognise import is_whole_row, suggestion
from cas.datasets.read.dataset import Dataset
from cas.datasets.read.lookup import rows_at
from cas.datasets.read.places import Places
from cas.datasets.read.scan import scan
from cas.errors import ConflictError, UsageError, command
from cas.files.blobs import read_blob
from cas.formats import detect
from cas.formats.media import is_media
from cas.graph import events, refs
from cas.graph.events import WasAdded
from cas.graph.kinds.tree import tree_files
from cas.graph.target import Target
from cas.store.rows.row_reader import load_numbers
from cas.store.store import Store

_SAMPLE_ROWS = 1000


def _own_files(store: Store, target: Target) -> list[str]:
    """Those that its ref was last added from, if they are still there."""
    with store.read() as txn:
        if (version := target.version) is None or target.build or version != refs.current(txn, version.ref):
            return []
        added = [each for each in events.of(txn, target.id, WasAdded) if each.ref == version.name and each.path]
    sources = [version.source or ""]
    if added and ", ".join(shards := [file.path or "" for file in added[-1].files]) == version.source:
        sources = shards
    if sources[0].startswith("hf://"):
        return sources
    paths = [os.path.relpath(store.path.parent / source) for source in sources if source]
    return [f"./{path}" if path.startswith("-") else path for path in paths] if all(map(os.path.exists, paths)) else []


def _encoding(store: Store, target: Target) -> list[str]:
    """Its ref remembers the other flags for reading."""
    with store.read() as txn:
        used = [each.reading.get("encoding") for each in events.of(txn, target.id, WasAdded) if each.reading]
    return ["--encoding", used[-1]] if used and used[-1] else []


def _add_again(store: Store, name: str, target: Target, *flags: str) -> str:
    ref = target.version.name if target.version and not target.build else "data"
    if files := _own_files(store, target):
        return command("add", *files, "--name", ref, *_encoding(store, target), *flags)
    as_lines = ["--format", "jsonl"] if target.output and target.kind == "dataset" else []
    return f"{command('export', name, *as_lines)} | {command('add', '-', '--name', ref, *flags)}"


def refuse_bytes(store: Store, name: str, target: Target) -> None:
    if target.kind == "tree" and not target.unstored:
        with store.read() as txn:
            formats = set(filter(None, map(detect.format_of, tree_files(txn, target.id))))
            has_media = any(map(is_media, tree_files(txn, target.id)))
        hint = "add its files of rows one by one"
        if has_media and _own_files(store, target):
            way = _add_again(store, name, target, *(["--file", "file_name"] if formats else ["--label-folders"]))
            raise UsageError(f"{name} is a folder of files, not a dataset", way)
        if len(formats) == 1 and _own_files(store, target):
            hint += f"; or, if they are one table: {_add_again(store, name, target, '--format', *formats)}"
        raise UsageError(f"{name} is a folder of files, not a dataset", hint)
    if target.kind != "blob":
        return
    path = target.output or target.inner_path or (target.version and target.version.source) or ""
    head = bytes(next(iter(read_blob(store, target.id)), b"")[:4096])
    format = detect.format_of(path) or detect.binary_format(head)
    if format is None and b"\0" not in head:
        format = "json" if head.lstrip().startswith((b"{", b"[{", b"[\n")) else "lines"
    if format is None or (format == "excel" and not detect.format_of(path)):
        raise UsageError(f"{name} is a blob, not a dataset", "only rows can be split")
    others = "; for a table, give --format csv or --format tsv instead" * (format == "lines")
    raise UsageError(
        f"{name} was stored as a blob, and could have been read as rows{others}",
        _add_again(store, name, target, "--format", format),
    )


def _fields(examples: Examples) -> dict[str, None]:
    return dict.fromkeys(key for row in examples.inputs for key in row)


def refuse_whole_rows(store: Store, name: str, target: Target, dataset: Dataset) -> None:
    """If the answer is part of the input, correcting it moves the question to another pile."""
    if not is_whole_row(dataset.mapping):
        return
    fields: dict[str, None] = {}
    with contextlib.closing(scan(store, dataset, load_numbers(store, dataset.contents), _fields, "checking")) as found:
        for _, names in found:
            fields |= names
            if len(fields) > 1:
                break
        else:
            return
    flags = suggestion(fields, rows_at(store, dataset.contents, list(range(min(dataset.rows, _SAMPLE_ROWS)))))
    again = _add_again(store, name, target, *(flags or ["--input", "FIELD"]))
    raise ConflictError(
        f"the input of {name} is the whole row, from {Places.newest(store, dataset.id).of(0)} on, so editing any of "
        f"its fields ({', '.join(map(shlex.quote, list(fields)[:30]))}) would move a row to another pile",
        f"say which fields are the input, as in: {again}" if flags else f"name each field of the input in {again}",
    )
