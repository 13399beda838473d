"""Rows of measurements, as pandas and numpy save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cas.errors import ConflictError

FIELDS = {"input": list("abcd"), "reference": "target"}
SAVED = {
    "32.parquet": lambda frame, to: frame.astype("float32").to_parquet(to),
    "32.csv": lambda frame, to: frame.astype("float32").to_csv(to, index=False),
    "64.jsonl": lambda frame, to: frame.to_json(to, orient="records", lines=True),
    "32.jsonl": lambda frame, to: frame.astype("float32").to_json(to, orient="records", lines=True),
}


@pytest.fixture(params=[None, 2])
def frame(store, request):
    values = np.random.default_rng(0).normal(size=(300, 4)) * 3
    frame = pd.DataFrame(values.round(request.param) if request.param else values, columns=list("abcd"))
    (frame := frame.assign(target=1)).head(50).to_csv("t.csv", index=False)
    store.add("t.csv", **FIELDS)
    return frame


@pytest.mark.parametrize("file", SAVED)
def test_a_copy_with_fewer_digits_is_found_dropped_and_kept_out_of_train(store, frame, file):
    SAVED[file](frame, file)
    store.add(file, name="d", **FIELDS)
    audit = store.audit("d", against="t")
    assert audit.seen >= 48 and audit.seen + audit.near == 50
    assert store.filter("d", name="clean", without="t").rows == 250
    store.split("t", as_pile="test")
    with pytest.raises(ConflictError, match="pile"):
        store.split("d", as_pile="train")


def test_a_vector_is_its_32_bit_form(store):
    vectors = np.random.default_rng(0).normal(size=(20, 8))
    for name, each in (("t", vectors), ("d", vectors.astype("float32"))):
        store.add([{"input": row} for row in each.tolist()], name=name)
    store.split("t", as_pile="test")
    with pytest.raises(ConflictError, match="two piles"):
        store.split("d", as_pile="train")


def test_times_that_differ_by_a_little_are_other_inputs(store):
    store.add([{"input": 1_700_000_000.5}], name="t")
    store.add([{"input": 1_700_000_001.5}], name="d")
    assert store.audit("d", against="t").verdict == "NOT FOUND"


@pytest.mark.parametrize(("file", "separator"), [("x.txt", ","), ("x.csv", ","), ("x.txt", " ")])
def test_a_table_without_a_header_is_searched(store, file, separator):
    frame = pd.DataFrame(np.random.default_rng(0).uniform(0, 9, (100, 4)).round(1), columns=list("abcd"))
    frame.head(20).assign(target=1).to_csv("t.csv", index=False)
    store.add("t.csv", **FIELDS)
    Path("f").mkdir()
    frame.to_csv(f"f/{file}", index=False, header=False, sep=separator)
    store.add("f")
    assert store.audit("f", against="t").seen >= 19


def test_grep_reads_what_windows_saves(store, cli):
    Path("f").mkdir()
    Path("f/a.txt").write_text("one\r\nthe marker\r\n", encoding="utf-16")
    store.add("f")
    assert "the marker" in cli("grep marker f").out
