"""Which pile each example of a split set is locked to. The table is append-only, and so is this module.

Each split that locks something new appends two runs:

- examples: 16 bytes of the example's id, 16 of its key, 8 of its group's digest (zero for none), its pile;
- marks: 16 bytes of a key or of an input's digest, and a byte with a bit for each pile that it lies in
  as a key, and three higher bits for the piles that it lies in as an input.
"""

from typing import NamedTuple

from cas.errors import ConflictError, DamagedError
from cas.store.catalogue.tables import Table, key_number, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.sorted_files import Run
from cas.store.store import Store

DIGEST_BYTES = 16
GROUP_AT, PILE_AT = 32, 40
EXAMPLE_BYTES = 41
MARK_BYTES = 17
KEY_BITS, INPUT_SHIFT = 0b111, 3

RunPlace = tuple[int, int]
"""A run's segment and its number of entries."""


class StaleAssignmentsError(ConflictError):
    """Another process locked examples into the set since we looked."""


class Assignments(NamedTuple):
    """One split set's assignments, as they stood when they were opened."""

    split_set: str
    generation: int
    examples: list[Run]
    marks: list[Run]

    def of_example(self, id: str) -> tuple[int, str] | None:
        """An example's pile, as an index, and the start of its key."""
        start = bytes.fromhex(id)[:DIGEST_BYTES]
        for entry in (entry for run in self.examples for entry in run.starting_with(start)):
            return entry[PILE_AT], entry[DIGEST_BYTES:GROUP_AT].hex()
        return None

    def input_piles(self, digest: str) -> int:
        """A bit for each pile that an input lies in."""
        piles = 0
        for run in self.marks:
            for entry in run.starting_with(bytes.fromhex(digest)[:DIGEST_BYTES]):
                piles |= entry[DIGEST_BYTES] >> INPUT_SHIFT
        return piles


def split_sets(txn: Transaction) -> list[str]:
    """The sets that have assignments."""
    return list(dict.fromkeys(key[:32].hex() for key in txn.keys(Table.ASSIGNMENTS)))


def run_places(txn: Transaction, split_set: str) -> list[dict[str, RunPlace | None]]:
    entries = txn.load_all(Table.ASSIGNMENTS, bytes.fromhex(split_set))
    if [key_number(key[32:]) for key, _ in entries] != list(range(len(entries))):
        raise DamagedError(f"assignments of the split set {split_set[:12]} are missing")
    return [places for _, places in entries]


def open_assignments(store: Store, txn: Transaction, split_set: str) -> Assignments:
    places = run_places(txn, split_set)
    examples, marks = (
        [Run(store, *place, width) for entry in places if (place := entry[name])]
        for name, width in (("examples", EXAMPLE_BYTES), ("marks", MARK_BYTES))
    )
    return Assignments(split_set, len(places), examples, marks)


def append(txn: Transaction, seen: Assignments, examples: RunPlace | None, marks: RunPlace | None) -> None:
    """Publish runs that `locking.Locker` has checked against `seen`."""
    if len(run_places(txn, seen.split_set)) != seen.generation:
        raise StaleAssignmentsError("another process has just split into the same set", "run the command again")
    if examples or marks:
        key = bytes.fromhex(seen.split_set) + number_key(seen.generation)
        txn.save(Table.ASSIGNMENTS, key, {"examples": examples, "marks": marks})
