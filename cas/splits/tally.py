"""Counts a split's distinct examples and keys, and their exposure under other salts, as they stream by."""

import numpy as np

from cas.identity.piles import PILES
from cas.splits import assigner
from cas.splits.assignments import INPUT_SHIFT, Assignments
from cas.store import sorting
from cas.store.sorting import Entries

_TRAIN, _DEV, _TEST = range(3)


class Tally:
    def __init__(self, other_sets: dict[str, Assignments], published: list[str]) -> None:
        """`published` are the salts among those under which a test set was declared."""
        self._published = dict.fromkeys(published, 0)
        self._other_sets = other_sets
        self._key_heads = bytearray()
        self.examples = np.zeros(len(PILES), np.int64)
        self._exposed = {salt: {"train": 0, "dev": 0} for salt in other_sets}

    @property
    def exposed(self) -> dict[str, dict[str, int]]:
        return {salt: seen for salt, seen in self._exposed.items() if any(seen.values())}

    @property
    def test_elsewhere(self) -> dict[str, int]:
        return {salt: rows for salt, rows in self._published.items() if rows}

    def can_do_with_keys(self, are_inputs: bool) -> bool:
        return not self._published and (are_inputs or not self._other_sets)

    def observe_spellings(self, of_train_and_dev: Entries) -> None:
        for salt in self._published:
            piles = assigner.input_piles(assigner.marks_of(self._other_sets[salt].marks, of_train_and_dev))
            self._published[salt] += int(np.count_nonzero(piles >> _TEST))

    def observe(self, proposals: Entries) -> None:
        piles = assigner.piles_of(proposals)
        self.examples += np.bincount(piles, minlength=len(PILES))
        self._key_heads += sorting.heads(assigner.keys_of(proposals)).data
        if not self._other_sets:
            return
        inputs = assigner.inputs_of(proposals)[piles == _TEST]
        for salt, other in self._other_sets.items():
            marks = assigner.marks_of(other.marks, inputs) >> INPUT_SHIFT
            in_train = marks >> _TRAIN & 1
            self._exposed[salt]["train"] += int(np.count_nonzero(in_train))
            self._exposed[salt]["dev"] += int(np.count_nonzero(marks >> _DEV & 1 > in_train))

    def keys(self) -> tuple[int, int]:
        """How many there are, and how many examples the largest has."""
        heads = np.frombuffer(self._key_heads, np.uint64)
        heads.sort()
        if (is_first := sorting.firsts(heads)).all():
            return len(heads), min(len(heads), 1)
        sizes = np.diff(np.flatnonzero(is_first), append=len(heads))
        return len(sizes), int(sizes.max())
