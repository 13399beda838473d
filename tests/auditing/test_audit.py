import json
from pathlib import Path

import pytest

from tests.support import corpus, questions, read_rows, write_rows

TRAIN = "derive --kind model --out m FLAGS -- touch m"


def chat(text):
    return {"messages": [{"role": "user", "content": f"Solve: {text}\nThink."}, {"role": "assistant", "content": "ok"}]}


def test_gsm8k(cli):
    cli("add", corpus("gsm8k/test.jsonl"), corpus("gsm8k/train.jsonl"))
    cli("add", write_rows("wrapped.jsonl", [chat(row["question"]) for row in read_rows(corpus("gsm8k/test.jsonl"))]))
    seen = cli("audit wrapped --against test --json", status=1).json
    assert (seen["verdict"], seen["seen"], seen["total"]) == ("SEEN", 1319, 1319)
    match = {"place": "wrapped.jsonl, line 8", "against_row": 8, "by": "text", "score": 1, "found": None, "item": None}
    assert seen["findings"][0]["matches"][7] == match
    clean = cli("audit train --against test --exact").out
    assert clean.startswith("NOT FOUND")
    assert "7,473 rows" in clean


QUESTION = 'Où est le "café" / la gare,\nsvp?'


@pytest.mark.parametrize(
    ("row", "by"),
    [
        ({"input": QUESTION, "target": "a"}, "example"),
        ({"prompt": QUESTION}, "input"),
        ({"input": "a paraphrase", "group_id": "g"}, "group"),
        ({"input": "x", "note": {"deep": [f"<{QUESTION}>"]}}, "text"),
        (chat(QUESTION.replace("é", "e\u0301").replace("\n", "\r\n").replace("gare", "GARE")), "text"),
        ({"input": json.dumps({"q": QUESTION, "n": 1})}, "text"),
        ({"input": "x", "target": "Why?"}, "text"),
        ({"input": "Why? Because. See problem 12 and 3problem 1."}, None),
    ],
)
def test_ways_of_being_seen(store, row, by):
    tests = [{"input": QUESTION, "target": "a", "group_id": "g"}, {"input": "Why?"}, {"input": "problem 1"}]
    store.add(write_rows("test.jsonl", tests))
    store.add(write_rows("train.jsonl", [row]))
    audit = store.audit("train", against="test")
    assert [match.by for finding in audit.findings for match in finding.matches] == ([by] if by else [])
    assert audit.verdict == ("SEEN" if by else "NOT FOUND")


def test_a_shared_system_prompt_is_no_finding(store):
    def chats(rows):
        system = {"role": "system", "content": "You are a helpful assistant who answers briefly and well."}
        return [{"input": [system, {"role": "user", "content": row["question"]}]} for row in rows]

    store.add(write_rows("test.jsonl", chats(questions(1))))
    store.add(write_rows("train.jsonl", chats(questions(5, start=10))))
    assert store.audit("train", against="test").verdict == "NOT FOUND"


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        ("--in x=d:train", "NOT FOUND"),
        ("--in x=d:train --in y=notes.txt --code notes.txt", "NOT FOUND"),
        ("--in x=d", "SEEN"),
        ("--in x=features", "SEEN"),
        ("--code d.jsonl", "SEEN"),
        ("--in x=dump.txt", "SEEN"),
        ("--in x=d:train --in base=weights.bin", "UNKNOWN"),
        ("--code weights.bin", "UNKNOWN"),
        ("--source db", "UNKNOWN"),
        ("--untracked notes.txt", "UNKNOWN"),
    ],
)
def test_models(cli, flags, verdict):
    cli("add", write_rows("d.jsonl", questions(60)))
    cli("split d")
    cli("derive --kind features --in rows=d --out f -- sh -c 'wc <{rows} >f'")
    Path("notes.txt").write_text("nothing to see")
    Path("dump.txt").write_text(" ".join(row["question"] for row in questions(60)))
    Path("weights.bin").write_bytes(b"\x80\x00")
    cli(TRAIN.replace("FLAGS", flags))
    for name in ("model", "model:m"):
        audit = cli(f"audit {name} --against d:test --json", status=verdict != "NOT FOUND").json
        assert audit["verdict"] == verdict
    if flags == "--in x=features":
        assert [step.split()[0] for step in audit["findings"][0]["path"]] == ["model:m", "model", "features", "d"]


def test_an_imported_model_is_unknown(cli):
    cli("add", write_rows("d.jsonl", questions(3)))
    Path("model.bin").write_text("looks like text")
    cli("add model.bin")
    assert cli("audit model --against d", status=1).out.startswith("UNKNOWN")


def test_piles_of_a_derived_dataset(cli):
    cli("add", write_rows("raw.jsonl", questions(80)))
    cli("derive --kind clean --in r=raw --out c.jsonl -- sh -c 'head -70 {r} >c.jsonl'")
    cli("split clean")
    cli(TRAIN.replace("FLAGS", "--in x=clean:train"))
    cli("audit model --against clean:test")
