"""A store that has most of a file's rows must give just what an empty one gives."""

import csv
import dataclasses
import io
import json
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import pytest

import cas
from cas.datasets.ingest import identify
from cas.errors import BadInputError, CasError, UsageError
from cas.splits import split
from tests.support import flip_byte, problems, read_rows, segments, write_rows


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr("cas.formats.blocks.BLOCK_BYTES", 30_000)
    monkeypatch.setattr("cas.datasets.ingest.pipeline._LEAST_BYTES_TO_RECOGNISE", 0)
    monkeypatch.setattr("cas.splits.carrying.LEAST_ROWS", 0)


def counting(monkeypatch, module, name, size):
    original, counts = getattr(module, name), []
    monkeypatch.setattr(module, name, lambda *given: counts.append(size(*given)) or original(*given))
    return counts


def first_rows():
    rows = [row | {"user": number // 3} for number, row in enumerate(problems(2000))]
    for row in rows[::50]:
        row["question"] += "\r\nCafe\u0301?"
    return rows


def changed(rows, chance):
    rows = [dict(row) for row in rows if chance.random() > 0.01]
    for row in chance.sample(rows, 20):
        row[chance.choice(["question", "answer", "note"])] = f"edited\r\n{chance.random()}"
    rows += [*chance.sample(rows, 5), {"question": f"new {chance.random()}", "answer": "1", "user": 3}]
    return chance.sample(rows, len(rows)) if chance.random() < 0.5 else rows


def save(rows, suffix, chance):
    if suffix == ".csv":
        with open("d.csv", "w", newline="") as file:
            csv.writer(file).writerows([("question", "answer"), *((row["question"], row["answer"]) for row in rows)])
        return "d.csv"
    lines = list(map(json.dumps, rows))
    for odd in ("", "  ", "{broken", '{"answer": 1}') if chance else ():
        lines.insert(chance.randrange(len(lines)), odd)
    Path("d.jsonl").write_bytes((chance.choice(["\n", "\r\n"]) if chance else "\n").join(lines).encode())
    return "d.jsonl"


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
@pytest.mark.parametrize("seed", range(3))
def test_a_new_version_is_as_in_an_empty_store_and_only_its_changes_are_parsed(store, monkeypatch, seed, suffix):
    chance, rows = random.Random(seed), first_rows()
    store.add(save(rows, suffix, None))
    path = save(changed(rows, chance), suffix, chance)
    parsed = counting(monkeypatch, identify, "extract", lambda text, *_: text.count(b"\n"))
    added = store.add(path, skip_invalid=True)
    assert sum(parsed) < 400
    monkeypatch.setattr("cas.datasets.ingest.pipeline._LEAST_BYTES_TO_RECOGNISE", 1 << 40)
    expected = (empty := cas.init("empty")).add(path, skip_invalid=True, name="d")
    for field in ("id", "size", "rows", "examples", "normalized", "skipped", "mapping"):
        assert getattr(added, field) == getattr(expected, field)
    assert 0 < added.new <= added.new_rows < 30 and added.normalized > 30
    last = next(row["id"] for row in store.dataset("d", records=True) if row["input"].startswith("new "))
    assert [each["line"] for each in store.describe(last)["found_in"][:1]] == [
        each["line"] for each in empty.describe(last)["found_in"][:1]
    ]
    assert store.fsck().ok


def test_a_late_field_in_a_known_row_still_changes_the_mapping(store):
    rows = problems(4000)
    rows[-1]["context"] = "A passage."
    store.add(write_rows("a.jsonl", rows), input="question", reference="answer")
    outcomes = []
    for each in (store, cas.init("empty")):
        try:
            outcomes.append(each.add(write_rows("b.jsonl", rows[1:])).id)
        except BadInputError as error:
            outcomes.append(error.message)
    assert outcomes[0] == outcomes[1]


def test_known_rows_that_are_damaged_or_collected_are_stored_again(store):
    rows = first_rows()
    store.add(write_rows("d.jsonl", rows))
    flip_byte(max(segments(), key=lambda file: file.stat().st_size), 60_000)
    store.add(write_rows("d.jsonl", rows[:-300]))
    store.rm("d@{1}")
    store.gc(delete=True, grace="0d")
    store.add(write_rows("d.jsonl", rows))
    assert list(store.dataset("d")) == rows


@pytest.mark.parametrize("options", [{}, {"group": "user"}, {"by": "example_id"}, {"as_pile": "test"}, {"other": 1}])
def test_a_new_version_splits_as_if_every_row_were_read(project, monkeypatch, options):
    chance, reports = random.Random(1), []
    versions = [rows := first_rows(), rows := changed(rows, chance), changed(rows, chance)]
    flags = {key: value for key, value in options.items() if key in ("by", "as_pile")}
    assigned = counting(monkeypatch, split, "assign", lambda _, __, examples: len(examples.lines))
    for least in (1 << 40, 0):
        monkeypatch.setattr("cas.splits.carrying.LEAST_ROWS", least)
        store, own = cas.init(project / str(least)), []
        for rows in versions:
            store.add(rows, name="d", input="question", reference="answer", group=options.get("group"))
            if "other" in options and not own:
                store.split("d", salt="other")
            assigned.clear()
            try:
                own.append(dataclasses.asdict(store.split("d", **flags, allow_shared_inputs="by" in flags)))
            except CasError as error:
                own.append(error.message)
        reports.append(own)
        assert store.fsck().ok
    assert reports[0] == reports[1] and isinstance(reports[0][-1], dict)
    assert sum(assigned) < 100


@pytest.mark.parametrize("room", [1 << 30, 100_000, 0])
def test_rows_in_any_order(store, monkeypatch, room):
    monkeypatch.setattr("cas.store.rows.row_cache.MOST_BYTES", room)
    store.add(first_rows(), name="d")
    store.add(changed(first_rows(), chance := random.Random(0)), name="d")
    store.split("d")
    store.export("d:dev", out := io.BytesIO())
    rows, expected = store.dataset("d:dev"), read_rows(out.getvalue())
    order = chance.choices(range(-len(rows), len(rows)), k=3000)
    assert [rows[at] for at in order[:50]] == [expected[at] for at in order[:50]]
    store.rm("d@{1}")
    store.gc(delete=True, grace="0d")
    assert rows.__getitems__(order) == [rows[at] for at in order] == [expected[at] for at in order]
    with pytest.raises(IndexError):
        rows[len(rows)]
    assert sorted(map(str, rows.shard(0, 1, 5))) == sorted(map(str, expected))


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="this Python has no files in memory")
def test_a_spawned_worker_shares_what_was_unpacked(store, monkeypatch):
    monkeypatch.setattr("cas.store.rows.row_cache._LEAST_NAMED_BYTES", 0)
    store.add(expected := problems(2000), name="d")
    rows, code = store.dataset("d"), "import pickle, sys; print(pickle.load(sys.stdin.buffer)[1500])"
    assert subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(rows)).decode().strip() == str(
        expected[1500]
    )
    for segment in segments():
        segment.unlink()
    assert rows[1500] == expected[1500]


def test_shards_are_shuffled_and_have_each_row_once(store):
    store.add([{"question": f"q{number}", "answer": number} for number in range(100)], name="d")
    rows = store.dataset("d")

    def parts(seed, **options):
        return [[row["answer"] for row in rows.shard(rank, 3, seed, **options)] for rank in range(3)]

    assert sorted(number for part in parts(1) for number in part) == list(range(100))
    assert parts(1) == parts(1) != parts(2) and parts(1)[0] != sorted(parts(1)[0])
    assert list(map(len, parts(1, even=True))) == [33] * 3
    shard = pickle.loads(pickle.dumps(rows.shard(1, 3, 1)))
    assert [shard[at]["answer"] for at in range(len(shard))] == shard.to_arrow()["answer"].to_pylist() == parts(1)[1]
    assert {row["answer"] for row in shard.shard(0, 2, 9)} < set(parts(1)[1])
    for call in (lambda: rows.shard(3, 3, 0), lambda: store.describe(shard)):
        with pytest.raises(UsageError):
            call()


def test_an_unchanged_file_is_told_with_its_fields(store):
    file = write_rows("d.jsonl", problems(3))
    assert store.add(file).fields == store.add(file).fields == list(problems(1)[0])
