"""One input under another spelling is the same input."""

import random

import pytest

import cas
from tests.support import problems, write, write_rows

ROWS = problems(60)


def turns(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


# How a row is written again, and the flags that it is added with.
FORMS = {
    "chat": (lambda q, a: {"messages": [{"role": "system", "content": "Be brief."}, *turns(q, a)]}, ""),
    "whole chat": (lambda q, a: {"messages": turns([{"type": "text", "text": q}], a)}, "--input messages"),
    "sharegpt": (lambda q, a: {"conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]}, ""),
    "later turn": (lambda q, a: {"messages": turns("Hello", "Hi", q, a)}, ""),
    "whitespace and case": (lambda q, a: {"prompt": f" {q.upper().replace(' ', chr(10), 2)}\u00a0"}, ""),
    "raw": (lambda q, a: {"prompt": q + "\r\n"}, "--raw"),
    "nulls": (lambda q, a: {"input": {"text": q, "image": None}}, ""),
    "alpaca": (lambda q, a: {"instruction": q, "input": "", "output": a}, ""),
    "wider mapping": (lambda q, a: {"question": q, "answer": a}, "--input question --input answer"),
    "another field": (lambda q, a: {"question": q, "answer": a, "n": f"row {a}"}, "--input n"),
}


def pile_of_each(cli, name):
    piles = {pile: cli(f"export {name}:{pile} --purpose x").data.decode().lower() for pile in ("train", "dev", "test")}
    return [[pile for pile, text in piles.items() if " ".join(row["question"].split()[3:7]) in text] for row in ROWS]


@pytest.mark.parametrize("form", FORMS)
def test_a_copy_cannot_cross(cli, form):
    rewrite, flags = FORMS[form]
    cli("add", write_rows("d.jsonl", ROWS))
    tests = cli("split d --json").json["counts"]["test"]
    cli(f"add {flags}", write_rows("copy.jsonl", [rewrite(*row.values()) for row in ROWS]))
    cli("export copy")
    assert cli("access-log --json").json[-1]["test_rows"] == {"v1": tests}
    refused = cli("split copy", status=128)
    assert "copy.jsonl, line" in refused.err and "locked as d.jsonl, line" in refused.err
    cli(refused.hint.partition("pile: ")[2].partition(" (")[0])
    ours, theirs = pile_of_each(cli, "copy"), pile_of_each(cli, "d")
    assert ours == theirs
    assert cli("fsck --json").json["ok"]


def test_a_pile_that_is_locked_on_demand_is_guarded(cli):
    write({"t.csv": "n,y\n" + "".join(f"{n},1\n" for n in range(50))})
    cli("add t.csv --input n")
    cli("split t")
    cli("add --name t", write_rows("typed.jsonl", [{"n": float(n), "y": 1} for n in range(50)]))
    assert "in different forms" in cli("export t:train", status=128).err
    cli("split t --join-copies")
    assert [row["n"] for row in cli("export t:train").rows] == [int(row["n"]) for row in cli("export t@{1}:train").rows]


def test_copies_within_one_file_and_its_later_versions(store):
    shouted = [{**row, "question": row["question"].upper()} for row in ROWS]
    store.add(ROWS + shouted[:30], name="d")
    with pytest.raises(cas.CasError, match="--join-copies"):
        store.split("d")
    assert store.split("d", join_copies=True).joined > 0
    store.add(ROWS + shouted, name="d")
    store.add(ROWS, name="plain")
    store.split("plain")
    for pile in ("train", "dev"):
        assert len(store.dataset(f"d:{pile}")) == 2 * len(store.dataset(f"plain:{pile}"))


@pytest.mark.parametrize(
    "pair", [("1 23", "12 3"), ({"a": 1, "b": 2}, {"a": 2, "b": 1}), ("a-b", "a+b"), (0.1, 0.1000001)]
)
def test_what_is_no_spelling(store, pair):
    for input, pile in zip(pair, ("test", "train"), strict=True):
        assert store.split(store.add([{"input": input}], name=pile), as_pile=pile).counts[pile] == 1


Q, DOCUMENT = ROWS[0]["question"], " ".join(row["question"] for row in ROWS[1:5])


@pytest.mark.parametrize("test_first", [True, False])
@pytest.mark.parametrize(
    ("test", "other"),
    [
        (Q, {"instruction": "Solve", "input": Q}),
        ({"instruction": "Solve", "input": Q}, Q),
        (Q, turns(Q, "7", "Are you sure?")),
        (DOCUMENT, [{"role": "system", "content": DOCUMENT}, *turns("Go on")]),
        ({"question": Q, "choices": ["up", "down", "3"]}, {"q": Q, "A": 3, "B": "Down", "C": "up"}),
        (
            {"question": Q, "choices": ["up", "down"]},
            {"q": Q, "choices": {"text": ["up", "down"], "label": ["A", "B"]}},
        ),
        (
            {"day": "2024-01-20", "zip": "04089", "x": 10.95},
            {"day": "2024-01-20T00:00:00", "zip": 4089, "x": 10.949999809265137},
        ),
    ],
)
def test_the_order_of_locking_makes_no_difference(store, test, other, test_first):
    first, second = [("test", test), ("train", other)][:: 1 if test_first else -1]
    store.split(store.add([{"input": first[1]}], name=first[0]), as_pile=first[0])
    with pytest.raises(cas.CasError, match="in different forms"):
        store.split(store.add([{"input": second[1]}], name=second[0]), as_pile=second[0])


def test_a_chat_and_its_continuation_in_one_file(store):
    asked = [turns(row["question"], "7") for row in ROWS]
    store.add([{"messages": chat} for chat in asked + [chat + turns("Sure?", "Yes") for chat in asked]], name="d")
    with pytest.raises(cas.CasError, match="in different forms"):
        store.split("d")
    store.split("d", join_copies=True)
    assert store.audit("d:train", against="d:test").verdict == "NOT FOUND"


def test_what_rows_merely_share_is_no_copy(store):
    rows = [[{"role": "system", "content": row["question"] * 2}, *turns("Summarise the document.")] for row in ROWS]
    rows += [{"instruction": "Put the following into plain words", "input": f"text {n}"} for n in range(60)]
    assert min(store.split(store.add([{"input": row} for row in rows], name="d")).counts.values()) > 10
    store.split(store.add([{"input": Q}], name="shots"), salt="s", as_pile="train")
    store.split(store.add([{"input": turns(Q, "7", DOCUMENT)}], name="bench"), salt="s", as_pile="test")


def test_a_leak_that_was_allowed_is_logged(store):
    store.split(store.add(ROWS, name="bench"), as_pile="test")
    store.add([{"prompt": row["question"].upper()} for row in ROWS], name="d")
    assert "are test rows under salt v1" in "".join(store.split("d", salt="other", dry_run=True).warnings)
    count = store.split("d", allow_shared_inputs=True).counts["train"]
    store.dataset("d:train"), store.dataset("d")
    assert [entry.test_rows["v1"] for entry in store.access_log()] == [count, 60]


def test_a_pile_keeps_meaning_the_first_set(store):
    store.split(store.add(ROWS[:30], name="d"), salt="a", ratios=(0.8, 0.1, 0.1))
    store.split(store.add(ROWS, name="d"), salt="b")
    store.tag("paper", "d")
    expected = store.rev_parse("d:train", salt="a")
    assert store.rev_parse("d:train") == store.rev_parse("paper:train") == expected
    store.rm("d@{1}")
    store.gc(delete=True, grace="0d", purge=True)
    assert store.rev_parse("d:train") == expected


def test_near_duplicates_stay_together(store):
    chance = random.Random(0)

    def edited(row):
        words = row["question"].split()
        words[chance.randrange(len(words))] = "changed"
        return {**row, "question": " ".join(words)}

    store.split(store.add(bench := problems(20, 5), name="bench"), as_pile="test")
    store.add(ROWS + list(map(edited, ROWS + bench)), name="d")
    report = store.split("d", join_near=True)
    assert min(report.counts.values()) >= 10
    for tests in ("bench", "d:test"):
        assert store.audit("d:train", against=tests).verdict == "NOT FOUND"


@pytest.mark.parametrize("name", ["bench", "bench --salt other", "bench@{0}", "frozen", "ID"])
def test_a_ref_that_was_declared_as_test_stays_so(cli, name):
    cli("add", write_rows("bench.jsonl", ROWS[:20]))
    cli("split bench --as test")
    name = name.replace("ID", cli("add", write_rows("bench.jsonl", ROWS[20:])).out)
    cli("tag frozen bench")
    assert "stays so" in cli(f"split {name} --as train", status=128).err
    assert cli(f"split {name} --json").json["counts"] == {"train": 0, "dev": 0, "test": 40}


def test_published_splits_that_overlap_keep_the_shared_rows_in_test(cli):
    cli("add", write_rows("train.jsonl", ROWS[:40]), write_rows("test.jsonl", ROWS[38:]))
    cli("split test --as test")
    hint = cli("split train --as train", status=128).hint
    assert cli(hint.partition("rest: ")[2] + " --json").json["counts"] == {"train": 38, "dev": 0, "test": 2}
    cli("add", write_rows("train.jsonl", ROWS[:41]))
    assert cli("export train:train").rows == ROWS[:38]


def test_spellings_travel(store, project):
    store.add_remote("origin", project.parent / "remote")
    store.add([{"input": 1}], name="first")
    store.push()
    early, shouted = cas.clone(project.parent / "remote", "../early"), [{"prompt": r["question"].upper()} for r in ROWS]
    store.split(store.add(ROWS, name="bench"), as_pile="test")
    store.push()
    late = cas.clone(project.parent / "remote", "../late")
    with pytest.raises(cas.CasError, match="in different forms"):
        late.split(late.add(shouted, name="d"))
    early.split(early.add(shouted, name="d"))
    with pytest.raises(cas.CasError, match="in another form"):
        early.push()


def test_the_log_names_every_input_of_a_step(cli):
    for name, rows in (("a", ROWS[:20]), ("b", ROWS[20:])):
        cli("add", write_rows(f"{name}.jsonl", rows))
        cli(f"split {name} --as test")
    cli("derive --in x=a:test --in y=b:test --purpose eval --out o -- touch o")
    logged = [(entry["name"], entry["test_rows"]["v1"]) for entry in cli("access-log --json").json]
    assert logged == [("a:test", 20), ("b:test", 40)]
