"""Which pile each example of a split set is locked to. An assignment is never changed or dropped.

Each split that locks something new is a generation, and appends a layer of two sorted files. Layers are merged as they
pile up.
- examples: 16 bytes of the example's id, 16 of its key, 8 of its group's digest (zero for none), its pile;
- marks: 16 bytes of a key or of an input's digest, and a byte with a bit for each pile that it lies in
  as a key, and three higher bits for the piles that it lies in as an input. The next bit says that the 16 bytes are the
  key of all the spellings of an input (`cas.matching.spelling`). The low bits are then the piles in which that is
  a part of a larger input.
"""

from functools import partial
from typing import NamedTuple

from cas.errors import ConflictError, DamagedError
from cas.store.catalogue.tables import Table, key_number, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.sorted_files import SortedFile
from cas.store.store import Store

DIGEST_BYTES = 16
GROUP_AT, PILE_AT = 32, 40
EXAMPLE_BYTES = 41
MARK_BYTES = 17
KEY_BITS, INPUT_SHIFT, SPELLING_BIT = 0b111, 3, 0b1000000

TEST_BIT = 0b100

# A set of format 1 may have hundreds of layers, and a map takes a descriptor.
_MOST_MAPPED_LAYERS = 16

FilePlace = tuple[int, int]
"""A sorted file's segment and its number of entries."""


class Layer(NamedTuple):
    """What the generations from `first` to `last` locked."""

    first: int
    last: int
    examples: FilePlace | None
    marks: FilePlace | None

    @property
    def count(self) -> int:  # type: ignore[override]
        """Of examples."""
        return self.examples[1] if self.examples else 0

    @property
    def segments(self) -> list[int]:
        return [place[0] for place in (self.examples, self.marks) if place]


class StaleAssignmentsError(ConflictError):
    """Another process locked examples into the set since we looked."""


class Assignments(NamedTuple):
    """One split set's assignments, as they stood when they were opened."""

    split_set: str
    generation: int
    examples: list[SortedFile]
    marks: list[SortedFile]

    def of_example(self, id: str) -> tuple[int, str] | None:
        """An example's pile, as an index, and the start of its key."""
        start = bytes.fromhex(id)[:DIGEST_BYTES]
        for entry in (entry for file in self.examples for entry in file.starting_with(start)):
            return entry[PILE_AT], entry[DIGEST_BYTES:GROUP_AT].hex()
        return None

    def is_test(self, digest: str) -> bool:
        """Whether an input or a spelling lies in the test pile."""
        start = bytes.fromhex(digest)[:DIGEST_BYTES]
        marks = (entry[DIGEST_BYTES] for file in self.marks for entry in file.starting_with(start))
        return any((mark >> INPUT_SHIFT | mark * (mark >= SPELLING_BIT)) & TEST_BIT for mark in marks)


def split_sets(txn: Transaction) -> list[str]:
    """The sets that have assignments."""
    return list(dict.fromkeys(key[:32].hex() for key in txn.keys(Table.ASSIGNMENTS)))


def layers_of(txn: Transaction, split_set: str) -> list[Layer]:
    """Oldest first."""
    layers: list[Layer] = []
    for key, entry in txn.load_all(Table.ASSIGNMENTS, bytes.fromhex(split_set)):
        layer = Layer(entry.get("first", last := key_number(key[32:])), last, entry["examples"], entry["marks"])
        if layer.first != _generation(layers):
            raise DamagedError(f"assignments of the split set {split_set[:12]} are missing")
        layers.append(layer)
    return layers


def _generation(layers: list[Layer]) -> int:
    return layers[-1].last + 1 if layers else 0


def open_assignments(store: Store, txn: Transaction, split_set: str, layers: list[Layer] | None = None) -> Assignments:
    """All of them, or those of some layers."""
    layers = layers_of(txn, split_set) if layers is None else layers
    open_file = partial(SortedFile, store, txn, may_map=len(layers) <= _MOST_MAPPED_LAYERS)
    examples = [open_file(*layer.examples, EXAMPLE_BYTES) for layer in layers if layer.examples]
    marks = [open_file(*layer.marks, MARK_BYTES) for layer in layers if layer.marks]
    return Assignments(split_set, _generation(layers), examples, marks)


def append(txn: Transaction, seen: Assignments, examples: FilePlace | None, marks: FilePlace | None) -> None:
    """Publish files that `assigner.Assigner` has checked against `seen`."""
    if _generation(layers_of(txn, seen.split_set)) != seen.generation:
        raise StaleAssignmentsError("another process has just split into the same set", "run the command again")
    if examples or marks:
        _save(txn, seen.split_set, Layer(seen.generation, seen.generation, examples, marks))


def replace_layers(txn: Transaction, split_set: str, old: list[Layer], merged: Layer) -> None:
    if any(layer not in layers_of(txn, split_set) for layer in (old[0], old[-1])):
        raise ConflictError("another process has just merged the assignments")
    if merged.count != sum(layer.count for layer in old):
        raise DamagedError(f"an example of the split set {split_set[:12]} has two assignments")
    for layer in old:
        txn.supersede(Table.ASSIGNMENTS, bytes.fromhex(split_set) + number_key(layer.last))
        for segment in layer.segments:
            txn.delete(Table.INLINE_SORTED, number_key(segment))
    _save(txn, split_set, merged)


def _save(txn: Transaction, split_set: str, layer: Layer) -> None:
    entry = {"first": layer.first, "examples": layer.examples, "marks": layer.marks}
    txn.save(Table.ASSIGNMENTS, bytes.fromhex(split_set) + number_key(layer.last), entry)
