"""Every command and its API call, on one shape of data. The two take the same steps, each in a store of its own."""

import itertools
import json
import random
import shutil
import time
from pathlib import Path

import cas
from tests.bench.data import of_size, small_files
from tests.bench.harness import best, report, scratch, seconds, seconds_and_megabytes

CRITERION = {"name": "id", "question": "Does the recorded score pass?"}
# `judge` syncs each verdict, and a run is held in memory, so evaluation gets only this many of the rows.
MOST_TRACES = 100_000
COUNT = ["sh", "-c", "wc -l <{rows} >n.txt"]


def _prepare_rows(path):
    Path("d.jsonl").hardlink_to(path)
    with open(path, "rb") as lines:
        head = list(itertools.islice(lines, 1000))
    with open(path, "rb") as lines, open("e.jsonl", "wb") as edited:
        rng = random.Random(1)
        edited.writelines(line[:-2] + b', "note": 1}\n' if rng.random() < 0.01 else line for line in lines)
    Path("few.jsonl").write_bytes(b"".join(head[: 4_000_000 // len(head[0])]))
    with open(path, "rb") as lines, open("run.jsonl", "wb") as run:
        some = itertools.islice(lines, min(MOST_TRACES, 60_000_000 // len(head[0])))
        run.writelines(
            b'%b, "a": "%d", "b": "%d", "score": %d}\n' % (x[:-2], n, n % 9, n % 2) for n, x in enumerate(some)
        )
    Path("c.json").write_text(json.dumps(CRITERION))


def _sample(store):
    """Files that later steps read: some ids of examples, and labels."""
    records = store.dataset("d", records=True)
    places = sorted(random.Random(1).sample(range(len(records)), min(len(records) // 10, 100_000)))
    ids = [
        record["id"] for at in range(0, len(places), 5000) for record in records.__getitems__(places[at : at + 5000])
    ]
    random.Random(2).shuffle(ids)
    Path("ids").write_text("\n".join(ids))
    store.export("a", "traces.jsonl", records=True)
    with open("traces.jsonl") as traces:
        labels = ({"trace_id": json.loads(line)["id"], "outcome": "PASS"} for line in itertools.islice(traces, 1000))
        Path("labels.jsonl").write_text("".join(json.dumps(label) + "\n" for label in labels))
    return ids


def _row_steps(s, ids):
    """`ids` is filled in by the step that has no command."""
    yield "init", lambda: cas.init()
    yield "add d.jsonl", lambda: s.add("d.jsonl")
    yield "add d.jsonl -m again", lambda: s.add("d.jsonl")
    yield "add e.jsonl", lambda: s.add("e.jsonl")
    yield "add few.jsonl", lambda: s.add("few.jsonl")
    yield "export d -o out", lambda: s.export("d", "out")
    yield "export d --records -o out", lambda: s.export("d", "out", records=True)
    yield "diff d e", lambda: s.diff("d", "e")
    yield "audit d --against few || true", lambda: s.audit("d", against="few")
    yield "hash-object d.jsonl", lambda: s.hash_object("d.jsonl")
    for name in "ab":
        yield f"add run.jsonl --run {name} --output {name}", lambda n=name: s.add_run("run.jsonl", run=n, output=n)
        yield f"judge {name} --score score", lambda n=name: s.import_scores(n, "score")
    yield None, lambda: ids.extend(_sample(s))
    yield "compare a b", lambda: s.compare("a", "b")
    yield "label a labels.jsonl --criterion c.json", lambda: s.label("a", "labels.jsonl", criterion="c.json")
    yield "pairs a --purpose timing", lambda: s.pairs("a", purpose="timing")
    yield "cat-file --batch <ids", lambda: [found.read() for found in next(s.cat_files([ids]))]
    yield "split d", lambda: s.split("d")
    yield "export d:train -o out", lambda: s.export("d:train", "out")
    for turn in ("built", "hit"):
        line = f"derive -m {turn} --in rows=d:dev --purpose timing --out n.txt -- sh -c '{COUNT[2]}'"
        yield line, lambda: s.derive(COUNT, kind="step", inputs={"rows": "d:dev"}, outputs=["n.txt"])
    yield "source bump events", lambda: s.bump_source("events")
    yield "engine set model numpy", lambda: s.set_engines("model", ["numpy"])
    yield "stream s --schema 1 --generator 2", lambda: s.add_stream("s", schema=1, generator=2)
    yield "prediction add step --in x=d --value 1", lambda: s.add_prediction("step", inputs={"x": "d"}, value=1)
    yield "access-log", s.access_log
    yield from _curating_steps(s)
    yield from _project_steps(s)
    yield from _upkeep_steps(s, "e")


def _curating_steps(s):
    yield "show d:train", lambda: s.show("d:train")
    yield "grep -c zzzqqq d:train || true", lambda: list(s.grep("zzzqqq", "d:train"))
    yield "filter d --name unique --dedupe exact", lambda: s.filter("d", name="unique", dedupe="exact")
    yield "filter d --name clean --without few", lambda: s.filter("d", name="clean", without="few")
    yield """query 'select count(*) from "d:train"'""", lambda: s.query('select count(*) from "d:train"')
    yield "describe step --format markdown", lambda: s.model_card("step")
    yield "scores", s.scores
    yield "add e.jsonl --name d", lambda: s.add("e.jsonl", name="d")
    yield "split d --allow-shared-inputs", lambda: s.split("d", allow_shared_inputs=True)
    yield None, lambda: _read_a_shard(s)


def _read_a_shard(store):
    start = time.perf_counter()
    count = sum(1 for _ in store.dataset("d:train").shard(0, 2, 0))
    report(f"API: one of two shards, {count:,} rows", 1000 * (time.perf_counter() - start), "ms")


def _project_steps(s):
    yield "track few.jsonl", lambda: s.track("few.jsonl")
    yield "status || true", s.status
    yield "checkout", s.checkout
    yield "repro step", lambda: s.repro("step")
    yield "erase --text zzzqqq@example.org --reason r", lambda: s.erase(text="zzzqqq@example.org", reason="r")


def _upkeep_steps(s, spare):
    yield "tag v1 d", lambda: s.tag("v1", "d")
    yield "du", s.du
    yield "log d", lambda: s.log("d")
    yield "show-ref", s.ls
    yield "count-objects", s.count_objects
    yield "update-ref copy d", lambda: s.update_ref("copy", "d")
    yield "remote add origin remote", lambda: s.add_remote("origin", "remote")
    yield "push", s.push
    yield "push --purpose again", s.push
    yield "clone remote clone", lambda: cas.clone("remote", "clone")
    yield "pull", s.pull
    yield "archive copy", lambda: s.archive("copy")
    yield "unarchive copy", lambda: s.unarchive("copy")
    yield "rm copy", lambda: s.rm("copy")
    yield "restore copy", lambda: s.restore("copy")
    yield f"rm {spare}", lambda: s.rm(spare)
    yield "gc", s.gc
    yield "gc --delete --grace 0d", lambda: s.gc(delete=True, grace="0d")
    yield "gc --remote", lambda: s.gc(remote="origin")
    yield "fsck", s.fsck


def _file_steps(s, _):
    yield "add d", lambda: s.add("d")
    yield "add d -m again", lambda: s.add("d")
    yield "add d/7 --name e", lambda: s.add("d/7", name="e")
    yield "hash-object -t tree d", lambda: s.hash_object("d", kind="tree")
    yield "export d -o out", lambda: s.export("d", "out")
    yield "diff d e", lambda: s.diff("d", "e")
    yield "ls-tree d", lambda: list(s.ls_tree("d"))
    yield "show d", lambda: s.show("d")
    yield "grep -c zzzqqq d || true", lambda: list(s.grep("zzzqqq", "d"))
    yield "erase --text zzzqqq@example.org --reason r", lambda: s.erase(text="zzzqqq@example.org", reason="r")
    yield from _upkeep_steps(s, "e")


def _ref_steps(s, _):
    def fill():
        for number in range(10_000):
            Path("rows").mkdir(exist_ok=True)
            Path(f"rows/{number}.jsonl").write_text(f'{{"input": "question {number}", "target": {number}}}\n')

    yield None, fill
    yield "add rows/*", lambda: s.add_each(sorted(Path("rows").iterdir()))
    yield "add rows/1.jsonl --name d", lambda: s.add("rows/1.jsonl", name="d")
    yield "split d", lambda: s.split("d")
    yield "export d -o out", lambda: s.export("d", "out")
    yield from _upkeep_steps(s, "rows/7")


def _quick(ids, runs):
    """Each takes turns with the empty app, so that both see the same machine."""
    Path("empty.py").write_text("import typer\napp = typer.Typer()\napp.command()(lambda: None)\napp()")
    lines = ["ls", "rev-parse d", "describe d", "cat-file -t d"]
    lines += ["describe d:train", "describe step", "describe a"] * bool(ids)
    lines += [f"{words} {id[:12]}" for id in ids[:1] for words in ("rev-parse", "cat-file -t", "describe")]
    for line in lines:
        pairs = [(seconds(f"cas {line}"), seconds("python empty.py")) for _ in range(3 * runs)]
        ours, empty = map(min, zip(*pairs, strict=True))
        report(f"{line} ({1000 * ours:.0f} ms) / empty typer app", ours / empty, at_most=1.25)


def _through_cli(steps, options):
    for line, call in steps(cas.open("."), ids := []):
        if line is None:
            call()
            continue
        seconds("sync")
        took, memory = seconds_and_megabytes(f"cas {line}")
        report(f"{line:.44} (peak {memory:.0f} MB)", took, "s")
        shutil.rmtree("clone", ignore_errors=True)
    _quick(ids, options.runs)
    if len(ids) >= 50_000:
        report(
            "cat-file --batch, random examples", len(ids) / best("cas cat-file --batch <ids", 2), "/s", at_least=20_000
        )


def _through_api(steps, _):
    for line, call in steps(cas.open("."), []):
        seconds("sync")
        start = time.perf_counter()
        call()
        if line is not None:
            report(f"API: {line:.44}", 1000 * (time.perf_counter() - start), "ms")
        shutil.rmtree("clone", ignore_errors=True)


def _time_all(title, prepare, steps, options):
    print(f"\n-- {title}", flush=True)
    for through in map({"cli": _through_cli, "api": _through_api}.get, options.through):
        with scratch():
            prepare()
            through(steps, options)


def commands(options):
    for name in options.on:
        if name == "files":
            line = f"cp -rl {small_files(options)} d && find d -type f -exec cat {{}} +"
            _time_all("a folder of small files", lambda line=line: seconds(line), _file_steps, options)
        elif name == "refs":
            _time_all("10,000 refs", lambda: None, _ref_steps, options)
        else:
            shape, _, count = name.partition(":")
            path = of_size(shape, int(count))
            _time_all(
                f"{shape}, {int(count):,} rows, {path.stat().st_size / 1e6:.0f} MB",
                lambda p=path: _prepare_rows(p),
                _row_steps,
                options,
            )


EVERYTHING = [
    *(f"prose:{count}" for count in (1000, 1_000_000, 10_000_000)),
    *("tiny:1000000", "huge:3000", "floats:250000", "cjk:500000", "repeated:1000000", "files", "refs"),
]
