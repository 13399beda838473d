"""Recorded scores, metrics, and the tables that show them."""

import csv
import io
import random
import statistics
import tarfile

import pytest
from rich.cells import cell_len

import cas
from cas.errors import BadInputError, ConflictError
from tests.fixtures.make import HERE
from tests.support import questions, write, write_rows


def add_scored(store, name, scores, output="yes", **options):
    rows = [{**row, "out": output, "s": score} for row, score in zip(questions(len(scores)), scores, strict=True)]
    store.add_run(rows, run=name, output="out", **options)
    return store.import_scores(name, "s")


def values(store, *patterns):
    return {row["name"]: {k: s["value"] for k, s in row["scores"].items()} for row in store.scores(patterns)}


def test_a_recorded_score_belongs_to_its_own_run(store):
    add_scored(store, "a", [True] * 4)
    assert add_scored(store, "b", [False, "C", "P", 0.25]).mean == 0.4375
    assert values(store) == {"a": {"s": 1}, "b": {"s": 0.4375}}
    assert [(row.wins, row.ties, row.difference) for row in store.compare("a", "b")] == [(3, 1, 0.5625)]
    assert [[v["score"] for v in pair["verdicts"]] for pair in store.pairs("b", purpose="x")] == [
        [0],
        [1],
        [0.5],
        [0.25],
    ]
    with pytest.raises(BadInputError, match="no row"):
        store.import_scores("a", "mistyped")


def test_format_1_scores_are_read_from_the_rows_again():
    with tarfile.open(HERE / "format-1-scores.tar.xz") as archive:
        archive.extractall(filter="tar")
    assert values(store := cas.open()) == {
        "first": {"ok": 0.2, "f1": pytest.approx(0.45), "f1>=0.65": 0.3},
        "second": {"ok": 0.7},
        "nested": {"right": 0.9},
    }
    assert [row.losses for row in store.compare("first", "second")] == [5]
    assert store.fsck().faults == []


@pytest.mark.parametrize("seed", range(4))
def test_a_score_is_the_mean_of_the_examples_means(store, small_blocks, seed):
    chance = random.Random(seed)
    scores = [[chance.random() for _ in range(chance.randint(1, 4))] for _ in range(150)]
    rows = [
        {"input": n, "k": k, "out": chance.choice("ab"), "s": score}
        for n, own in enumerate(scores)
        for k, score in enumerate(own)
    ]
    chance.shuffle(rows)
    store.add_run(rows[:200], run="r", output="out", repeat="k")
    store.import_scores("r", "s")
    store.add_run(rows[180:], run="r", output="out", repeat="k")
    means, score = list(map(statistics.mean, scores)), store.scores("r")[0]["scores"]["s"]
    expected = statistics.mean(means), statistics.stdev(means) / 150**0.5, 150
    assert (score["value"], score["stderr"], score["count"]) == pytest.approx(expected)


def test_runs_of_the_same_examples_have_the_same_clusters(store):
    rows = [{"input": n // 4, "target": n, "out": "x", "s": n < 20} for n in range(40)]
    for name in "ab":
        store.add_run(rows, run=name, output="out")
        store.import_scores(name, "s")
    assert [row["scores"]["s"]["stderr"] for row in store.scores()] == pytest.approx([1 / 6] * 2)


def test_a_second_output_is_refused_with_ways_out(store, cli):
    rows = [{**row, "out": out, "k": k} for k, out in enumerate("xy") for row in questions(3)]
    path = write_rows("t.jsonl", rows)
    assert "row 1 of" in cli("add --run r --output out", path, status=128).err and store.ls() == []
    for name, flag in (("r", "--number-repeats"), ("s", "--repeat k")):
        assert cli(f"add --run {name} --output out {flag} --json", path).json["traces"] == 6
    assert store.diff("r", "s").counts["unchanged"] == 6
    store.add_run(rows[:2], run="t", output="out")
    with pytest.raises(ConflictError, match="already has another output"):
        store.add_run(rows[4:], run="t", output="out")
    store.add_run(rows[1:3], run="t", output="out")
    assert len(cli("export t --records").rows) == 3


def test_a_correction_is_no_extension(store):
    def add(run, *changes, **options):
        row = {"question": "2+2?", "answer": "4", "out": "4", "s": 1}
        store.add_run([row | change for change in changes], run=run, output="out", **options)

    add("a", {})
    add("a", {"s": None, "f1": 0.5})
    assert [store.import_scores("a", field).mean for field in ("s", "F1")] == [1, 0.5]
    for change, cause in (({"s": 0, "f1": 0.5}, "another score"), ({"answer": "5"}, "another reference")):
        with pytest.raises(ConflictError, match=cause):
            add("a", change)
    add("b", {}), add("b", {"s": 0})
    with pytest.raises(BadInputError, match="two files"):
        store.import_scores("b", "s")
    add("c", {}, {}, number_repeats=True), add("c", {}, {}, {"out": "5"}, number_repeats=True)
    with pytest.raises(ConflictError, match="counted repeats"):
        add("c", {}, number_repeats=True)


def test_a_rating_has_no_outcome(store):
    assert add_scored(store, "a", [1, 5]).outcomes == {"PASS": 0, "FAIL": 0, "UNKNOWN": 0}


def sweep(cli, name, lr, metrics, status=0):
    line = f"derive --kind model --name {name} --set lr={lr} --set seed=1 --metrics m.json -- sh -c"
    return cli(line, 'printf %s "$0" >m.json', metrics, status=status)


def test_a_sweep_is_one_table(store, cli):
    sweep(cli, "sweep/a", "0.1", '{"loss": 0.5, "dev": {"f1": 0.7}, "note": "x"}')
    sweep(cli, "sweep/b", "=1+1", '{"loss": 0.25, "dev": {"f1": NaN}}')
    rows = cli("scores 'sweep/*' --sort loss --reverse --json").json
    assert [(row["name"], row["settings"], row["scores"]) for row in rows] == [
        ("sweep/b", {"lr": "=1+1"}, {"loss": {"value": 0.25}, "dev.f1": {"value": None}}),
        ("sweep/a", {"lr": "0.1"}, {"loss": {"value": 0.5}, "dev.f1": {"value": 0.7}}),
    ]
    assert list(csv.reader(io.StringIO(cli("scores --format csv").out))) == [
        ["name", "lr", "loss", "dev.f1"],
        ["sweep/a", "0.1", "0.5", "0.7"],
        ["sweep/b", "'=1+1", "0.25", ""],
    ]
    assert cli("scores --format markdown").out.splitlines()[2] == "| sweep/a | 0.1 | 0.5000 | 0.7000 |"
    changes = cli("diff sweep/a sweep/b").out
    assert "metric loss: 0.5 -> 0.25" in changes and "setting lr: 0.1 -> =1+1" in changes
    assert "loss" in cli("scores --sort lose", status=128).hint
    store.archive("sweep/a")
    store.gc(delete=True, grace="0d")
    assert values(store, "sweep/a") == {"sweep/a": {"loss": 0.5, "dev.f1": 0.7}}


@pytest.mark.parametrize("metrics", ["[1]", "loss: 1", '{"a": "b"}', '{"a.b": 1, "a": {"b": 2}}'])
def test_a_step_with_bad_metrics_is_not_built(store, cli, metrics):
    assert "m.json" in sweep(cli, "a", 1, metrics, status=128).err
    assert store.ls() == []


def test_metrics_enter_no_id(store, cli):
    write({"make.sh": "echo '{\"loss\": 1}' >m.json"})
    cli("derive --kind a --out m.json -- sh make.sh")
    assert cli("derive --kind a --metrics m.json --json -- sh make.sh").json["hit"]
    assert values(store) == {"a": {"loss": 1}}


def test_losses_show_both_outputs_and_the_note_within_80_columns(store, cli):
    def judge(trace):
        return {"outcome": trace["output"] == trace["reference"], "note": "wrong " * 40}

    for name, bad in (("a", "漢" * 200 + "\x1b[2J"), ("b", None)):
        rows = [{**row, "out": bad if bad and n == 2 else row["answer"]} for n, row in enumerate(questions(5))]
        store.add_run(rows, run=name, output="out")
        store.judge(
            name, judge, criterion={"name": "c", "question": "?"}, judge={"adapter": "f", "model": "m", "template": ""}
        )
    shown = cli("compare a b --show losses").out
    assert all(text in shown for text in ("comes after 2", "A, FAIL: 漢", "B, PASS: 3", "note: wrong"))
    assert max(map(cell_len, shown.splitlines())) <= 80 and "\x1b" not in shown
    assert cli("compare a b --show wins --json").json == []
    assert [case["b"][0]["outcome"] for case in cli("compare b a --show wins --json").json] == ["FAIL"]


def test_scores_of_test_examples_are_logged(store, cli):
    store.add(questions(60), name="d")
    counts = store.split("d").counts
    add_scored(store, "r", [1] * 60, against="d", config={"k": 1})
    before = len(store.access_log())
    assert cli("scores r --pile dev --json").json[0]["scores"]["s"]["count"] == counts["dev"]
    assert len(store.access_log()) == before
    cli("scores r --pile test", status=128)
    cli("scores r")
    assert store.access_log()[-1].action == "scores"
