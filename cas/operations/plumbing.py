"""The low-level commands, which mirror git's."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from cas.access.resolving import EXAMPLE, TRACE, keepable, resolve, write_record
from cas.datasets.read.lookup import ExampleFinder
from cas.errors import AmbiguousNameError, BadInputError, ConflictError, DamagedError, NotFoundError, UsageError
from cas.graph import events, objects
from cas.graph.events import Stamp, WasWritten
from cas.graph.kinds import parse_record
from cas.graph.kinds.blob import BlobRecord
from cas.graph.names import is_full_id
from cas.graph.objects import Stored
from cas.graph.target import Target
from cas.identity.canonical import valid_json
from cas.splits.gate import Gate
from cas.store.catalogue.tables import Table
from cas.store.disk import file_sizes
from cas.store.rows import packs
from cas.store.store import Store

if TYPE_CHECKING:
    from cas.formats.input import Input

_MANY_IDS = 1000
MAX_RECORD_BYTES = 256 << 20


class ObjectData(NamedTuple):
    id: str
    kind: str
    size: int
    pieces: Callable[[], Iterable[bytes]]
    """The content, a piece at a time. For a test example, calling it is logged."""

    def read(self) -> bytes:
        return b"".join(self.pieces())

    def as_name(self) -> str:
        return self.id


class Counts(NamedTuple):
    objects: int
    rows: int
    chunks: int
    refs: int
    segments: int
    size: int
    """Bytes on disk."""


def cat_file(store: Store, name: str, salt: str | None, purpose: str | None, action: str = "cat-file") -> ObjectData:
    return _object(store, Gate(store, action, purpose), resolve(store, name, salt))


def cat_files(
    store: Store, batches: Iterable[Sequence[str]], salt: str | None, purpose: str | None
) -> Iterator[list[ObjectData | str]]:
    gate = Gate(store, "cat-file", purpose)

    def by_name(name: str) -> ObjectData | str:
        try:
            return _object(store, gate, resolve(store, name, salt))
        except NotFoundError:
            return "missing"
        except AmbiguousNameError:
            return "ambiguous"
        except UsageError:  # as in git, a line that is no name ends nothing
            return "missing"

    for names in batches:
        ids = list(dict.fromkeys(filter(is_full_id, names)))
        gate.refresh()
        examples = _canonical_examples(store, ids)
        yield [_example(gate, name, examples[name]) if name in examples else by_name(name) for name in names]


def _canonical_examples(store: Store, ids: list[str]) -> dict[str, bytes]:
    examples = {}
    if len(ids) >= _MANY_IDS:
        from cas.datasets.read.bulk_lookup import canonical_examples

        with contextlib.suppress(DamagedError):
            examples = canonical_examples(store, ids)
    rest = ExampleFinder(store).find_all([id for id in ids if id not in examples])
    return examples | {found.id: found.example.canonical for found in rest if found}


def _shown(gate: Gate, id: str, kind: str, canonical: bytes, inputs: Callable[[], list[Any]]) -> ObjectData:
    def pieces() -> list[bytes]:
        gate.inputs(id, inputs)
        return [canonical]

    return ObjectData(id, kind, len(canonical), pieces)


def _example(gate: Gate, id: str, canonical: bytes) -> ObjectData:
    return _shown(gate, id, EXAMPLE, canonical, lambda: [Stored(EXAMPLE, canonical).record.input])  # type: ignore[attr-defined]


def _from_rows(store: Store, gate: Gate, target: Target) -> ObjectData:
    """An example or a trace that has no record."""
    if found := ExampleFinder(store).find_all([target.id])[0]:
        return _example(gate, found.id, found.example.canonical)
    from cas.evaluation.lookup import find_trace, trace_record

    if (traced := find_trace(store, target.id)) is None:
        raise NotFoundError(f"the store has no object {target.id}")
    _, trace = traced
    return _shown(gate, target.id, TRACE, valid_json(trace_record(trace).hashed()), lambda: [trace["input"]])


def _object(store: Store, gate: Gate, target: Target) -> ObjectData:
    with store.read() as txn:
        if target.kind == BlobRecord.object_kind:
            size = objects.contents(txn, target.id).size
            return ObjectData(target.id, target.kind, size, partial(_blob, store, gate, target.id))
        unstored = target.unstored and Stored(target.kind, valid_json(target.unstored.hashed()))
        stored = unstored or objects.find(txn, target.id)
    if stored is None:
        return _from_rows(store, gate, target)

    def inputs() -> list[Any]:
        with store.read() as txn:
            return stored.record.inputs_shown(txn)

    return _shown(gate, target.id, target.kind, stored.canonical, inputs)


def _blob(store: Store, gate: Gate, id: str) -> Iterable[bytes]:
    from cas.access.writing import log_tables
    from cas.files.blobs import read_blob

    log_tables(store, gate, id, id)
    return read_blob(store, id)


def hash_object(store: Store | None, file: "Input", kind: str, notice: Callable[[str], None]) -> str:
    """With a store, also write the object."""
    from cas.files import blobs, fingerprint, trees
    from cas.files.staging import FileWriter
    from cas.formats.checkpoints import is_index, may_hold_tensors
    from cas.store.chunks.chunk_writer import ChunkWriter
    from cas.store.writer import Writer

    is_weights = kind == "model" and (file.folder or may_hold_tensors(file.label) or is_index(file.label))
    if is_weights or kind == "blob" or (kind == "tree" and file.folder):
        model = fingerprint.model_record(fingerprint.file_tensor_ids(file, notice)).id if is_weights else None
        if store is None:
            return model or (trees.tree_id(file) if file.folder else blobs.blob_id(file))
        with Writer(store) as writer:
            id = FileWriter(writer, ChunkWriter(writer), find_tensors=bool(model)).path(file).id
            with writer.publish() as txn:
                events.add(txn, id, WasWritten(Stamp.now()))
        return model or id

    with file.open() as stream:
        text = stream.read(MAX_RECORD_BYTES + 1)
    if len(text) > MAX_RECORD_BYTES:
        raise BadInputError(f"{file.label} is longer than a record's limit of {MAX_RECORD_BYTES >> 20} MiB")
    record = parse_record(kind, text)
    if store is not None:
        keeps = [keepable(store, resolve(store, link.target)) for link in record.links()]
        with store.write() as txn:
            if record.made_by and not objects.exists(txn, record.id):
                raise ConflictError(f"a {kind} is more than its record", f"make it with cas {record.made_by}")
            for keep in keeps:
                keep(txn)
            events.add(txn, write_record(txn, record), WasWritten(Stamp.now()))
    return record.id


def count_objects(store: Store) -> Counts:
    with store.read() as txn:
        tables = [len(txn.keys(table)) for table in (Table.OBJECTS, Table.CHUNKS, Table.REFS)]
        every_pack = [packs.Pack.from_entry(*entry) for entry in txn.items(Table.PACKS)]
    rows = sum(pack.rows - int.from_bytes(pack.collected, "little").bit_count() for pack in every_pack)
    segments = file_sizes(store.path / "segments")
    return Counts(
        tables[0],
        rows,
        tables[1],
        tables[2],
        len(segments),
        sum(segments.values()) + sum(file_sizes(store.path).values()),
    )
