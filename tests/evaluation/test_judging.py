import asyncio
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from cas.errors import BadInputError, CasError
from cas.evaluation.definitions import judge_of
from cas.evaluation.statistics import clustered_spread, t_quantile
from tests.support import CAS, PROJECT, plain_id, questions

CRITERION = {"name": "correct", "question": "Correct?"}
JUDGE = {"adapter": "api", "model": "m", "template": "a\nb"}
FILES = ["--criterion", f"{PROJECT}/examples/criterion.json", "--judge", f"{PROJECT}/examples/judge.json"]
COUNTING = """
import json, os, sys, time
for line in sys.stdin:
    trace = json.loads(line)
    with open("calls", "a") as calls:
        calls.write(trace["trace_id"] + "\\n")
    time.sleep(float(sys.argv[1]))
    trouble = trace["output"] if os.path.exists("trouble") else ""
    if trouble == "crash":
        sys.exit(3)
    if trouble == "hang":
        time.sleep(60)
    if trouble == "chatter":
        print("thinking")
    print(json.dumps({"trace_id": trace["trace_id"], "outcome": "maybe" if trouble == "garbage" else "PASS"}))
    if os.path.exists("once"):
        break
"""


def add_run(store, name="r", outputs=None, **options):
    outputs = outputs or [str(n) for n in range(60)]
    rows = [{**row, "output": output} for row, output in zip(questions(len(outputs)), outputs, strict=True)]
    return store.add_run(rows, run=name, output="output", **options)


def judge(store, run="r", function=lambda trace: True, **options):
    return store.judge(run, function, criterion=CRITERION, judge=JUDGE, **options)


def counting(*flags, delay=0.0):
    Path("judge.py").write_text(COUNTING)
    return ["judge", "r", *FILES, *flags, "--", sys.executable, "judge.py", str(delay)]


def calls():
    return Path("calls").read_text().split() if Path("calls").exists() else []


def test_judge_ids():
    plain = plain_id(["judge-v1", "api", "m", "a\nb", 1, {}, []])
    Path("t.txt").write_bytes(b"a\r\nb")
    Path("j.toml").write_text('adapter = "api"\nmodel = "m"\ntemplate_file = "t.txt"\nwrappers = ["cache", "retry"]')
    assert judge_of(JUDGE)[-1].id == judge_of("j.toml")[-1].id == plain
    strict = judge_of(
        {**JUDGE, "wrappers": [{"name": "strict", "config": {"n": 2}}, {"name": "log", "changes_answers": False}]}
    )
    assert strict[-1].id == plain_id(["judge-wrapper-v1", plain, "strict", {"n": 2}])
    with pytest.raises(BadInputError, match="temprature"):
        judge_of({**JUDGE, "temprature": 0})


def test_a_killed_judge_repeats_only_calls_in_flight(store, cli):
    add_run(store)
    rng, words = random.Random(1), counting("-j", "2", delay=0.01)
    for _ in range(4):
        committed, before = {pair["trace_id"] for pair in store.pairs("r", purpose="test")}, len(calls())
        process, goal = subprocess.Popen([*CAS, *words], start_new_session=True), before + rng.randint(1, 9)
        while len(calls()) < goal and process.poll() is None:
            time.sleep(0.003)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        assert committed.isdisjoint(calls()[before:])
    assert cli("", *words).out.startswith("PASS: 60")
    assert len(set(calls())) == 60
    assert len(calls()) <= 60 + 4 * 2


def test_two_processes_do_not_both_pay(store):
    add_run(store)
    racers = [subprocess.Popen([*CAS, *counting("-j", "2", delay=0.03)], stdout=subprocess.PIPE) for _ in range(2)]
    assert [racer.communicate()[0].split()[:2] for racer in racers] == [[b"PASS:", b"60"]] * 2
    assert set(Counter(calls()).values()) == {1}


def test_a_failure_loses_nothing_else_and_is_not_cached(store, cli):
    add_run(store, outputs=["a", "crash", "b", "garbage", "c", "hang", "d", "chatter", "e"])
    Path("trouble").touch()
    judged = cli("", *counting("--json", "--timeout", "3"), status=1).json
    assert (judged["new"], len(judged["failures"])) == (5, 4)
    Path("trouble").rename("once")  # and a judge that takes one trace at a time works too
    assert cli("", *counting("--json")).json["new"] == 4
    assert "cannot run" in cli("judge r --criterion", FILES[1], "--judge", _other_judge(), "--", "nope", status=128).err


def test_a_changed_program_stops_the_judge(store, cli):
    add_run(store, outputs=["a"])
    words = counting()
    Path("rules.py").write_text("STRICT = False")
    Path("judge.py").write_text("import rules" + COUNTING)
    first = cli("", "judge", "--json", *words[1:]).json["judge"]
    assert cli("", *words).status == 0
    Path("rules.py").write_text("STRICT = True")
    add_run(store, outputs=["a", "b"])
    assert "rules.py changed" in cli("", *words, status=128).err and len(calls()) == 1
    assert cli("", "judge", "--json", "--same-judge", *words[1:]).json["judge"] == first
    assert cli("", *words).status == 0 and len(calls()) == 2


def test_a_changed_function_stops_the_judge(store):
    def limited(limit):
        return lambda trace: int(trace["output"]) < limit

    add_run(store)
    judge(store, function=limited(10))
    assert judge(store, function=limited(10)).outcomes["PASS"] == 10
    with pytest.raises(CasError, match="limit changed"):
        judge(store, function=limited(20))
    newer = JUDGE | {"template_version": 2}
    assert store.judge("r", limited(20), criterion=CRITERION, judge=newer).outcomes["PASS"] == 20


def _other_judge():
    Path("other.json").write_text('{"adapter": "a", "model": "b", "template": ""}')
    return "other.json"


def test_another_run_reuses_verdicts_and_functions_may_be_async(store):
    async def slow(trace):
        await asyncio.sleep(9 if trace["output"] == "slow" else 0)
        return {"outcome": "FAIL", "note": trace["criterion"]["name"]}

    add_run(store)
    add_run(store, "s", ["0", "1", "other", "slow"])
    assert judge(store).new == 60
    judged = judge(store, "s", slow, jobs=2, timeout=0.5, same_judge=True)
    assert (judged.new, judged.outcomes, len(judged.failures)) == (1, {"PASS": 2, "FAIL": 1, "UNKNOWN": 0}, 1)
    assert store.pairs("s", purpose="test")[2]["verdicts"][0]["note"] == "correct"


def test_labels_all_stand_and_outlive_rm(store, cli):
    store.add(questions(60), name="d")
    add_run(store, against="d")
    first = cli("export r --records").rows[0]
    Path("l.csv").write_text(
        f"trace_id,Outcome,annotator,note\n{first['id']},PASS,a,\n{first['id']},UNKNOWN,b,odd\nnope,PASS,c,\n"
    )
    assert "l.csv, line 4" in cli("label r l.csv", *FILES[:2], status=128).err
    Path("l.csv").write_text(Path("l.csv").read_text().rpartition("nope")[0])
    assert [cli("label r l.csv --json", *FILES[:2]).json["new"] for _ in range(2)] == [2, 0]
    judge(store)
    cli("pairs r", status=128)
    for name in "dr":
        store.rm(name)
    store.gc(delete=True, grace="0d", purge=True)
    assert store.fsck().faults == []
    trace = store.describe(first["id"])
    assert (trace["example"], trace["output"], trace["kept_by"]["root"]) == (
        first["example_id"],
        "0",
        "its labels or verdicts",
    )
    assert sorted(said["outcome"] for said in trace["labels"] + trace["verdicts"]) == ["PASS", "PASS", "UNKNOWN"]
    for name in (first["id"], first["run_id"], trace["verdicts"][0]["judge"], trace["labels"][0]["criterion"]):
        assert name in cli("describe", name).out


def test_the_cache_is_no_way_around_the_log(store, cli):
    store.add(questions(60), name="d")
    counts = store.split("d").counts
    add_run(store, against="d")
    assert judge(store, pile="dev").traces == counts["dev"]
    store.pairs("r", purpose="calibration")
    assert store.access_log() == []
    with pytest.raises(CasError, match="purpose"):
        judge(store, pile="test")
    judge(store, pile="test", purpose="final")
    assert judge(store, pile="test", purpose="again").new == 0
    trace = store.pairs("r", pile="test", purpose="look")[0]["trace_id"]
    store.compare("r", "r")
    assert not any(text in cli("describe --json", trace).out for text in ("PASS", "comes after"))
    cli("cat-file -p", trace)
    assert [entry.action for entry in store.access_log()] == ["judge", "judge", "pairs", "compare", "cat-file"]


def test_compare_respects_repeats_groups_and_tags(store):
    def compared(prefix, repeats, group):
        for name, limit in (("a", 30), ("b", 10)):
            rows = [
                {
                    "input": f"{prefix}{n}",
                    "group_id": group(n),
                    "tags": [f"t{n % 2}"],
                    "out": [str(n < limit)] * repeats,
                }
                for n in range(40)
            ]
            store.add_run(rows, run=prefix + name, output="out")
            judge(store, prefix + name, lambda trace: trace["output"] == "True")
        return store.compare(prefix + "a", prefix + "b")

    overall, *by_tag = compared("x", 1, lambda n: n)
    assert (overall.wins, overall.losses, overall.ties, overall.difference) == (20, 0, 20, 0.5)
    assert overall.interval == pytest.approx((0.5 - 0.16195, 0.5 + 0.16195), abs=1e-4)  # the paired t interval
    assert [(row.tag, row.examples, row.wins) for row in by_tag] == [("t0", 20, 10), ("t1", 20, 10)]
    assert compared("y", 5, lambda n: n)[0].interval == pytest.approx(overall.interval)
    assert compared("z", 1, lambda n: n // 10)[0].interval[0] < 0


def test_the_interval_covers_the_truth_with_clustered_data():
    assert [t_quantile(n) for n in (1, 2, 3, 10)] == pytest.approx([12.706, 4.303, 3.182, 2.228], rel=2e-3)
    rng, covered = random.Random(3), 0
    for _ in range(400):
        rates = [rng.random() for _ in range(25)]
        values = [(rng.random() < rate) - (rng.random() < 0.4) for rate in rates for _ in range(12)]
        low, high = clustered_spread(np.array(values), np.arange(300) // 12, None).interval
        covered += low <= 0.1 <= high
    assert 0.92 <= covered / 400 <= 0.98
