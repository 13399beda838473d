"""A store that has grown old: many small versions of one ref, each of them split."""

import json
import random
import shutil
import time
from pathlib import Path

import cas
from tests.bench.harness import best, report, scratch

ROWS_AT_FIRST, ROWS_A_VERSION = 3000, 20


def row(rng, number, words):
    text = " ".join(
        rng.choice(("river", "town", "north", "bridge", "mill", "old", "past", "hill")) for _ in range(words)
    )
    return json.dumps({"question": f"{number}: {text}?", "answer": str(rng.random())[:6]}) + "\n"


def growing(rng, rows, _):
    """The file reaches 1.7 MB at the 1,000th version."""
    rows += [row(rng, len(rows) + n, 9) for n in range(ROWS_A_VERSION)]


def edited(rng, rows, version):
    """The file has 1.7 MB throughout."""
    rows += [row(rng, n, 100) for n in range(len(rows), ROWS_AT_FIRST)]
    for place in rng.sample(range(len(rows)), ROWS_A_VERSION):
        rows[place] = row(rng, f"{version}.{place}", 100)


def measure():
    catalogue = sum(path.stat().st_size for path in Path(".cas").glob("data.*.mdb"))
    fresh = "rm -rf remote .cas/tmp/* && mkdir remote"
    figures = {"catalogue": catalogue / 1e6, "gc": best("cas gc"), "fsck": best("cas fsck")}
    shutil.copytree(".cas", "copy/.cas")
    figures["push"] = best("cd copy && cas push", 2, f"cd copy && {fresh} && cas remote add origin remote")
    figures["clone"] = best("cas clone copy/remote clone", 2, "rm -rf clone")
    figures["gc --delete"] = best("cd copy && cas gc --delete", 1)
    shutil.rmtree("copy")
    return figures


def ageing(options):
    for change in (growing, edited):
        rng, rows, figures = random.Random(0), [], {}
        with scratch():
            store = cas.init(".")
            for version in range(1, 1001):
                change(rng, rows, version)
                Path("d.jsonl").write_text("".join(rows))
                start = time.perf_counter()
                store.split(store.add("d.jsonl"))
                if version in (100, 1000):
                    figures[version] = {"add and split": time.perf_counter() - start, **measure()}
            for name, late in figures[1000].items():
                early = figures[100][name]
                report(f"{change.__name__}: {name}, {early:.2f} to {late:.2f}", late / early, "x", at_most=12)
            report(f"{change.__name__}: the catalogue", figures[1000]["catalogue"], "MB", at_most=10)
