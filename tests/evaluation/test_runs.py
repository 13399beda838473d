import re
import sys
from pathlib import Path

import pytest

from tests.support import (
    PROJECT,
    corpus,
    example_id,
    plain_id,
    plain_normal,
    questions,
    read_rows,
    segments,
    write_rows,
)

TIME = "2026-10-11T00:00:00+00:00"
EXAMPLES = PROJECT / "examples"
DEFINITIONS = f"--criterion {EXAMPLES}/criterion.json --judge {EXAMPLES}/judge.json"


def trace_id(example, run, output, repeat=0, contexts=None):
    return plain_id(["trace-v1", example, run, repeat, plain_normal(output), plain_normal(contexts)])


def trace_ids(cli, name):
    return [trace["id"] for trace in cli("export --records", name).rows]


def test_the_golden_trace(cli):
    write_rows("t.jsonl", [{"question": "question", "output": "answer"}])
    run = cli(f"add t.jsonl --run r --output output --model v1 --time {TIME}").out
    assert run == "5f3a9607198a19198da6247946d35b916ed457cd27a342db034a63e49ac98805"
    assert cli("rev-parse 4c16b7ee").out == "4c16b7ee9d06c8c57c1f698aa398ffa254b288cebf23360ca487465f557306c6"
    assert plain_id(cli("cat-file -p 4c16b7ee").json).startswith("4c16b7ee")
    write_rows("labels.jsonl", [{"trace_id": cli("rev-parse 4c16").out, "outcome": "pass"}])
    Path("c.toml").write_text('name = "correct"\nquestion = "Correct?"')
    label = cli("label r labels.jsonl --criterion c.toml --annotator human").out
    assert label == "4744312318ea7a6233b79d1e84470f84f01b9bd32eb5625c121f0b2e886a9190"
    assert "PASS on criterion 0912b342724c, by human" in cli("describe", label).out


def test_repeats_contexts_and_odd_values(cli, small_blocks):
    rows = [
        {
            "input": n,
            "out": [f"a{n}\r\n", {"p": 1e-7}] if n % 2 else "e\u0301",
            "ctx": [[], "c\r", ["x"], 0, None][n % 5],
            "k": n % 3,
        }
        for n in range(2500)
    ]
    rows[7]["nan"] = float("nan")
    run = cli("add --run r --output out --contexts ctx --repeat k", write_rows("t.jsonl", rows + rows[:9])).out
    expected = [
        trace_id(example_id(n), run, output, row["k"] + index, [None, ["c\r"], ["x"], [0], None][n % 5])
        for n, row in enumerate(rows)
        for index, output in enumerate(row["out"] if n % 2 else [row["out"]])
    ]
    assert trace_ids(cli, "r") == expected
    assert cli("rev-parse", *(id[:12] for id in expected[::50])).out.split() == expected[::50]
    assert cli("describe --json", expected[-1]).json["place"]["line"] == 2500
    write_rows("bad.jsonl", [rows[0], {"input": 1, "out": None}])
    assert "line 2: the output field 'out'" in cli("add bad.jsonl --run r --output out", status=128).err
    cli("fsck")


def test_a_name_keeps_its_run(cli):
    rows = [{**row, "output": "x"} for row in questions(9)]
    run = cli("add --run r --output output", write_rows("t.jsonl", rows[:5])).out
    files = segments()
    again = cli("add t.jsonl --run r --output output --json").json
    assert (again["id"], again["changed"], again["new_rows"], segments()) == (run, False, 0, files)
    assert cli("add --run r --output output", write_rows("t.jsonl", rows[3:])).out == run
    assert (len(trace_ids(cli, "r")), cli("export r").rows) == (9, rows)
    cli("add t.jsonl --run r --output output --model other", status=128)

    cli("add --run s --output output", write_rows("s.jsonl", [{**rows[0], "output": "y"}, *rows[1:7]]))
    assert cli("diff r s").out.splitlines() == ["added: 0", "removed: 2", "changed: 1", "unchanged: 6"]
    cli("add", write_rows("d.jsonl", questions(2)))
    assert cli("audit r --against d --json", status=1).json["seen"] == 2
    cli("rm s")
    assert len(cli("gc --delete --grace 0d --purge --json").json["released"]) == 1
    cli("fsck")


def test_rows_that_do_not_join_are_reported(cli):
    cli("add", write_rows("d.jsonl", [*questions(2), {**questions(1)[0], "answer": "another"}]))
    write_rows("t.jsonl", [{"question": row["question"], "output": "x"} for row in questions(3)])
    added = cli("add t.jsonl --run r --output output --against d --json").json
    assert added["traces"] == 1
    assert [(row["line"], row["cause"].split()[3]) for row in added["unmatched"]] == [(1, "2"), (3, "none")]


def test_two_models_on_gsm8k(cli):
    solutions, tests = corpus("gsm8k/example_model_solutions.jsonl"), read_rows(corpus("gsm8k/test.jsonl"))
    cli("add", corpus("gsm8k/test.jsonl"))
    answers = {row["question"]: float(row["answer"].rpartition("####")[2].replace(",", "")) for row in tests}
    right = []
    for model in ("175b_verification", "6b_finetuning"):
        added = cli(f"add --json --run {model} --output {model}.solution --against test", solutions).json
        assert (added["traces"], added["unmatched"]) == (1319, [])
        cli(f"judge {model} {DEFINITIONS} -j 2 -- {sys.executable} {EXAMPLES}/exact_answer.py")
        numbers = [
            re.findall(r"-?\d+(?:\.\d+)?", row[model]["solution"].replace(",", "")) for row in read_rows(solutions)
        ]
        right.append(
            [
                bool(n) and float(n[-1]) == answers[row["question"]]
                for n, row in zip(numbers, read_rows(solutions), strict=True)
            ]
        )
    (row,) = cli("compare 175b_verification 6b_finetuning --json").json
    pairs = list(zip(*right, strict=True))
    assert [row[key] for key in ("a", "b", "wins", "losses", "examples")] == [
        *map(sum, right),
        pairs.count((True, False)),
        pairs.count((False, True)),
        1319,
    ]
    assert 0 < row["interval"][0] < row["difference"] < row["interval"][1]


@pytest.mark.parametrize("name", ["baseline", "baseline2"])
def test_rag_runs_with_contexts(cli, name):
    path = corpus(f"azure-rag/{name}_eval_results.jsonl")
    run = cli("add --run r --output answer --contexts context", path).out
    rows = read_rows(path)
    expected = [trace_id(example_id(r["question"], r["truth"]), run, r["answer"], 0, [r["context"]]) for r in rows]
    assert trace_ids(cli, "r") == list(dict.fromkeys(expected))
    assert cli("export r").data == path.read_bytes()
    judged = cli("judge r --score gpt_relevance --pass-at 4 --json").json
    assert judged["outcomes"]["PASS"] == sum((row["gpt_relevance"] or 0) >= 4 for row in rows)


def test_a_run_that_was_removed_comes_back_with_the_files_that_are_left(cli):
    def add(input):
        path = write_rows("run.jsonl", [{"input": input, "out": "x", "score": 1}])
        return cli("add --run r --output out --time 2026-10-11", path)

    add("first")
    cli("rm r")
    assert "has its 1 file(s) too" in add("second").err
    cli("rm r")
    cli("gc --delete --grace 0d")
    assert "too" not in add("third").err
    assert (cli("export r").json["input"], cli("export r").err) == ("third", "")
    assert cli("judge r --score score --json").json["traces"] == 1
