"""A store with every kind of object, and all that a user can see of one."""

import io
import shutil
from pathlib import Path

import numpy as np

from tests.support import questions, write_rows

CRITERION = {"name": "right", "question": "Is the answer right?"}
JUDGE = {"adapter": "function", "model": "equal", "template": "", "wrappers": ["majority"]}


def keep_even(space):
    lines = space.inputs["rows"].read_text().splitlines(keepends=True)
    space.outputs["even.jsonl"].write_text("".join(lines[::2]))


def count(space):
    space.outputs["count.txt"].write_text(str(len(space.inputs["rows"].read_text().splitlines())))


def fill(store, folder):
    folder = Path(folder)
    rows = [{**row, "group_id": f"g{n // 3}", "tags": [f"t{n % 2}"]} for n, row in enumerate(questions(90))]
    store.add(write_rows(folder / "quiz.jsonl", rows[:80]), name="quiz", message="first")
    store.split("quiz")
    store.add(write_rows(folder / "quiz.jsonl", [{**rows[0], "answer": "one"}, *rows[1:], rows[5]]), name="quiz")
    store.split("quiz")
    store.add(questions(12, start=500), name="published")
    store.split("published", salt="paper", as_pile="test")
    write_rows(folder / "docs" / "a" / "notes.txt", rows[:2])
    (folder / "docs" / "run.sh").write_text("#!/bin/sh\n")
    (folder / "docs" / "run.sh").chmod(0o755)
    (folder / "docs" / "empty").touch()
    store.add(folder / "docs", name="docs")
    weights = {"w": np.linspace(0, 1, 3000, dtype=np.float32), "steps": np.arange(3)}
    store.add_model(weights, name="weights")
    store.export("weights", folder / "model.safetensors")
    store.add(folder / "model.safetensors", name="checkpoint")
    store.add_stream("noise", schema={"x": "float"}, generator={"seed": 1})
    store.bump_source("events", "2027-01-01", fingerprint={"rows": 3})
    store.derive(keep_even, kind="filter", inputs={"rows": "quiz:train"}, outputs=["even.jsonl"], sources=["events"])
    store.derive(count, kind="count", inputs={"rows": "filter", "noise": "noise"}, outputs=["count.txt"])
    example = store.dataset("quiz:train", records=True)[0]["id"]
    store.add_prediction("weights", inputs={"x": example}, value=0.5)
    for run, wrong in (("small", 2), ("large", 5)):
        outputs = [
            {"question": r["question"], "out": r["answer"] if n % wrong else "?"} for n, r in enumerate(rows[:20])
        ]
        store.add_run(outputs, run=run, output="out", against="quiz", time="2027-01-01T00:00:00")
        store.judge(run, lambda trace: trace["output"] == trace["reference"], criterion=CRITERION, judge=JUDGE)
    traces = [pair["trace_id"] for pair in store.pairs("small", purpose="labelling")]
    store.label(
        "small", [{"trace_id": id, "outcome": "PASS"} for id in traces[:3]], criterion=CRITERION, annotator="a model"
    )


def exported(store, name, **options):
    store.export(name, file := io.BytesIO(), purpose="a test", **options)
    return file.getvalue()


def view(store):
    """Nothing in it depends on where the store lies, or on how it keeps its bytes."""
    assert store.fsck().faults == []
    seen = {"sources": store.sources(), "predictions": store.predictions()}
    for current in store.ls():
        seen["log", current.name] = store.log(current.ref)
        for version in (version for version in store.log(current.ref) if version.is_live):
            facts = seen["describe", version.id] = store.describe(version.id)
            for node in facts["upstream"] + facts["downstream"]:
                seen["describe", node["id"]] = store.describe(node["id"])
            if version.kind == "tree":
                store.export(version.id, out := store.path.parent / "exported")
                files = (path for path in out.rglob("*") if path.is_file())
                seen["files", version.id] = {str(f.relative_to(out)): f.read_bytes() for f in files}
                shutil.rmtree(out)
            elif version.kind not in ("split-set", "stream"):
                seen["bytes", version.id] = exported(store, version.id)
            for split in facts["splits"] if version.kind == "dataset" else ():
                seen["piles", version.id] = [exported(store, pile) for pile in split["piles"].values()]
                for record in store.dataset(version.id, records=True)[::9]:
                    seen["pile of", record["id"]] = store.describe(record["id"])["piles"]
            if version.kind == "run":
                seen["traces", version.id] = exported(store, version.id, records=True)
                seen["pairs", version.id] = store.pairs(version.id, purpose="a test")
    return seen
