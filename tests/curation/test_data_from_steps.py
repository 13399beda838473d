import gzip
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from cas.errors import UsageError
from tests.support import problems, questions, write, write_rows


@pytest.fixture
def table(store):
    write({"raw.csv": "question,answer\n" + "".join(f"what is {n} and one,{n + 1}\n" for n in range(60))})
    store.derive(
        ["sed", "s,one,two,;w t.csv", "{raw}"], kind="table", outputs=["t.csv"], inputs={"raw": Path("raw.csv")}
    )
    return "table"


@pytest.mark.parametrize(("part", "is_tested"), [("", True), (":test", True), (":train", False)])
def test_test_rows_of_a_steps_table_are_named(store, table, part, is_tested):
    store.split(table)
    store.derive(["touch", "m"], kind="model", outputs=["m"], inputs={"data": table + part}, purpose="p")
    assert bool(store.describe("model")["test_piles_upstream"]) == is_tested
    assert bool(store.model_card("model").with_test_rows) == is_tested


def test_a_steps_table_is_compressed_as_its_new_name_says(store, table):
    store.export(table, "t.csv.gz")
    assert gzip.decompress(Path("t.csv.gz").read_bytes()).count(b"\n") == 61


def test_dropped_rows_cannot_replace_their_source(store):
    store.add(questions(20), name="d")
    with pytest.raises(UsageError, match="which the filter reads"):
        store.filter("d", name="kept", sample=5, dropped="d")


def test_a_pattern_of_benchmarks_passes_over_a_model(store):
    save_file({"w": np.ones(2)}, "m.safetensors")
    store.add("m.safetensors", name="bench/model")
    store.add(questions(5), name="bench/a")
    store.add(questions(20), name="d")
    assert store.filter("d", name="clean", without="bench/*").rows == 15


def test_every_copy_in_one_block_is_dropped(store):
    tests = [*problems(3), {"question": "Name the capital of Peru", "answer": "Lima"}]
    rows = [{"question": f"{n} said: {each['question']}", "answer": "x"} for each in tests for n in range(30)]
    store.add(tests, name="bench")
    store.add([*rows, *rows, *questions(7)], name="d")
    assert store.filter("d", name="clean", without="bench").rows == 7


def test_grep_finds_numbers_as_they_were_written(store, cli):
    write({"d.jsonl": '{"text": "a", "rate": 1e-5}\n{"text": "b", "rate": 0.50, "x": NaN}\n'})
    store.add("d.jsonl", input="text")
    assert '"a"' in cli("grep 1e-5 d").out and '"b"' in cli("grep 0.50 d").out


def test_a_shards_seed_may_be_any_integer(store):
    store.add(write_rows("d.jsonl", questions(20)))
    rows = store.dataset("d")
    assert list(rows.shard(np.int8(1), 4, np.uint32(3))) == list(rows.shard(1, 4, 3))


def test_gc_does_not_list_what_it_has_taken_as_kept(store, cli):
    store.add(questions(20), name="d")
    cli("rm d")
    assert "grace period" in cli("gc").out
    cli("gc --delete --grace 0d")
    assert "grace period" not in cli("gc").out
