"""The low-level commands, which mirror git's."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cas.access.names import is_full_id, keepable, resolve
from cas.datasets.read.lookup import ExampleFinder
from cas.errors import AmbiguousNameError, BadInputError, ConflictError, DamagedError, NotFoundError
from cas.graph import objects, refs
from cas.graph.target import Target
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


class Counts(NamedTuple):
    objects: int
    rows: int
    chunks: int
    refs: int
    segments: int
    size: int
    """Bytes on disk."""


def cat_file(store: Store, name: str, salt: str | None, purpose: str | None) -> ObjectData:
    return _object(store, Gate(store, "cat-file", purpose), resolve(store, name, salt))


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


def _example(gate: Gate, id: str, canonical: bytes) -> ObjectData:
    def pieces() -> list[bytes]:
        gate.example(id, canonical)
        return [canonical]

    return ObjectData(id, "example", len(canonical), pieces)


def _traced(store: Store, gate: Gate, target: Target) -> ObjectData | None:
    """A trace, or a label on one, is as much test data as its example."""
    from cas.evaluation.lookup import find_trace
    from cas.evaluation.runs import trace_record
    from cas.identity.canonical import canonical_json

    with store.read() as txn:
        label = objects.get(txn, target.id) if target.kind == "label" else None
    if (found := find_trace(store, label.value[1] if label else target.id)) is None:
        return None
    canonical = label.canonical if label else canonical_json(trace_record(found[1]))

    def pieces() -> list[bytes]:
        gate.example(target.id, canonical_json([None, found[1]["input"]]))
        return [canonical]

    return ObjectData(target.id, target.kind, len(canonical), pieces)


def _object(store: Store, gate: Gate, target: Target) -> ObjectData:
    if target.kind == "example" and (found := ExampleFinder(store).find_all([target.id])[0]):
        return _example(gate, found.id, found.example.canonical)
    if target.kind in ("trace", "label") and (traced := _traced(store, gate, target)):
        return traced
    with store.read() as txn:
        canonical = objects.get(txn, target.id).canonical
        size = objects.contents(txn, target.id)["size"] if target.kind == "blob" else len(canonical)

    def pieces() -> Iterable[bytes]:
        if target.kind == "blob":
            from cas.files.blobs import read_blob

            return read_blob(store, target.id)
        if target.kind == "example":
            gate.example(target.id, canonical)
        return [canonical]

    return ObjectData(target.id, target.kind, size, pieces)


def hash_object(store: Store | None, file: "Input", kind: str) -> str:
    """With a store, also write the object."""
    from cas.files import blobs, fingerprint, trees
    from cas.files.folders import list_files
    from cas.files.staging import FileWriter
    from cas.formats.checkpoints import is_checkpoint, is_index
    from cas.records.kinds import parse_record
    from cas.store.chunks.chunk_writer import ChunkWriter
    from cas.store.writer import Writer

    is_pickle = file.label.endswith((".pt", ".pth", ".bin", ".ckpt"))
    is_weights = kind == "model" and (file.folder or is_pickle or is_checkpoint(file.label) or is_index(file.label))
    if is_weights or kind == "blob" or (kind == "tree" and file.folder):
        model = fingerprint.model_record(fingerprint.file_tensor_ids(file)).id if is_weights else None
        if store is None:
            return model or (trees.tree_id(list_files(file.folder)) if file.folder else blobs.blob_id(file))
        with Writer(store) as writer:
            id = FileWriter(writer, ChunkWriter(writer), find_tensors=bool(model)).path(file).id
            with writer.publish() as txn:
                objects.add_event(txn, id, {"type": "write"})
        return model or id

    with file.open() as stream:
        text = stream.read(MAX_RECORD_BYTES + 1)
    if len(text) > MAX_RECORD_BYTES:
        raise BadInputError(f"{file.label} is longer than a record's limit of {MAX_RECORD_BYTES >> 20} MiB")
    record = parse_record(kind, text)
    if store is not None:
        keeps = [keepable(store, resolve(store, id)) for _, id in record.links()]
        with store.write() as txn:
            for keep in keeps:
                keep(txn)
            if kind in ("dataset", "tensor", "pile", "derivation") and not objects.exists(txn, record.id):
                raise ConflictError(f"a {kind} is more than its record", "make it with cas add, split or derive")
            objects.add_event(txn, objects.put(txn, record), {"type": "write"})
            if kind == "tree" and not objects.salvage_contents(txn, record.id):
                sizes = [objects.contents(txn, blob)["size"] for _, blob in record.links()]
                objects.set_contents(txn, record.id, {"size": sum(sizes), "chunks": [], "files": len(sizes)})
    return record.id


def update_ref(store: Store, name: str, new: str | None, old: str | None, message: str | None) -> None:
    target = None if new is None else resolve(store, new)
    # git spells "must not exist" as an empty string or as zeros.
    expected = None if old is None or not old.strip("0") else old if is_full_id(old) else resolve(store, old).id
    keep = target and keepable(store, target)
    with store.write() as txn:
        existing = refs.lookup(txn, name)
        ref = existing.ref if existing else refs.root_ref(name)
        if old is not None:
            refs.expect(txn, ref, expected)
        if target and keep:
            keep(txn)
            refs.advance(txn, ref, target.id, target.kind, message=message)
        elif existing is None:
            raise NotFoundError(f"there is no ref {name!r}", "cas ls")
        else:
            refs.remove(txn, ref)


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
