"""`audit` beside decon, and the guard of `split`. Name a Python that has `decontaminate` in DECON_PYTHON."""

import json
import os
from pathlib import Path

from tests.bench import data
from tests.bench import rows as generators
from tests.bench.harness import best, report, scratch, seconds, seconds_and_megabytes
from tests.support import CORPUS, write_rows

DECON = """
import decon
decon.detect(decon.Config("training", "evals", "reports", content_key="question"))
"""


def auditing(options):
    path = data.shaped(options)
    with scratch(path):
        megabytes = path.stat().st_size / 1e6
        seconds(f"cas add {path.name} --name d && cas add {CORPUS}/gsm8k/test.jsonl --name t")
        ours = report("audit against GSM8K's 1,319", best("cas audit d --against t", options.runs, status=None), "s")
        one = best("taskset -c 0 cas audit d --against t", 1, status=None)
        report("  on one core", megabytes / one, "MB/s", at_least=25)
        if python := os.environ.get("DECON_PYTHON"):
            _lay_out_for_decon(path)
            report("  decon / audit", seconds(f"{python} run.py") / ours, "x", at_least=4)
        for count in (100_000, 400_000):
            generators.write_rows("many.jsonl", count, seed=9)
            seconds("cas add many.jsonl")
            took, memory = seconds_and_megabytes("cas audit d --against many; [ $? -le 1 ]")
            report(f"against {count:,} other rows ({took:.0f} s)", memory, "MB", at_most=1000)


def _lay_out_for_decon(path):
    for folder in ("training", "evals"):
        os.mkdir(folder)
    seconds(f"split -n l/8 --additional-suffix .jsonl {path.name} training/")  # it gives each file to one core
    rows = enumerate(map(json.loads, (CORPUS / "gsm8k/test.jsonl").read_text().splitlines()))
    tests = (
        {**row, "eval_key": "gsm8k", "eval_instance_index": number, "doc_id": number, "split": "test"}
        for number, row in rows
    )
    write_rows("evals/gsm8k.jsonl", ({**test, "fingerprint": str(test["doc_id"])} for test in tests))
    Path("run.py").write_text(DECON)
