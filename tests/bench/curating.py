"""`show`, `grep` and `filter` against an add; and `--dedupe near` beside rensa, and on public questions."""

import json
import tarfile
from pathlib import Path

import numpy as np

import cas
from cas.curation.rules import clusters_of
from cas.datasets.read.dataset import load_dataset
from cas.store.rows.row_reader import load_numbers
from tests.bench import data
from tests.bench.harness import best, report, scratch, seconds, seconds_and_megabytes, stored
from tests.support import CORPUS, read_rows

RENSA = """
import json, sys
from rensa import RMinHash, RMinHashLSH
index, dropped = RMinHashLSH(0.5, 60, 20), 0
hashes = {}
for number, line in enumerate(open(sys.argv[1])):
    words = json.loads(line)["question"].lower().split()
    own = RMinHash(60, 1)
    own.update(list(map(" ".join, zip(words, words[1:]))))
    if any(own.jaccard(hashes[other]) >= 0.5 for other in index.query(own)):
        dropped += 1
    else:
        index.insert(number, own)
        hashes[number] = own
print(dropped)
"""


def curating(options):
    path = data.shaped(options)
    with scratch(path):
        add = report("add", best(f"cas add {path.name} --name d", 2, "rm -rf .cas"), "s")
        report("show", best("cas show d", options.runs), "s", at_most=1)
        word = json.loads(path.open().readline())["question"].split()[3]
        for pattern in ("zebra", "-i zebra", f"-c {word}", r"'\d{3}-\d{4}'", r"'\d{9}'"):
            report(f"grep {pattern} / add", best(f"cas grep {pattern} d", 2, status=None) / add, at_most=0.5)
        before = stored(".cas")
        for where in ("id % 2 = 0", "length(question) > 200"):
            line = f"cas filter d --name new --force --where '{where}'"
            report(f"filter --where '{where}' / add", best(line, options.runs) / add, at_most=0.5)
        report("  growth for each / file", 50 * (stored(".cas") - before) / path.stat().st_size, "%", at_most=1)
        for rule in ("--dedupe", "--sample 1000"):
            report(f"filter {rule} / add", seconds(f"cas filter d --name new {rule}") / add)
        report(
            "a query that counts by a field / add",
            seconds("cas query 'select id % 9, count(*) from d group by 1'") / add,
        )
        ours = report("add and --dedupe near", add + seconds("cas filter d --name new --dedupe near"), "s")
        Path("run.py").write_text(RENSA)
        report("  rensa / cas", seconds(f"$PEERS_PYTHON run.py {path.name}") / ours, "x", at_least=2)
    _on_public_questions()


def curating_at_scale(options):
    with scratch(path := data.shaped(options, share=10)):
        seconds(f"cas add {path.name} --name d")
        time, megabytes = seconds_and_megabytes("cas filter d --name new --dedupe near")
        report(f"--dedupe near of ten times the rows, in {time:.0f} s", megabytes, "MB", at_most=2000)


def _clusters(questions):
    with scratch():
        store = cas.init()
        dataset = load_dataset(opened := store._opened(), store.add(({"input": q} for q in questions), name="d").id)
        return clusters_of(opened, dataset, load_numbers(opened, dataset.contents))


def _on_public_questions():
    with tarfile.open(CORPUS.parent / "contamination" / "cases.tar.xz") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    print(*sorted(name for name in files if "gsm" in name or "mmlu" in name))
    gsm8k = list(
        dict.fromkeys(
            row["question"] for part in ("train", "test") for row in read_rows(CORPUS / f"gsm8k/{part}.jsonl")
        )
    )
    report(
        "GSM8K's questions that are merged", 100 * np.mean(_clusters(gsm8k) != np.arange(len(gsm8k))), "%", at_most=1
    )
