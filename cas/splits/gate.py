"""The one place through which rows leave a store. It logs a read of test rows before the first of them goes."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from blake3 import blake3

from cas.datasets.read.dataset import Dataset, load_dataset
from cas.errors import CasError, DamagedError, ReadOnlyError
from cas.graph import events, links, objects, refs
from cas.graph.kinds.base import Record
from cas.graph.kinds.pile import PileRecord
from cas.graph.links import Relation
from cas.identity.formulas import input_digest
from cas.identity.piles import PILES
from cas.splits import access_log, sets
from cas.splits.assignments import Assignments
from cas.store.catalogue.tables import Table
from cas.store.store import Store

if TYPE_CHECKING:
    from cas.splits.exposure import EarlierSplits
    from cas.store.rows.lines import Indexes
    from cas.store.rows.row_cache import RowCache
    from cas.store.rows.row_reader import Numbers
    from cas.store.sorting import Entries


class PurposeRequiredError(CasError):
    """A test pile was asked for without a reason."""


def test_salts(locked: dict[str, Assignments], input: Any) -> list[str]:
    """The salts under which an input is in the test pile."""
    from cas.matching.spelling import keys_of, spelled

    digests = input_digest(input), keys_of([spelled(input)]).hex()
    return [salt for salt, of_set in locked.items() if any(map(of_set.is_test, digests))]


class Released:
    """Rows that may now be read, as often as their reader likes."""

    def __init__(self, store: Store, dataset: Dataset, numbers: "Numbers", whole: bool) -> None:
        from cas.store.rows.row_reader import RowReader

        self.dataset, self._store, self._numbers, self._whole = dataset, store, numbers, whole
        self._reader = RowReader(store, numbers)

    def __len__(self) -> int:
        return len(self._numbers)

    def blocks(self) -> Iterator[bytes]:
        """All of them, as JSON Lines."""
        digest, done = blake3(), 0
        for lines in self._reader.blocks(self._numbers):
            digest.update(lines)
            done += len(lines)
            self._store.reporter.progress("reading", done, self.dataset.contents.size if self._whole else None)
            yield lines
        if self._whole and digest.hexdigest() != self.dataset.rows_digest:
            raise DamagedError(f"the rows of {self.dataset.id[:12]} do not hash to its id")

    def lines_at(self, positions: "Sequence[int] | Indexes") -> bytes:
        return self._reader.window(self._numbers[positions])

    def cache(self) -> "RowCache":
        """For reading them one by one."""
        from cas.store.rows.row_cache import RowCache

        return RowCache(self._reader, self._numbers)

    def only(self, positions: "Indexes") -> "Released":
        part = copy.copy(self)
        part._numbers, part._whole = self._numbers[positions], False
        return part


class Gate:
    """One for each command or API call, which the log calls `action`. It logs each split set at most once.

    It does so once more for each name in `apart`.
    """

    def __init__(self, store: Store, action: str, purpose: str | None = None) -> None:
        self._store, self._action = store, action
        self.apart: set[str] = set()
        self._purpose = purpose.strip() or None if purpose else None
        self._logged: set[str] = set()
        self._splits: dict[str, EarlierSplits] = {}
        self._unlogged: dict[str, Assignments] | None = None

    @property
    def has_purpose(self) -> bool:
        return self._purpose is not None

    def dataset(self, name: str, id: str) -> Released:
        return self.parts(name, [(id, None)])[0]

    def parts(
        self, name: str, wanted: Sequence[tuple[str, "Indexes | None"]], examples: Sequence["Entries"] = ()
    ) -> list[Released]:
        """Some rows, by position, or all rows of each of several datasets or piles, as one read.

        A caller that has the start of each row's example id gives those as `examples`, which spares reading most rows.
        """
        from cas.store.rows.row_reader import load_numbers

        if any(self._store.read_each(lambda _, each: self.is_test_pile(each[0]), wanted)):
            self.insist_for_test_pile(name)
        locked, counts, released, revealed = self._unlogged_sets(name in self.apart), dict[str, int](), [], ""
        self.apart.discard(name)
        for (id, positions), known in zip_longest(wanted, examples):
            dataset = load_dataset(self._store, id)
            numbers = load_numbers(self._store, dataset.contents)
            numbers = numbers if positions is None else numbers[positions]
            for salt, of_set in locked.items():
                if count := self._count_test_rows(id, dataset, numbers, of_set, positions is None, known):
                    counts[salt], revealed = counts.get(salt, 0) + count, id
            released.append(Released(self._store, dataset, numbers, positions is None))
        self._log(name, revealed, counts)
        return released

    def inputs(self, id: str, inputs: Callable[[], list[Any]]) -> None:
        """Call it before showing a single object that gives away some inputs."""
        if self._unlogged is None:
            self._unlogged = self._unlogged_sets()
        if self._unlogged:
            self._log(id, id, Counter(salt for input in inputs() for salt in test_salts(self._unlogged, input)))

    def record(self, id: str, record: Record) -> None:
        """Call it before a record leaves the store."""
        with self._store.read() as txn:
            shown = record.inputs_shown(txn)
        if shown:
            self.inputs(id, lambda: shown)

    def refresh(self) -> None:
        """Have `inputs` see splits that were made since its last call."""
        self._unlogged = None

    def insist_on_purpose(self, why: str) -> None:
        if self._purpose is None:
            raise PurposeRequiredError(
                f"{why} needs a purpose, which goes into the access log", "add --purpose 'final evaluation'"
            )

    def require_purpose(self, name: str, id: str) -> None:
        if self.is_test_pile(id):
            self.insist_for_test_pile(name)

    def is_test_pile(self, id: str) -> bool:
        with self._store.read() as txn:
            # The dataset that a test pile consists of is the same rows under another id.
            holders = links.targets(links.to(txn, id, Relation.BODY))
            if holders and (refs.naming(txn, id) or events.all_of(txn, id) or links.to(txn, id, Relation.OUTPUT)):
                holders = []
            piles = [objects.find_as(txn, each, PileRecord) for each in (id, *holders)]
        return any(pile and pile.pile == "test" for pile in piles)

    def insist_for_test_pile(self, name: str) -> None:
        self.insist_on_purpose(f"{name} is a test pile: reading it")

    def _count_test_rows(
        self,
        id: str,
        dataset: Dataset,
        numbers: "Numbers",
        locked: Assignments,
        whole: bool,
        examples: "Entries | None",
    ) -> int:
        with self._store.read() as txn:
            pile, split = objects.find_as(txn, id, PileRecord), sets.find_split(txn, dataset.id, locked.split_set)
            is_sound = not txn.has(Table.LEAKING_SETS, bytes.fromhex(locked.split_set))
        if pile and pile.split_set == locked.split_set and (is_sound or pile.pile == "test"):
            return len(numbers) if pile.pile == "test" else 0
        if whole and split is not None and is_sound:
            return split.counts["test"]
        from cas.splits.exposure import NO_PILE, EarlierSplits, piles_of, test_rows

        count = 0
        if examples is not None and is_sound:
            piles = piles_of(locked, examples)
            count, numbers = int((piles == PILES.index("test")).sum()), numbers[piles == NO_PILE]
        if not len(numbers):
            return count
        earlier = self._splits.setdefault(locked.split_set, EarlierSplits(self._store, locked.split_set))
        return count + int(test_rows(self._store, dataset, numbers, locked, earlier if is_sound else None).sum())

    def _log(self, name: str, id: str, counts: dict[str, int]) -> None:
        if not counts:
            return
        from cas.datasets.erased import blanker

        purpose = blanker(self._store)(self._purpose)
        try:
            with self._store.write() as txn:
                access_log.record(txn, self._action, name, id, purpose, counts)
        except ReadOnlyError as error:
            raise ReadOnlyError(
                f"{name} holds test rows, and you cannot write the access log in {self._store.path}",
                error.hint,
            ) from None
        self._logged.update(counts)
        self.refresh()

    def _unlogged_sets(self, anew: bool = False) -> dict[str, Assignments]:
        sets.complete_spellings(self._store)
        return {salt: found for salt, found in sets.open_sets(self._store).items() if anew or salt not in self._logged}
