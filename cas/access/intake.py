"""Storing the bytes of some sources in one write."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cas.access.finding_rows import to_remember
from cas.access.likely_bases import likely_bases
from cas.access.planning import AddOptions, Item, asked_fields, row_sources, source_of
from cas.datasets.ingest.dataset_writer import DatasetWriter, mend_index
from cas.datasets.ingest.staged import LateFieldsError, Skipped, StagedDataset
from cas.datasets.mapping.fields import Mapping
from cas.datasets.read.dataset import mapping_of
from cas.errors import BadInputError, DamagedError
from cas.files.bases import Likely
from cas.files.blobs import StagedFile
from cas.files.staging import FileWriter
from cas.formats import detect
from cas.formats.input import Input
from cas.graph import events, links, refs
from cas.graph.events import SourceFile, Stamp, WasAdded
from cas.graph.kinds.dataset import DatasetRecord
from cas.graph.links import Link, Relation
from cas.graph.names import Pinned
from cas.graph.origins import Use, builds_of
from cas.graph.sightings import makers_of, origins_of_added
from cas.graph.target import Target
from cas.identity.formulas import blob_id_of
from cas.identity.text import UNICODE_VERSION
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.locks.leases import Lease
from cas.store.store import Store
from cas.store.writer import Writer
from cas.version import __version__

if TYPE_CHECKING:
    from cas.access.attaching import Attacher
    from cas.datasets.ingest.slots import Fillings


@dataclass
class Added:
    """What `add` did. The fields from `rows` on describe datasets."""

    id: str
    kind: str
    ref: str
    size: int
    changed: bool = True
    """False if the ref named this object already."""
    model: str | None = None
    """The fingerprint of a checkpoint's weights."""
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
    fields: list[str] = field(default_factory=list)
    """Those of the first rows."""
    suggestion: list[str] = field(default_factory=list)
    """The likeliest flags, if the whole row is the input."""
    skipped: list[Skipped] = field(default_factory=list)
    traces: int | None = None
    """For a run: those in this file, which is stored as `dataset`."""
    dataset: str | None = None
    unmatched: list[Skipped] = field(default_factory=list)
    tasks: list[str] | None = None
    """For an evaluator's log: those that it names."""
    version: int | None = None
    """The number of the ref's version."""
    files: int | None = None
    """The distinct ones that its rows name."""
    base: str | None = None
    """A NAME of the model from which most of its weights are stored as differences."""

    def as_name(self) -> str:
        return Pinned.to(refs.ROOTS + self.ref, self.id, self.version)


class Staged(NamedTuple):
    added: Added
    files: list[SourceFile]
    file_digests: Sequence[str] = ()
    fillings: Sequence["Fillings"] = ()
    reading: dict[str, Any] | None = None
    types: str | None = None
    file: StagedFile | None = None
    """Of a tracked path: its bytes, as a blob or a tree. They are stored unless they are just the rows."""
    attacher: "Attacher | None" = None

    def use(self, txn: Transaction) -> Use:
        """The history that its bytes have now."""
        paths = [file.path for file in self.files if file.path]
        origins = origins_of_added(txn, self.added.id, paths, self.file_digests)
        if self.attacher and txn.keys(Table.OUTPUT_FILES, limit=1):
            origins += tuple(o for o in makers_of(txn, self.attacher.paths) if o.build not in builds_of(origins))
        return Use(self.added.id, origins)

    def note(self, txn: Transaction, ref: str | None, message: str | None, *, again: bool = False) -> None:
        """Unless `again`, an add that is just like an earlier one is not noted."""
        id, unicode = self.added.dataset or self.added.id, None if self.added.rows is None else UNICODE_VERSION
        event = WasAdded(ref, message, self.files, __version__, Stamp.now(), unicode, self.reading, self.types)
        (events.add if again else events.add_once)(txn, id, event)


def add_held(
    store: Store,
    lease: Lease,
    file: Input,
    options: AddOptions,
    output: str | None = None,
    likely: Likely | None = None,
) -> Target:
    """Store a step's input, or its `output`, under no ref. Of row formats, only JSON Lines become a dataset."""
    file.label = output or file.label
    is_rows = not file.folder and Path(file.path or file.label).suffix.lower() in detect.JSONL_SUFFIXES
    options = options if is_rows or options.get("blob") else AddOptions()
    try:
        item = Item(file, row_sources([file], options) if is_rows else [], [source_of(store, file)], "", likely=likely)
        with staging(store, [item], options) as (txn, [staged]):
            target = Target(staged.added.id, staged.added.kind)
            if output is None:
                target = target._replace(origins=staged.use(txn).origins)
                staged.note(txn, None, None)
            lease.hold(txn, target.needs)
    except BadInputError as error:
        if options:  # it was a blob already, or the user named fields
            raise
        store.reporter.notice(f"stored as bytes alone: {error.message}")
        return add_held(store, lease, file, AddOptions(blob=True), output)
    return target


@contextmanager
def staging(store: Store, items: list[Item], options: AddOptions) -> Iterator[tuple[Transaction, list[Staged]]]:
    """Store the items' bytes, and open the transaction that publishes them."""
    can_read_again = all(item.repeatable for item in items)
    while True:
        with Writer(store) as writer:
            chunks, staged = ChunkWriter(writer), []
            try:
                with DatasetWriter(writer, chunks) as datasets:
                    for item in items:
                        staged.append(_stage(writer, chunks, datasets, item, options))
            except LateFieldsError as error:
                if not can_read_again:
                    raise
                item.late = error.late
                continue
            except DamagedError:
                if mend_index(store) and can_read_again:
                    continue
                raise
            with writer.publish() as txn:
                yield txn, staged
        break
    if datasets.wrote_rows:
        from cas.store.rows.index_merge import tidy_index

        tidy_index(store)


def _stage(writer: Writer, chunks: ChunkWriter, datasets: DatasetWriter, item: Item, options: AddOptions) -> Staged:
    asked, name = asked_fields(options)._replace(traces=item.traces, scored=item.scored), refs.short_name(item.ref)
    if item.file is not None and not item.rows:
        likely = item.likely or likely_bases(writer.store, options.get("base"), item.ref)
        stored = _stage_bytes(
            file_writer := FileWriter(writer, chunks, not options.get("blob"), likely), writer.store, item
        )
        added = Added(stored.id, stored.kind, name, stored.size, model=stored.model, base=file_writer.base())
        return Staged(added, [SourceFile(item.source)], file=stored)

    last = _last_mapping(writer.store, item.ref) or item.fallback
    if item.reading.format == "lines" and not (asked.input or (last and last.input != (("text",),))):
        asked = asked._replace(input=["text"])
    if item.reading.label_folders and not (last and last.files):
        from cas.formats.labelled import FILE_FIELD, LABEL_FIELD

        asked = asked._replace(
            files=[FILE_FIELD], reference=LABEL_FIELD if asked.reference is None else asked.reference
        )
    is_users = bool(item.ref) and not item.traces
    asked, attacher = asked._replace(finds_files=is_users or item.file is None), None

    def attach(*given: Any) -> Any:
        from cas.access.attaching import Attacher

        nonlocal attacher
        asks = is_users and last is None and not asked.files and not given[0].mapping.files
        attacher = Attacher(writer, FileWriter(writer, chunks, find_tensors=False), item.rows, item.root, asks)
        return attacher(*given)

    id, staged = datasets.add(item.rows, asked, last, options.get("skip_invalid", False), item.late, attach)
    added = Added(
        id,
        DatasetRecord.object_kind,
        name,
        staged.contents.size,
        rows=staged.contents.rows,
        examples=staged.contents.examples,
        new=staged.new_examples,
        new_rows=staged.new_rows,
        normalized=staged.normalized,
        mapping=staged.choice.mapping.to_json(),
        mapping_origin=staged.choice.origin,
        fields=staged.fields,
        suggestion=staged.suggestion,
        skipped=staged.skipped,
        traces=staged.contents.traces,
        unmatched=staged.unmatched,
        files=len(staged.named.blobs) if staged.named and staged.choice.mapping.files else None,
    )
    files = [
        SourceFile(path, f.unit, f.rows, tuple(f.gaps)) for path, f in zip(item.sources, staged.files, strict=True)
    ]
    reading, types = to_remember(item.file, item.reading) if item.file else None, None
    if any(schemas := [rows.schema and rows.schema() for rows in item.rows]):
        from cas.formats.column_types import as_text

        types = as_text(schemas, but_for=[str(path[0]) for path in staged.choice.mapping.files])
    saved = _stage_original(writer, chunks, item, id, staged) if item.tracked else None
    return Staged(added, files, staged.file_digests, staged.fillings, reading, types, saved, attacher)


def _stage_bytes(files: FileWriter, store: Store, item: Item) -> StagedFile:
    assert item.file
    if not (item.file.folder and item.ref):
        return files.path(item.file)
    with store.read() as txn:
        earlier = refs.current(txn, item.ref)
    return files.folder(item.file, earlier and earlier.id, bool(item.tracked))


def _stage_original(writer: Writer, chunks: ChunkWriter, item: Item, dataset: str, rows: StagedDataset) -> StagedFile:
    assert item.tracked
    if item.tracked.path and rows.file_digests == [rows.rows_digest]:
        return StagedFile(blob_id_of(rows.rows_digest), "blob", rows.contents.size)
    saved = FileWriter(writer, chunks, find_tensors=False).path(item.tracked)

    def link(txn: Transaction) -> None:
        links.add(txn, dataset, [Link(Relation.SAVED_AS, "", saved.id)])
        links.add(txn, saved.id, [Link(Relation.ROWS, "tracked", dataset)])  # so that reading it is logged

    writer.on_publish(link)
    return saved


def _last_mapping(store: Store, ref: str) -> Mapping | None:
    with store.read() as txn:
        version = refs.current(txn, ref)
        if version is None or version.kind != DatasetRecord.object_kind:
            return None
        if txn.salvage(Table.OBJECTS, bytes.fromhex(version.id)) is None:
            return None  # this add may be what mends it
        return mapping_of(txn, version.id)
