"""Importing runs, and `scores` and `compare` of them, each against one import."""

import json
import random
from pathlib import Path

import cas
from cas.evaluation import verdicts
from cas.evaluation.definitions import criterion_of, judge_of
from cas.evaluation.judging import keep_judged
from cas.evaluation.runs import Run
from cas.support.batching import batched
from tests.bench import data
from tests.bench.harness import best, report, scratch, seconds, seconds_and_megabytes

CRITERION, JUDGE = {"name": "right", "question": "Right?"}, {"adapter": "dice", "model": "dice", "template": ""}


def _answers(options, model, shape):
    def write(path):
        chance = random.Random(model)
        with open(data.shaped(options)) as rows, open(path, "w") as file:
            for at, row in enumerate(map(json.loads, rows)):
                said, score = f"{model} says {chance.random()}", chance.random()
                sample = {"doc_id": at, "doc": row, "target": row["answer"], "resps": [[said]], "filter": "none"}
                sample |= {"filtered_resps": [said], "metrics": ["f1"], "f1": score}
                file.write(json.dumps(sample if shape == "log" else row | {"output": said, "f1": score}) + "\n")

    return data.made(f"{shape}-{model}-{options.rows}.jsonl", write)


def _give_verdicts(name):
    """In bulk, since `judge` syncs each one."""
    store, chance = cas.open()._opened(), random.Random(name)
    run, records = Run(store, name), [criterion_of(store, CRITERION), *judge_of(JUDGE)]
    suffix = verdicts.key_suffix(*(record.id for record in records))
    for batch in batched(sorted(run.entries(run.distinct()), key=lambda entry: entry.content), 50_000):
        with store.write() as txn:
            keep_judged(txn, run.id, records)
            for entry in batch:
                verdicts.add_if_new(txn, entry.content + suffix, chance.choice(["PASS", "FAIL"]), None, entry.id)


def _tabulate(label, imported, runs):
    for line in ("cas scores a", "cas scores a b", "cas compare a b"):
        report(f"{label}: {line} / one import", best(line, runs) / imported, at_most=1)
    report("  peak of compare", seconds_and_megabytes("cas compare a b")[1], "MB", at_most=1000)
    report("  peak of scores", seconds_and_megabytes("cas scores a b")[1], "MB", at_most=1000)


def traces(options):
    for label, shape in (("recorded scores", "rows"), ("verdicts", "rows"), ("lm-eval", "log")):
        a, b = (_answers(options, model, shape) for model in "ab")
        flags = "--output output" * (shape == "rows")
        with scratch(a, b):
            imported = report("import", best(f"cas add {a.name} --run a {flags}", 2, "rm -rf .cas"), "s")
            seconds(f"cas add {b.name} --run b {flags}")
            for name in "ab":
                if label == "verdicts":
                    _give_verdicts(name)
                elif shape == "rows":
                    seconds(f"cas judge {name} --score f1")
            _tabulate(label, imported, options.runs)
            if label == "verdicts":
                for file, fields in (("c.json", CRITERION), ("j.json", JUDGE)):
                    Path(file).write_text(json.dumps(fields))
                cached = best("cas judge a --criterion c.json --judge j.json -- false", 1)
                report("fully cached judge / one import", cached / imported, at_most=2)
            elif shape == "rows":
                added = best(f"cas add {a.name} --name d", 2, "rm -rf .cas")
                report("import / add as examples", imported / added, at_most=1.5)
