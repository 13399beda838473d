import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cas.datasets.read.row_changes import partners_of
from tests.support import questions, write_rows


def test_each_sort_of_change(cli):
    old = [{**row, "note": 1} for row in questions(10)]
    new = [{**old[0], "answer": "other"}, {**old[1], "note": 2}, dict(reversed(old[2].items())), *old[5:], old[5]]
    cli("add", write_rows("d.jsonl", old))
    cli("add", write_rows("d.jsonl", [*new, *questions(1, start=50)]))
    assert cli("diff d@{1} d").out.splitlines() == [
        "added: 2",
        "removed: 2",
        "changed reference: 1",
        "changed metadata: 1",
        "unchanged: 6",
    ]
    changes = cli("diff d@{1} d --rows --json").json["changes"]
    assert [(c["change"], c.get("old_line"), c.get("new_line")) for c in changes] == [
        ("removed", 4, None),
        ("removed", 5, None),
        ("added", None, 9),
        ("added", None, 10),
        ("changed_reference", 1, 1),
        ("changed_metadata", 2, 2),
    ]
    assert (changes[4]["old"], changes[4]["new"]) == (old[0], new[0])
    assert '+{"question": "What comes after 0, in order?", "answer": "other"' in cli("diff d@{1} d --rows").out
    cli("diff d@{1} d --exit-code", status=1)
    cli("diff d d --exit-code")


def test_a_shuffle_changes_no_row(store, small_blocks):
    rows = questions(500) * 2
    store.add(write_rows("d.jsonl", rows))
    random.Random(1).shuffle(rows)
    store.add(write_rows("d.jsonl", rows))
    difference = store.diff("d@{1}", "d")
    assert (difference.counts["unchanged"], sum(difference.counts.values()), difference.reordered) == (1000, 1000, True)


def test_datasets_with_other_field_names(store):
    store.add(write_rows("a.jsonl", questions(5)))
    store.add(write_rows("b.jsonl", [{"input": row["question"], "target": row["answer"]} for row in questions(6)]))
    assert {kind: count for kind, count in store.diff("a", "b").counts.items() if count} == {"added": 1, "unchanged": 5}


@given(st.lists(st.integers(0, 4)), st.lists(st.integers(0, 4)))
def test_copies_pair_up_in_order_across_slices(old, new):
    waiting = {value: [at for at, each in enumerate(new) if each == value] for value in old}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cas.store.sorting.SLICE_ENTRIES", 3)
        found = partners_of(np.array(old, int), np.array(new, int))
    assert found.tolist() == [waiting[value].pop(0) if waiting[value] else -1 for value in old]
