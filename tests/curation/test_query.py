import json
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support import problems, write_rows

ROWS = problems(50)


@pytest.fixture(autouse=True)
def data(store):
    store.add([{**row, "n": n} for n, row in enumerate(ROWS)], name="a/b")


def test_names_are_tables(store, cli):
    store.split("a/b"), store.add([{"input": "x", "n": 3}], name="d"), store.add([{"input": "y", "n": 4}], name="d")
    Path("d").mkdir()
    sql = """with d as (from d union all from "d@{1}")
        select input, answer, sum(n) * 0.5 as x from d join "a/b" using (n) group by all order by 1"""
    assert cli("query", sql).rows == [{"input": "x", "answer": "3", "x": 1.5}, {"input": "y", "answer": "4", "x": 2.0}]
    assert cli("query --format csv", sql).out == "input,answer,x\nx,3,1.5\ny,4,2.0"
    assert store.query('select count(*) as n from "a/b:train"') == [{"n": len(store.dataset("a/b:train"))}]
    assert store.query("select t from d t")[0]["t"] == {"input": "y", "n": 4}
    assert store.query("select sum(n) as s, [1.5] as l, true as b, '{\"k\": 1}'::json as j from d") == [
        {"s": 4, "l": [1.5], "b": True, "j": {"k": 1}}
    ]
    assert len(store.query("with recursive r(i) as (select 1 union all select i + 1 from r where i < 5) from r")) == 5


def test_a_stored_query_keeps_its_examples_and_is_a_hit(store):
    chats = [
        {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", **more}]}
        for more in ({}, {"w": 1})
    ]
    store.add(chats, name="chats"), store.add(ROWS, name="own", input="answer", reference="question")
    for name in ("chats", "own"):
        assert store.query(f"from {name}", name="new").outputs["rows.jsonl"] == store.rev_parse(name)
        assert store.query(f"from {name}", name="new").hit
    assert not store.query("from own", name="new", input="question").hit


@pytest.mark.parametrize(
    ("tail", "is_hit"),
    [
        ("order by random()", False),
        ("using sample 5", False),
        ("where now() is not null", False),
        ("where current_timestamp is not null", False),
        ("where ago(interval 1 day) is not null", False),
        ('where n in (select n from "a/b" order by uuid() limit 3)', False),
        ("using sample reservoir(5 rows) repeatable (1)", True),
        ("where question <> 'random()' and year(date '2020-01-01') + n > 0 order by hash(question) limit 9", True),
    ],
)
def test_what_is_not_deterministic_is_never_a_hit(store, tail, is_hit):
    first, again = (store.query(f'select * from "a/b" {tail}', name="new") for _ in range(2))
    assert again.hit == is_hit
    if is_hit:
        assert store.query(f'select * from "a/b" {tail}', name="new", force=True).outputs == first.outputs
    else:
        store.archive("new"), store.gc(delete=True, grace="0d")
        assert len(store.dataset(again))


@pytest.mark.parametrize(
    "sql",
    [
        "from 'secret.jsonl'",
        "from read_json('secret.jsonl')",
        "from query('from ''secret.jsonl''')",
        "from glob('*')",
        "copy (select 1) to 'out.csv'",
        "select 1; select 2",
        "attach 'x.db'",
        "install httpfs",
        "set enable_external_access = true",
        "select getenv('HOME')",
        'select n, n from "a/b"',
        'select question::int from "a/b"',
    ],
)
def test_sql_reaches_nothing_else(store, cli, sql):
    write_rows("secret.jsonl", [{"input": "hidden"}])
    for flags in ("", "--name new"):
        assert cli(f"query {flags}", sql, status=128).out == ""
    assert sorted(path.name for path in Path().iterdir()) == [".cas", "secret.jsonl"] and len(store.ls()) == 1


def test_typed_columns_runs_and_a_steps_table(store, cli):
    store.add(pa.table({"input": ["a", "b"], "t": pa.array([0, 86400], pa.timestamp("s"))}), name="typed")
    store.filter("typed", name="later", where="day(t) = 2")
    assert store.query("select t + interval 1 day as t from later") == [{"t": "1970-01-03T00:00:00"}]
    for n in (0, 1):
        store.add_run([{**ROWS[n], "out": "x"}], run="r", output="out")
    cli("derive --in x=a/b --format x=csv --out o.csv -- cp {x} o.csv")
    assert json.loads(cli("query", "select count(*) as n from r join step using (question)").out) == {"n": 2}


@pytest.fixture
def split_problems(store):
    store.add(problems(120), name="g")
    return store.split("g").counts


@pytest.mark.parametrize(
    "columns",
    [
        "'Q: ' || question as question, answer",
        "'Explain the number ' || answer as question, question as answer",
        "replace(question, ' ', '_') as question, answer",
        "reverse(question) as question, answer",
        "[{'role': 'user', 'content': question}, {'role': 'assistant', 'content': answer}] as messages",
    ],
)
def test_a_reworded_row_keeps_its_pile_whatever_the_ref_named_before(store, split_problems, columns):
    store.query(f'select {columns} from "g:train"', name="w")
    assert len(store.dataset("w:train")) == split_problems["train"]
    store.query(f"select {columns} from g", name="w")
    for pile in split_problems:
        own = store.query(f'select {columns} from "g:{pile}"', purpose="checking")
        assert store.dataset(f"w:{pile}", purpose="checking")[:] == own


def test_a_source_that_is_split_later_decides_too(store):
    store.add(problems(60), name="g")
    store.query("select reverse(question) as question, answer from g", name="w")
    store.filter("w", name="few", sample=40)
    store.split("g")
    in_train = {row["answer"] for row in store.dataset("g:train")}
    assert {row["answer"] for row in store.dataset("few:train")} <= in_train
    assert {row["answer"] for row in store.dataset("w:train")} == in_train


def test_rows_of_an_unsplit_source_are_drawn(store, split_problems):
    store.add(problems(60, seed=1), name="other")
    store.query("select 'Q: ' || question as question, answer from g union all from other", name="w")
    counts = store.split("w").counts
    assert all(split_problems[pile] < count < split_problems[pile] + 40 for pile, count in counts.items())


def test_rows_that_mix_piles_have_none(store, split_problems, cli):
    joined = 'select a.question || b.question as question, a.answer from "g:train" a positional join "g:test" b limit 5'
    assert "has no piles" in cli("query --name w --purpose shots", joined).err
    assert "several piles" in cli("export w:train", status=128).err


def test_reworded_test_rows_are_logged_from_the_start_and_named_in_the_card(store, split_problems, cli):
    store.query('select reverse(question) as question, answer from "g:test"', name="w", purpose="rewording")
    cli("export w")
    assert (store.access_log()[-1].action, store.access_log()[-1].test_rows) == (
        "export",
        {"v1": split_problems["test"]},
    )
    assert "Test rows were among those taken from g:test" in cli("describe w --format markdown").out


def test_an_empty_source_has_its_columns_and_a_typo_is_named(store, split_problems, cli):
    store.filter("g", name="none", where="false")
    assert store.query("select count(*) as n from (from none union all from g)") == [{"n": 120}]
    failed = cli("query", "select questoin from g", status=128)
    assert "questoin" in failed.err and "question, answer" in failed.hint


def test_fields_that_differ_only_in_case_are_refused(store, cli):
    store.add([{"input": "a", "Tag": "x"}, {"input": "b", "tag": "y"}], name="d")
    assert "are the same" in cli("filter d --name f --where", "tag = 'y'", status=128).err
    assert "are the same" in cli("query", "from d", status=128).err
    assert store.query("select input, interval 3 day as t from d limit 1") == [{"input": "a", "t": "3 days"}]
