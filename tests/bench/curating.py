"""`show`, `grep` and `filter` against an add; and `--dedupe near` beside rensa, and on public questions."""

import json
import os
import tarfile
from pathlib import Path

import numpy as np

import cas
from cas.curation.rules import clusters_of
from cas.datasets.read.dataset import load_dataset
from cas.store.rows.row_reader import load_numbers
from tests.bench import data
from tests.bench.harness import best, report, scratch, seconds, seconds_and_megabytes, stored
from tests.support import CORPUS

RENSA = """
import json, sys
from rensa import RMinHash, RMinHashLSH
def pairs(line):
    words = json.loads(line)["question"].lower().split()
    return list(map(" ".join, zip(words, words[1:])))
index, texts = RMinHashLSH(0.5, 60, 20), map(pairs, open(sys.argv[1]))
if sys.argv[2] == "flags":  # whatever shares a band with another, alike or not
    print(sum(index.query_duplicate_flags_matrix_one_shot(RMinHash.digest_matrix_from_token_sets(texts, 60, 1))))
else:
    index.insert_many(hashes := RMinHash.from_token_sets(texts, 60, 1))
    print(sum(any(o < n and h.jaccard(hashes[o]) >= 0.5 for o in index.query(h)) for n, h in enumerate(hashes)))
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
    for goal, share, target in (("flags", 1, None), ("clusters", 0.1, 2)):  # its clusters take quadratic time here
        with scratch(path := data.shaped(options, share=share)):
            ours = seconds(f"cas add {path.name} --name d && cas filter d --name new --dedupe near")
            Path("run.py").write_text(RENSA)
            theirs = seconds(f"$PEERS_PYTHON run.py {path.name} {goal}")
            report(
                f"rensa's {goal} / add and --dedupe near ({ours:.1f} s), {path.name}",
                theirs / ours,
                "x",
                at_least=target,
            )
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
        files = {os.path.normpath(each.name): archive.extractfile(each).read() for each in archive if each.isfile()}

    def questions(*names):
        return [json.loads(line)["question"] for name in names for line in files[f"{name}.jsonl"].splitlines()]

    gsm8k, hard = questions("gsm8k/test", "gsm8k/clean"), questions("gsm8k/gsm_hard")
    merged = _clusters(distinct := list(dict.fromkeys(gsm8k))) != np.arange(len(distinct))
    report("GSM8K's questions that are merged", 100 * np.mean(merged), "%", at_most=1)
    found, originals = _clusters(gsm8k + hard), json.loads(files["truth.json"])["gsm8k"]["gsm_hard"]["items"]
    report("GSM-Hard's, with their originals", 100 * np.mean(found[len(gsm8k) :] == found[originals]), "%", at_least=85)
    largest = np.bincount(_clusters(questions("mmlu/test", "mmlu/clean"))).max()
    report("MMLU's largest cluster", largest, at_most=50)
