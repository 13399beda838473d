import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cas.errors import CasError
from tests.e2e.test_docs import blocks
from tests.support import PROJECT, problems

ROWS = problems(300)


def kept(store, rows, **options):
    store.add(rows, name="d")
    return list(store.dataset(store.filter("d", name="new", **options)))


def test_rows_stay_as_they_were_written(store, cli, small_blocks):
    lines = [f'{{ "input" : "q\\u0020{n}",  "n": {n}.0 }}\n' for n in [*range(900), 3]]
    Path("d.jsonl").write_text("".join(lines))
    cli("add d.jsonl")
    stored, line = store.count_objects().rows, "filter d --name odd --where 'n % 2 = 1' --dropped even --json"
    first, again = cli(line).json, cli(line).json
    assert (first["hit"], again["hit"], again["rows"], again["dropped"]) == (False, True, 451, {"where": 450})
    assert [cli("export", name).data.decode() for name in ("even", "odd")] == [
        "".join(lines[:900:2]),
        "".join(lines[1::2] + lines[-1:]),
    ]
    assert store.count_objects().rows == stored and store.describe("odd:rows.jsonl")["examples"] == 450
    for line in (
        "remote add origin remote",
        "push",
        "gc --delete --grace 0d",
        "fsck",
        "clone remote clone",
        "-C clone fsck",
    ):
        cli(line)
    assert cli("filter d --name again --where 'n % 2 = 1' --json").json["hit"]


@pytest.mark.parametrize(
    ("late", "where"),
    [
        ({"n": 0.4}, "n > 0 and n < 1"),
        ({"Late": 1}, "Late = 1 and N is null"),
        ({"o": {"a": 1, "b": 2}}, "o.b = 2"),
        ({"z": 1}, "z > 0"),
    ],
)
def test_a_condition_sees_the_types_of_all_rows(store, small_blocks, late, where):
    rows = [{"input": f"q{n}", "n": n, "o": {"a": n}, "z": None} for n in range(700)]
    odd = {"input": "last", **late}
    assert kept(store, [*rows, odd], where=where) == [odd]


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("nope = 1", "nope"),
        ("answer > 1", "try_cast"),
        ("true) union all select (1", "one row"),
        ("question in (select question from d)", "one row"),
        ("count(*) > 1", "aggregate"),
        ("exists (from read_text('/etc/hostname'))", "only the store"),
        ("answer =", "broken"),
    ],
)
def test_a_bad_condition_stores_nothing(store, cli, where, cause):
    store.add(ROWS, name="d")
    assert cause in cli("filter d --name new --where", where, status=128).err and len(store.ls()) == 1


def test_no_row_may_stay(store, cli):
    assert kept(store, ROWS, where="false", dedupe="near", sample=3, without="d") == []
    cli("filter new --name next --where true --dedupe")
    cli("fsck")


def test_without_drops_all_that_an_audit_finds(store, cli, small_blocks):
    store.add(ROWS[:20], name="bench/a"), store.add([{"input": "7 * 8 = ?", "group_id": "g"}], name="bench/b")
    questions = [row["question"] for row in ROWS]
    planted = [
        questions[0].upper(),
        questions[0],
        f"Solve: {questions[1]}",
        questions[2].rsplit(" ", 2)[0],
        *["7 * 8 = ?"] * 3,
    ]
    rows = [{"question": text, "answer": "x"} for text in planted] + [{"question": "a", "answer": questions[3]}]
    rows += [{"question": f"other {n}", "answer": "x", "group_id": "g"} for n in range(3)]
    assert kept(store, rows + ROWS[20:], without="bench/*") == ROWS[20:]
    assert store.filter("d", name="new", without="bench/*").dropped == {"without bench/a": 5, "without bench/b": 6}
    assert (
        cli("audit new --against 'bench/*'").out.startswith("NOT FOUND")
        and "your word" not in cli("audit new --against bench/a").out
    )


def test_dedupe(store, small_blocks):
    edited = [{**row, "question": row["question"].replace("what's", "tell")} for row in ROWS[:50]]
    same = [{**ROWS[0], "answer": "other"}, {"question": "7*8", "answer": "1"}, {"question": "7 * 8", "answer": "1"}]
    assert kept(store, ROWS + edited + same, dedupe=True) == ROWS + edited + same[1:]
    assert kept(store, ROWS + edited + same, dedupe="near") == ROWS + same[1:2]


@pytest.mark.parametrize("field", ["context", "image"])
def test_rows_that_share_a_passage_or_a_question_are_no_duplicates(store, field):
    passages = [" ".join(row["question"] for row in ROWS[100 + n * 8 :][:8]) for n in range(10)]
    if field == "context":
        rows = [{**row, "context": passages[n // 4]} for n, row in enumerate(ROWS[:40])]
    else:
        rows = [{**ROWS[n // 4], "image": f"pictures/set/{n}.png"} for n in range(40)]
    near = {**rows[0], "question": rows[0]["question"] + " Please?"}
    assert kept(store, [*rows, near], dedupe="near") == rows


def test_a_sample_is_stable_as_the_data_grows(store):
    small = kept(store, ROWS[:200], sample=50)
    large = kept(store, [{**row, "answer": "corrected"} for row in random.Random(1).sample(ROWS, 300)], sample=50)
    old = {row["question"] for row in large} & {row["question"] for row in ROWS[:200]}
    assert len(small) == len(large) == 50 and len(old) > 20 and old <= {row["question"] for row in small}


def questions_in(store, name):
    return {
        json.dumps(record["input"]).partition("If the ")[2][:40]
        for record in store.dataset(name, records=True, purpose="x")
    }


@pytest.mark.parametrize(
    "sql",
    [
        None,
        "select * from d",
        "select [{'role': 'user', 'content': question}, {'role': 'assistant', 'content': answer}] as messages from d",
        "select 'Solve this, step by step. ' || question as prompt, answer as completion from d",
    ],
)
def test_rows_keep_their_piles(store, sql):
    store.split(store.add(ROWS, name="d"), salt="paper", ratios=(0.5, 0.2, 0.3))
    store.filter("d", name="some", sample=250)
    store.query(sql.replace("from d", 'from "some"'), name="new") if sql else store.filter(
        "some", name="new", sample=200
    )
    for pile in ("train", "dev", "test"):
        assert set() < questions_in(store, f"new:{pile}") <= questions_in(store, f"d:{pile}")


def test_a_query_of_train_rows_gives_train_rows(store):
    counts = store.split(store.add(ROWS, name="d")).counts
    store.query('select md5(question) as input from "d:train"', name="new")
    assert len(store.dataset("new:train")) == counts["train"]


def test_the_gate(store):
    store.split(store.add(ROWS, name="d"))
    store.filter("d:train", name="clean", without="d:test")
    store.query('select count(*) from "d:dev"'), store.show("d:train"), list(store.grep("nothing like it"))
    assert store.access_log() == []
    calls = {
        "filter": lambda name, **more: store.filter(name, name="new", sample=3, force=True, **more),
        "query": lambda name, **more: store.query(f'select count(*) from "{name}"', **more),
        "show": store.show,
        "grep": lambda name, **more: list(store.grep("If the", name, **more)),
    }
    for action, call in calls.items():
        with pytest.raises(CasError, match="purpose"):
            call("d:test")
        call("d:test", purpose="looking"), call("d")
        assert [(each.action, each.purpose) for each in store.access_log()[-2:]] == [
            (action, "looking"),
            (action, None),
        ]


def test_the_page_of_the_docs(store, monkeypatch):
    shutil.copytree(PROJECT / "examples", ".", dirs_exist_ok=True)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    script = "".join(blocks(PROJECT / "docs" / "curation.md", "sh")[:3])

    def run():
        done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True)
        return done.stdout, [line.split()[1][:-1] for line in done.stderr.splitlines() if line.startswith("building")]

    out, built = run()
    assert len(built) == 7 and "\nNOT FOUND\n" in out and "\nSEEN: " in out
    card = store.model_card("model")
    assert [source.name for source in sorted(card.sources)] == ["chats", "forum", "textbook"]
    assert sum(source.kept for source in card.sources) == card.rows == len(store.dataset("mix"))
    Path("textbook.csv").write_text(Path("textbook.csv").read_text() + "How many legs has a spider?,8\n")
    assert run()[1] == ["textbook-clean", "mix", "raw-mix", "model"]


def test_short_questions_of_one_form_are_no_near_copies(store):
    lands = ["Peru", "Chad", "Spain", "Egypt", "Japan", "peru"]
    store.add([{"question": f"What is the capital of {land}?", "answer": "?"} for land in lands], name="d")
    store.add([*problems(100), *store.dataset("d")], name="d")
    assert store.filter("d", name="once", dedupe="near").dropped == {"dedupe": 1}


def test_an_instruction_with_other_numbers_stays(store):
    for name, numbers in (("t", [10, 20, 30, 40, 50]), ("u", [5, 15, 25, 35, 45])):
        store.add([{"instruction": "Reverse this array", "input": str(numbers), "output": name}], name=name)
    assert store.audit("u", against="t", exact=True).verdict == "NOT FOUND"
