"""What gets through a step."""

import subprocess
import sys

import pytest

from tests.support import problems, write, write_rows

BENCH, CLEAN = problems(10), problems(60, 1)
HEAD = """import csv, json, sys
rows, bench = ([json.loads(line) for line in open(path)] for path in sys.argv[1:3])
kept = [row for row in rows if row["question"] not in {each["question"] for each in bench}]
def put(rows): open(sys.argv[3], "w").writelines(json.dumps(row, separators=(",", ":")) + "\\n" for row in rows)
"""
PICKS = {
    "c.jsonl": "put(kept[::-1])",
    "chat.jsonl": "put({'messages': [{'role': 'user', 'content': row['question']}]} for row in kept)",
    "c.csv": "csv.writer(open(sys.argv[3], 'w')).writerows([['question', 'answer'], *(r.values() for r in kept)])",
    "c.txt": "open(sys.argv[3], 'w').writelines(row['question'] + '\\n' for row in kept)",
}
TEMPLATE = "put({'text': 'Solve this: ' + row['question']} for row in kept)"


@pytest.fixture(autouse=True)
def data(cli):
    cli(
        "add",
        write_rows("bench.jsonl", BENCH),
        write_rows("mix.jsonl", BENCH[:2] + CLEAN),
        write_rows("pure.jsonl", CLEAN),
    )


def model_on(cli, source, out="c.jsonl", rows="mix", flag="--in"):
    write({"s.py": HEAD + source})
    cli(f"derive --kind clean --in m={rows} {flag} b=bench --out {out} -- {sys.executable} s.py {{m}} {{b}} {out}")
    cli("derive --kind model --in d=clean --out m -- touch m")


def audit(cli, name="model", flags=""):
    return cli.unchecked(f"audit {name} --against bench --json {flags}").json


@pytest.mark.parametrize("out", PICKS)
def test_dropped_rows_are_no_finding(cli, out):
    model_on(cli, PICKS[out], out)
    assert audit(cli)["verdict"] == "NOT FOUND"
    cli(f"derive --kind model --name by-word --out m -- sh -c 'wc {out} >m'")
    assert audit(cli, "by-word")["verdict"] == "NOT FOUND"


def test_only_what_got_through_is_seen(cli):
    model_on(cli, "put(rows[1:])")
    for name in ("model", "clean", "clean:c.jsonl"):
        assert [(found := audit(cli, name))["verdict"], found["seen"], found["unknown"]] == ["SEEN", 1, []]


@pytest.mark.parametrize(
    ("rows", "flag", "verdict"),
    [("pure", "--in", "UNKNOWN"), ("pure", "--filter-by", "NOT FOUND"), ("mix", "--filter-by", "UNKNOWN")],
)
def test_new_text_may_be_a_rewording(cli, rows, flag, verdict):
    model_on(cli, TEMPLATE, rows=rows, flag=flag)
    found = audit(cli)
    assert (found["verdict"], [gap["name"] for gap in found["unknown"]]) == (
        verdict,
        ["clean"] * (verdict == "UNKNOWN"),
    )
    assert audit(cli, flags="--trust clean")["verdict"] == "NOT FOUND"


def test_a_doubt_passes_through_a_filter(cli):
    model_on(cli, TEMPLATE)
    cli("derive --kind head --in d=clean --out h.jsonl -- sh -c 'head -5 {d} >h.jsonl'")
    assert audit(cli, "head")["verdict"] == "UNKNOWN"


def test_another_field_of_a_test_row_is_no_pick(cli):
    cli("add", write_rows("both.jsonl", [{**row, "other": row["question"][::-1]} for row in BENCH]))
    model_on(cli, "put({'input': row['other']} for row in rows)", rows="both", flag="--filter-by")
    assert audit(cli)["verdict"] == "UNKNOWN"


def test_features_hold_what_they_were_made_from(cli):
    model_on(cli, "put({'input': list(row['question'].encode())} for row in rows)")
    cli("derive --kind head --in d=clean --out h.jsonl -- sh -c 'head -5 {d} >h.jsonl'")
    assert [audit(cli, name)["seen"] for name in ("model", "head")] == [10, 10]


@pytest.mark.parametrize(
    ("source", "rows", "flag"),
    [
        ("put({'input': list(row['question'].encode())} for row in kept)", "mix", "--filter-by"),
        ("put({**row, 'ids': list(b['question'].encode())} for row, b in zip(kept, bench))", "pure", "--in"),
        ("put({**row, 'h': rows[0]['question'].encode().hex()} for row in kept)", "mix", "--filter-by"),
    ],
)
def test_codes_that_may_or_may_not_hold_an_item(cli, source, rows, flag):
    model_on(cli, source, rows=rows, flag=flag)
    assert audit(cli)["verdict"] == "UNKNOWN"


def test_counts_beside_the_picked_rows_change_nothing(cli):
    source = (
        "import os; os.mkdir('o'); sys.argv[3] = 'o/kept.jsonl'; put(kept); json.dump({'n': 2}, open('o/n.json', 'w'))"
    )
    model_on(cli, source, "o")
    assert audit(cli)["verdict"] == "NOT FOUND"


def test_the_answer_says_that_it_rests_on_a_filter(cli):
    model_on(cli, TEMPLATE, rows="pure", flag="--filter-by")
    assert "given the inputs with --filter-by" in cli("audit model --against bench").out


def test_no_rows_are_no_test_set(cli):
    cli("split bench --as test")
    assert "no rows" in cli("audit mix --against bench:train", status=129).err


def test_a_model_is_not_cleared_by_calling_its_data_a_filter(cli):
    cli("derive --kind model --filter-by b=bench --out m -- touch m")
    assert audit(cli)["verdict"] == "UNKNOWN"


def test_trust_accepts_one_named_gap_and_hides_no_finding(cli):
    write({f"base/{number}.bin": "x" * number for number in range(30)})
    cli("add base")
    cli("derive --kind model --in b=base --in d=pure --source db --out m -- touch m")
    assert sorted(gap["name"] for gap in audit(cli)["unknown"]) == ["base", "db"]
    assert audit(cli, flags="--trust base")["verdict"] == "UNKNOWN"
    assert "trusted" in cli("audit model --against bench --trust base --trust db").out
    assert "no gap" in cli("audit model --against bench --trust bse", status=128).err
    assert audit(cli, "mix", "--trust mix")["verdict"] == "SEEN"


def test_several_test_sets(cli):
    cli("add", write_rows("bench2.jsonl", problems(5, 9)))
    for flags in ("--against bench2 --against bench", "--against 'ben*'"):
        found = cli(f"audit mix {flags} --json", status=1).json
        assert {each["against"]: each["verdict"] for each in found["results"]} == {
            "bench": "SEEN",
            "bench2": "NOT FOUND",
        }
    assert "bench2: NOT FOUND" in cli("audit mix --against 'ben*'", status=1).out
    cli("audit mix --against 'nothing*'", status=128)


def test_showing_is_a_logged_read(cli):
    cli("split bench --as test")
    assert BENCH[0]["question"] not in cli("audit mix --against bench:test --json", status=1).out
    assert "--purpose" in cli("audit mix --against bench:test --show", status=128).hint
    assert cli("access-log --json").json == []
    shown = cli("audit mix --against bench:test --show --purpose look", status=1).out
    assert shown.count(BENCH[0]["question"]) == 2
    assert [(entry["action"], entry["test_rows"]) for entry in cli("access-log --json").json] == [("audit", {"v1": 2})]


@pytest.mark.parametrize(
    ("value", "verdict"),
    [
        (repr([BENCH[0]["question"]]), "SEEN"),
        ("open('bench.jsonl').readlines()", "UNKNOWN"),
        ("['Be kind to all']", "NOT FOUND"),
    ],
)
def test_a_functions_values(cli, value, verdict):
    script = f"import cas\nV = {value}\ndef f(s): s.outputs['m'].write_text(str(len(V)))\n"
    write({"p.py": script + "cas.open().derive(f, kind='model', outputs=['m'])"})
    subprocess.run([sys.executable, "p.py"], check=True)
    assert audit(cli)["verdict"] == verdict
