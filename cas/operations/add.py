"""`add`: gives each source its ref, and publishes them all at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cas.access.default_names import default_name, source_path
from cas.access.finding_rows import each_split
from cas.access.intake import Added, Staged, staging
from cas.access.likely_bases import likely_bases
from cas.access.planning import AddOptions, Item, plan
from cas.datasets.erased import blanker
from cas.errors import ConflictError, command
from cas.formats.blocks import RowSource
from cas.formats.input import Input
from cas.graph import objects, refs
from cas.graph.names import Result
from cas.graph.origins import Use
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.store import Store
from cas.store.writer import Writer


def add(store: Store, groups: Sequence[Sequence[Input | RowSource]], options: AddOptions) -> list[Added]:
    return [each.added for each in add_items(store, [plan(store, list(files), options) for files in groups], options)]


def add_items(store: Store, items: list[Item], options: AddOptions) -> list[Staged]:
    options = {**options, "message": blanker(store)(options["message"])} if options.get("message") else options
    with staging(store, items, options) as (txn, staged):
        for item, each in zip(items, staged, strict=True):
            _name(txn, item, each, options)
    return staged


def one_by_one(store: Store, files: Sequence[Input | RowSource], options: AddOptions) -> list[list[Input | RowSource]]:
    """A group for each, or for each of its splits."""

    def parts(file: Input | RowSource) -> Sequence[Input | RowSource]:
        splits = (
            [file]
            if options.get("blob")
            else each_split(file, [exclude] if isinstance(exclude := options.get("exclude", ()), str) else exclude)
        )
        if splits != [file] and isinstance(file, Input):
            with store.read() as txn:
                name = default_name(file.address or source_path(store, file.folder or Path()), file.folder)
                if (old := refs.current(txn, refs.root_ref(name))) and old.kind == "tree":
                    return [file]
        return splits

    return [[part] for file in files for part in parts(file)]


def add_model(store: Store, weights: Any, name: str, message: str | None, base: "str | Result | None") -> Added:
    from cas.files.weights import WeightWriter
    from cas.formats.arrays import tensors_of

    ref, tensors = refs.root_ref(name), tensors_of(weights)
    with Writer(store) as writer:
        stored = WeightWriter(writer, ChunkWriter(writer), likely_bases(store, base, ref))
        id, kind, size, model = stored.model(tensors)
        staged = Staged(Added(id, kind, refs.short_name(ref), size, model=model, base=stored.base()), [])
        with writer.publish() as txn:
            _name(txn, Item(None, [], [], ref), staged, AddOptions(name=name, message=message))
    return staged.added


def add_stream(store: Store, name: str, schema: Any, generator: Any, message: str | None) -> str:
    from cas.graph.kinds.stream import StreamRecord
    from cas.identity.config import config_json

    record = StreamRecord.of(row_schema=config_json(schema), generator=config_json(generator))
    with store.write() as txn:
        refs.advance(txn, refs.root_ref(name), Use(objects.put(txn, record)), message=message)
    return record.id


def _is_same_source(old: str | None, new: str | None) -> bool:
    from cas.formats.hub import without_revision

    return old is not None and new is not None and without_revision(old) == without_revision(new)


def _have_same_bytes(txn: Transaction, old: str, new: str) -> bool:
    digests = [objects.load(txn, id).bytes_digest() if objects.exists(txn, id) else None for id in (old, new)]
    return digests[0] is not None and digests[0] == digests[1]


def _name(txn: Transaction, item: Item, staged: Staged, options: AddOptions) -> None:
    old, added, file = refs.current(txn, item.ref), staged.added, item.file
    moves = old is not None and old.id != added.id
    if old and file and moves and not item.is_named and not _is_same_source(old.source, item.source):
        again = command("add", file.address or file.path or file.folder or "-", "--name", old.name)
        raise ConflictError(
            f"the ref {old.name} came from {old.source or 'somewhere else'}, not from {file.address or file.label}",
            f"{again} moves it; or choose another --name",
        )
    message, source = options.get("message"), item.source
    if old and source is None and _have_same_bytes(txn, old.id, added.id):  # it is only read in another way
        source = old.source
    version, added.changed = refs.advance(
        txn, item.ref, staged.use(txn), size=added.size, message=message, source=source, same_bytes_stand=True
    )
    added.version = version.number
    staged.note(txn, added.ref, message, again=added.changed)
