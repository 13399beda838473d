import io
import os
import random
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
from blake3 import blake3
from hypothesis import given, settings
from hypothesis import strategies as st

import cas
from cas.errors import ConflictError
from cas.splits import split as split_module
from cas.store.catalogue.tables import Table
from tests.support import (
    CAS,
    corpus,
    example_id,
    plain_id,
    plain_normal,
    plain_pile,
    questions,
    read_rows,
    segments,
    snapshot,
    spawn,
    write_rows,
)

PILES = ("train", "dev", "test")


def pile_rows(store, name, **options):
    found = {}
    for pile in PILES:
        store.export(f"{name}:{pile}", file := io.BytesIO(), purpose="test", **options)
        found[pile] = read_rows(file.getvalue())
    return found


def piles_by(store, name, field):
    piles = defaultdict(set)
    for pile, rows in pile_rows(store, name).items():
        for row in rows:
            piles[row[field]].add(pile)
    return piles


def test_golden_piles(store):
    groups = ["seed-1", 0, 1, 2, 3, 4, 5]
    store.add(write_rows("d.jsonl", [{"input": "question"}] + [{"input": str(g), "group_id": g} for g in groups]))
    store.split("d")
    inputs = {pile: [row["input"] for row in rows] for pile, rows in pile_rows(store, "d").items()}
    assert inputs == {"train": ["3"], "dev": ["question", "1", "4"], "test": ["seed-1", "0", "2", "5"]}


row_strategy = st.fixed_dictionaries(
    {"input": st.text("ab\r\u0301", max_size=3) | st.lists(st.floats(0, 1), max_size=1), "target": st.integers(0, 3)},
    optional={"tags": st.lists(st.sampled_from("xy")), "note": st.integers()},
)


@given(
    st.lists(row_strategy, min_size=1, max_size=20),
    st.sampled_from(["input", "group_id", "example_id"]),
    st.sampled_from([(0.2, 0.4, 0.4), (0.7, 0.0, 0.3), (0.0, 1.0, 0.0), (0.7, 0.2, 0.1), (0.5, 0.5, 0.0)]),
    st.sampled_from(["v1", 'K"EY é']),
    st.booleans(),
)
@settings(max_examples=60)
def test_a_pile_depends_on_the_key_alone(rows, by, ratios, salt, grouped):
    """The expectation is worked out for each row by itself, so order, neighbours, tags and notes cannot matter."""
    rows = [{**row, "group_id": f"g{row['target']}"} if grouped and row["target"] else row for row in rows]

    def expected(row):
        if "group_id" in row and by != "example_id":
            key = ["group", row["group_id"]]
        else:
            key = (
                ["input", plain_normal(row["input"])]
                if by == "input"
                else ["example", example_id(row["input"], row["target"])]
            )
        return plain_pile(plain_id(key), salt, ratios)

    with tempfile.TemporaryDirectory() as folder:
        store = cas.init(folder)
        store.add(write_rows(f"{folder}/d.jsonl", rows))
        report = store.split("d", salt=salt, ratios=ratios, by=by, allow_shared_inputs=True)
        wanted = {pile: [row for row in rows if expected(row) == pile] for pile in PILES}
        assert pile_rows(store, "d") == wanted
        assert report.counts == {pile: len(found) for pile, found in wanted.items()}
        for tag, counts in report.tags.items():
            assert counts == {pile: sum(tag in row.get("tags", ()) for row in found) for pile, found in wanted.items()}


def test_gsm8k_through_corrections(store, cli, small_blocks):
    rows = read_rows(corpus("gsm8k/test.jsonl"))
    store.add(write_rows("d.jsonl", rows))
    store.split("d")
    before, train = piles_by(store, "d", "question"), store.rev_parse("d:train")
    text = cli("export d:train").data
    own = plain_id(["dataset-v1", blake3(text).hexdigest(), store.describe("d")["mapping"]])
    assert train == plain_id(["pile-v1", own, plain_id(["split-set-v1", "v1", [0.2, 0.4, 0.4], "input"]), "train"])

    corrected = [{**row, "answer": "new"} if before[row["question"]] == {"test"} else row for row in rows]
    store.add(write_rows("d.jsonl", corrected))
    assert "locked this version" in cli("export d:train").err
    assert store.rev_parse("d:train") == train
    assert store.rev_parse("d:test") != store.rev_parse("d@{1}:test")

    rng = random.Random(2)
    for row in rng.sample(rows, 50):
        row["answer"] += " (corrected)"
    rows += questions(200)
    rng.shuffle(rows)
    store.add(write_rows("d.jsonl", rows))
    report = store.split("d")
    assert (report.new, report.edited_inputs) == (250, 0)
    assert piles_by(store, "d", "question").items() >= before.items()


def test_mbpp_repeats_prompts(store, cli):
    path = corpus("mbpp/mbpp.jsonl")
    cli("add --input text --reference code", path)
    piles = defaultdict(set)
    for row in read_rows(path):
        piles[row["text"]].add(plain_pile(plain_id(["example", example_id(row["text"], row["code"])])))
    straddling = sum(len(found) > 1 for found in piles.values())
    refused = cli("split mbpp --by group_id", status=128)
    assert straddling
    assert f"{straddling} input(s) would lie in two piles: {path}, line " in refused.err
    cli(refused.hint.partition(": ")[2].partition(" (or")[0])
    assert all(len(found) == 1 for found in piles_by(store, "mbpp", "text").values())


def refusal(cli, line):
    """A refused split leaves no file and no visible change."""
    before = segments(), cli("show-ref").out, cli("count-objects --json").json["objects"]
    result = cli(line, status=128)
    assert (segments(), cli("show-ref").out, cli("count-objects --json").json["objects"]) == before
    return result


def test_a_salt_means_one_configuration(cli):
    cli("add", write_rows("d.jsonl", questions(200)))
    first = cli("split d --ratios 0.8,0.1,0.1 --json").json
    assert cli("split d").out == first["id"]
    second = cli(refusal(cli, "split d --ratios 0.5,0,0.5").hint + " --json").json
    keys = [plain_id(["input", row["question"]]) for row in questions(200)]
    earlier = [plain_pile(key, "v1", (0.8, 0.1, 0.1)) for key in keys if plain_pile(key, "v2", (0.5, 0, 0.5)) == "test"]
    assert second["exposed"] == {"v1": {"train": earlier.count("train"), "dev": earlier.count("dev")}}
    assert len(cli("export d:train").rows) == first["counts"]["train"]
    assert len(cli("export d:train --salt v2").rows) == second["counts"]["train"]


@pytest.mark.parametrize("ratios", ["1,1,1", "0.5,0.5", "-0.1,0.6,0.5", "nan,0,1", "a,b,c"])
def test_bad_ratios(cli, ratios):
    cli("add", write_rows("d.jsonl", questions(2)))
    cli("split d", f"--ratios={ratios}", status=129)


def test_an_example_cannot_change_its_group(cli):
    rows = [{**row, "group_id": f"g{index}"} for index, row in enumerate(questions(5))]
    cli("add", write_rows("d.jsonl", rows))
    cli("split d")
    rows[2]["group_id"] = "moved"
    cli("add", write_rows("d.jsonl", rows))
    refused = refusal(cli, "split d")
    assert "d.jsonl, line 3 (group 'moved'), locked as d.jsonl, line 3 (group 'g2')" in refused.err
    refusal(cli, "export d:train")
    cli(refused.hint.partition("set: ")[2])


def test_two_groups_that_share_an_input(cli):
    rows = [{"input": "same", "target": n, "group_id": group} for n, group in enumerate("03")]  # test and train
    cli("add", write_rows("d.jsonl", rows))
    refused = refusal(cli, "split d")
    assert "line 1 (group '0') and d.jsonl, line 2 (group '3')" in refused.err
    assert "merge those groups" in refused.hint
    cli("add", write_rows("d.jsonl", [{**row, "group_id": "0"} for row in rows]))
    assert cli("split d --json").json["counts"]["test"] == 2

    cli("add", write_rows("later.jsonl", [{"input": "same", "target": 9, "group_id": "3"}]))
    assert "locked as d.jsonl, line 1 (group '0')" in refusal(cli, "split later").err
    assert "more than one pile" in cli("split later --allow-shared-inputs").err


def test_a_whole_row_needs_an_input(cli):
    cli("add", write_rows("one.jsonl", [{"text": "only"}]))
    cli("split one")
    cli("add", write_rows("d.jsonl", [{"id": 1, "Text": "t", "code": "longer"}]))
    assert refusal(cli, "split d").hint.endswith("--input Text")
    cli(refusal(cli, "split d").hint.partition("as in: ")[2])
    cli("split d")
    spawn("add", "-", stdin=Path("d.jsonl").read_bytes())
    pipeline = refusal(cli, "split stdin").hint.partition("as in: ")[2]
    subprocess.run(pipeline.replace("cas ", " ".join(CAS) + " "), shell=True, check=True)
    cli("split stdin")


def test_published_splits(store, cli):
    cli("add", write_rows("test.jsonl", questions(30)))
    cli("add", write_rows("all.jsonl", questions(100)))
    assert cli("split test --as test --json").json["counts"] == {"train": 0, "dev": 0, "test": 30}
    refused = refusal(cli, "split all --as train")
    assert "30 key(s) are locked to another pile" in refused.err
    cli("split all")
    assert pile_rows(store, "all")["test"][:30] == questions(30)
    cli("add", write_rows("test.jsonl", questions(30) + questions(30, start=500)))
    assert len(pile_rows(store, "test")["test"]) == 60
    cli("add", write_rows("train.jsonl", questions(40, start=25)))
    cli("split train --salt v2 --as train")
    assert "declare it first in a new set" in refusal(cli, "split test@{1} --salt v2 --as test").hint


def test_a_dry_run_writes_nothing(cli):
    cli("add", write_rows("d.jsonl", questions(50)))
    before = snapshot()
    dry = cli("split d --dry-run --json").json
    assert snapshot() == before
    assert {**dry, "dry_run": False} == cli("split d --json").json


def test_warnings(store):
    rows = [{**row, "group_id": index % 3} for index, row in enumerate(questions(12))]
    store.add(write_rows("d.jsonl", rows))
    warnings = "\n".join(store.split("d").warnings)
    assert all(text in warnings for text in ("train pile has only 0", "only 3 keys", "one key holds 33%"))
    assert store.split("d", min_pile=0, min_keys=3, max_key_share=0.5).warnings == []


def test_edited_inputs_are_counted(store):
    rows = questions(100)
    store.add(write_rows("d.jsonl", rows))
    store.split("d")
    store.add(
        write_rows(
            "d.jsonl", [{**row, "question": row["question"] + "!"} for row in rows[:7]] + rows[7:] + questions(20, 200)
        )
    )
    report = store.split("d")
    assert report.edited_inputs == 7
    assert "7 inputs were edited" in report.warnings[-1]


def test_assignments_and_split_refs_are_permanent(store, cli):
    store.add(write_rows("d.jsonl", questions(5)))
    store.split("d")
    with store._opened().write() as txn:
        (key,) = txn.keys(Table.ASSIGNMENTS)
        for change in (txn.put, txn.delete):
            with pytest.raises(ConflictError):
                change(Table.ASSIGNMENTS, key)
    for line in ("update-ref refs/splits/v1 d", "update-ref -d refs/splits/v1", "update-ref v1 d"):
        cli(line, status=128)
    cli("update-ref refs/splits/v9 d", status=129)


def test_processes_that_split_at_once_agree(store):
    for name, start in (("a", 0), ("b", 500)):
        store.add(write_rows(f"{name}.jsonl", questions(1000, start)))
    racers = [
        subprocess.Popen([*CAS, "split", name], env={**os.environ, "PYTHONHASHSEED": str(seed)})
        for seed, name in enumerate("aab")
    ]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    assert store.describe("v1")["examples"] == 1500
    first, second = piles_by(store, "a", "question"), piles_by(store, "b", "question")
    assert all(second[question] == piles for question, piles in first.items() if question in second)


def test_a_split_that_loses_a_race_starts_again(store, monkeypatch):
    store.add(write_rows("d.jsonl", questions(50)))
    report = split_module._Splitter._report

    def report_after_a_rival(*arguments):
        monkeypatch.setattr(split_module._Splitter, "_report", report)
        store.split("d", as_pile="test")
        return report(*arguments)

    monkeypatch.setattr(split_module._Splitter, "_report", report_after_a_rival)
    assert store.split("d").counts == {"train": 0, "dev": 0, "test": 50}
