"""`add`: decides what each source is and which ref it gets, and publishes them all at once."""

import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, TypedDict

from cas.datasets.adding import DatasetWriter
from cas.datasets.mapping import Mapping
from cas.datasets.recognise import Fields
from cas.datasets.staged import LateFieldsError, Skipped
from cas.errors import ConflictError, UsageError, command
from cas.files.blobs import stage_blob
from cas.formats import detect
from cas.formats.input import Input
from cas.identity.text import UNICODE_VERSION
from cas.store import objects, refs
from cas.store.chunk_writer import ChunkWriter
from cas.store.store import Store
from cas.store.transaction import Transaction
from cas.store.writer import Writer
from cas.version import __version__

Source = str | os.PathLike[str] | BinaryIO


class AddOptions(TypedDict, total=False):
    """The flags of `cas add`."""

    name: str | None
    message: str | None
    input: str | Sequence[str]
    reference: str | None
    group: str | None
    tags: str | Sequence[str]
    raw: bool
    skip_invalid: bool
    blob: bool


@dataclass
class Added:
    """What `add` did. The fields from `rows` on describe datasets."""

    id: str
    kind: str
    ref: str
    size: int
    changed: bool = True
    """False if the ref named this object already."""
    rows: int | None = None
    examples: int | None = None
    """Distinct ones."""
    new: int | None = None
    """Examples that the store did not have."""
    new_rows: int | None = None
    normalized: int | None = None
    """Rows whose input or reference changed under normalisation."""
    mapping: dict[str, Any] | None = None
    mapping_origin: str | None = None
    skipped: list[Skipped] = field(default_factory=list)


@dataclass
class _Item:
    """One object to be: a file, or the shards of a dataset."""

    files: list[Input]
    sources: list[str | None]
    ref: str
    late_fields: Sequence[str] = ()

    @property
    def source(self) -> str | None:
        return ", ".join(filter(None, self.sources)) or None


def open_source(source: Source) -> Input:
    return Input(source)


def add(store: Store, groups: Sequence[Sequence[Input]], options: AddOptions) -> list[Added]:
    items = [_plan(store, list(files), options) for files in groups]
    while True:
        with Writer(store) as writer:
            chunks = ChunkWriter(writer)
            try:
                with DatasetWriter(writer, chunks) as datasets:
                    staged = []
                    for item in items:
                        staged.append(_stage(writer, chunks, datasets, item, options))
            except LateFieldsError as error:
                if any(file.path is None for other in items for file in other.files):
                    raise
                item.late_fields = error.fields
                continue
            with writer.publish() as txn:
                for item, (added, event) in zip(items, staged, strict=True):
                    _name(txn, item, added, event, options)
        if datasets.wrote_rows:
            from cas.store.index_merge import tidy_index

            tidy_index(store)
        return [added for added, _ in staged]


def source_path(store: Store, path: Path) -> str:
    """Relative to the folder that holds the store if it lies below that, so that a project can move."""
    for candidate in (path.parent.resolve() / path.name, Path(os.path.abspath(path)), path.resolve()):
        if ".." not in candidate.parts and candidate.is_relative_to(store.path.parent):
            return str(candidate.relative_to(store.path.parent))
    return str(path.resolve() if path.name == ".." else path.parent.resolve() / path.name)


def _plan(store: Store, files: list[Input], options: AddOptions) -> _Item:
    sources = [file.path and source_path(store, file.path) for file in files]
    name = options.get("name")
    if name is None:
        if len(files) > 1:
            raise UsageError("several files in one dataset need a name")
        name = _default_name(sources[0] or "stdin")
    return _Item(files, sources, refs.root_ref(name))


def _default_name(source: str) -> str:
    folder, file = os.path.split(source)
    name = os.path.join("" if os.path.isabs(source) else folder, detect.without_extensions(file))
    return re.sub(r"[:\x00-\x1f\x7f-\x9f\ud800-\udfff]|@\{|^-|(?<=^refs)/", "_", name).strip()


def _as_list(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _fields(options: AddOptions) -> Fields:
    inputs, tags = _as_list(options.get("input", ())), _as_list(options.get("tags", ()))
    return Fields(inputs, options.get("reference"), options.get("group"), tags, options.get("raw", False))


def _stage(
    writer: Writer, chunks: ChunkWriter, datasets: DatasetWriter, item: _Item, options: AddOptions
) -> tuple[Added, dict[str, Any]]:
    asked, name = _fields(options), refs.short_name(item.ref)
    if options.get("blob") or not (asked.given or all(map(detect.holds_rows, item.files))):
        if asked.given:
            raise UsageError("a blob has no fields", "leave out either --blob or the field flags")
        if len(item.files) > 1:
            raise UsageError("only files of rows can share one --name", "put them in a folder, and add that")
        blob = stage_blob(writer, chunks, item.files[0])
        return Added(blob.id, blob.kind, name, blob.contents["size"]), {"files": [{"path": item.source}]}

    sources = list(map(detect.row_source, item.files))
    last = _last_mapping(writer.store, item.ref)
    id, staged = datasets.add(sources, asked, last, options.get("skip_invalid", False), item.late_fields)
    added = Added(
        id,
        "dataset",
        name,
        staged.contents["size"],
        rows=staged.contents["rows"],
        examples=staged.contents["examples"],
        new=staged.new_examples,
        new_rows=staged.new_rows,
        normalized=staged.normalized,
        mapping=staged.choice.mapping.to_json(),
        mapping_origin=staged.choice.origin,
        skipped=staged.skipped,
    )
    files = [{"path": path, **asdict(origin)} for path, origin in zip(item.sources, staged.origins, strict=True)]
    return added, {"files": files, "unicode": UNICODE_VERSION}


def _last_mapping(store: Store, ref: str) -> Mapping | None:
    with store.read() as txn:
        version = refs.current(txn, ref)
        if version is None or version.kind != "dataset":
            return None
        return Mapping.from_json(objects.get(txn, version.id).value[2])


def _name(txn: Transaction, item: _Item, added: Added, event: dict[str, Any], options: AddOptions) -> None:
    old = refs.current(txn, item.ref)
    moves = old is not None and old.id != added.id
    if old and moves and options.get("name") is None and (old.source is None or old.source != item.source):
        file = item.files[0]
        raise ConflictError(
            f"the ref {old.name} came from {old.source or 'somewhere else'}, not from {file.label}",
            f"{command('add', file.path or '-', '--name', old.name)} moves it; or choose another --name",
        )
    message = options.get("message")
    added.changed = refs.advance(txn, item.ref, added.id, added.kind, message=message, source=item.source)
    event = {"type": "add", "ref": added.ref, "message": message, **event, "cas": __version__}
    if added.changed or not any(event.items() <= known.items() for known in objects.events(txn, added.id)):
        objects.add_event(txn, added.id, event)
