"""Erasing one row from 100 versions, each of which edits 0.1% of the rows before it."""

import json
import random

import cas
from tests.bench import data
from tests.bench.harness import best, report, scratch, seconds

MARK = "jane.doe@example.com"


def _write_store(source):
    def write(folder):
        folder.mkdir()
        store, lines, chance = cas.init(folder), source.read_bytes().splitlines(keepends=True), random.Random(0)
        row = json.loads(lines[middle := len(lines) // 2])
        lines[middle] = json.dumps(row | {"user": MARK}).encode() + b"\n"
        for version in range(100):
            for at in chance.sample(range(len(lines)), len(lines) // 1000):
                lines[at] = lines[at] if at == middle else lines[at].replace(b'": "', b'": "%d ' % version, 1)
            with open(folder / "d.jsonl", "wb") as file:
                file.writelines(lines)
            store.add(folder / "d.jsonl")
        (folder / "d.jsonl").unlink()

    return write


def erasing(options):
    versions = data.made(f"versions-{options.rows}", _write_store(source := data.shaped(options)))
    with scratch(source):
        add = report("add", best(f"cas add {source.name} --name d", 2, before="rm -rf .cas"), "s")
        for flag in (f"--text {MARK}", f"--where user={MARK}"):
            line = f"cas erase {flag} --reason request --delete"
            taken = report(
                f"erase {flag.split()[0]}", best(line, 1, f"rm -rf .cas; cp -r {versions}/.cas .; sync"), "s"
            )
            report("  in adds", taken / add, "x", at_most=10)
            report("  an add after it, in adds", seconds(f"cas add {source.name} --name e --skip-invalid") / add, "x")
