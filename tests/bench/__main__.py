"""The benchmarks: `python -m tests.bench [SUITE...]`. Peers come from the `bench` extra and the system."""

import argparse
import contextlib
import csv
import gzip
import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import zstandard

import cas
from tests.bench import data
from tests.bench.ageing import ageing
from tests.bench.auditing import auditing
from tests.bench.changes import cluster, new_versions, shuffled_reads
from tests.bench.commands import EVERYTHING, commands
from tests.bench.curating import curating, curating_at_scale
from tests.bench.data import made, shaped
from tests.bench.differences import differences, downloaded, large_model, training_run
from tests.bench.erasing import erasing
from tests.bench.harness import best, race, report, scratch, seconds, seconds_and_megabytes, stored
from tests.bench.pictures import pictures
from tests.bench.project import project
from tests.bench.remotes import remotes
from tests.bench.scoring import traces
from tests.bench.tools import DVC, HERE, TOOLS
from tests.bench.watching import watching


def first_add(path, runs=2):
    return report("add", best(f"cas add {path.name} --name d", runs, before="rm -rf .cas"), "s")


def add(options):
    times = race(path := shaped(options), TOOLS, options.runs)
    if peers := [times[name] for name in ("git", "DuckDB", "datasets") if name in times]:
        report("fastest of git, DuckDB and datasets / cas", min(peers) / times["cas"], "x", at_least=2)
    if "DVC" in times:
        report("DVC / cas (a goal)", times["DVC"] / times["cas"], "x", at_least=1)
    with scratch(path):
        start = time.perf_counter()
        cas.open().add(path.name)
        report("add through the API", time.perf_counter() - start, "s")
        os.remove(path.name)
        report("store / file", stored(".cas") / path.stat().st_size, at_most=0.42)


def shapes(options):
    for shape, share in (
        ("chat", 1),
        ("accents", 0.5),
        ("cjk", 0.5),
        ("tiny", 1),
        ("floats", 0.25),
        ("repeated", 0.5),
        ("huge", 0.003),
    ):
        with scratch(path := shaped(options, shape, share)):
            took, memory = seconds_and_megabytes(f"cas add {path.name}")
            size = path.stat().st_size / 1e6
            report(
                f"{shape}: {int(options.rows * share):,} rows, {size:.0f} MB, {took:.1f} s, peak {memory:.0f} MB",
                size / took,
                "MB/s",
            )


def versions(options):
    path = shaped(options)
    edited, shuffled = data.edited(options), data.shuffled(options)
    with scratch(path, edited, shuffled):
        base = first_add(path)
        report("add unchanged / add", best(f"cas add {path.name} --name d") / base, at_most=0.2)
        export = best("cas export d -o out", before="rm -f out")
        report("export / add", export / base, at_most=0.4)
        report("gc dry run / add", best("cas gc") / base, at_most=0.3)
        report("fsck / add", best("cas fsck", 2) / base, at_most=1)
        for name, version in (("edited", edited), ("shuffled", shuffled)):
            before = stored(".cas")
            report(f"add {name} / add", seconds(f"cas add {version.name} --name {name}") / base)
            report(f"growth by {name} / file", 100 * (stored(".cas") - before) / path.stat().st_size, "%", at_most=5)
            report(f"diff {name} / add", best(f"cas diff d {name}") / base, at_most=0.3)
        scattered = best("cas export shuffled -o out", before="rm out")
        report(f"export shuffled / add ({scattered / export:.2f} of export)", scattered / base, at_most=0.8)
        seconds("cp -r .cas unsplit")
        report("split / add", best("cas split d", 2, "rm -r .cas && cp -r unsplit .cas && sync") / base, at_most=1)
        for line in ("split edited", "diff d edited"):
            took, memory = seconds_and_megabytes(f"cas {line}")
            report(f"{line} ({took:.1f} s), peak memory", memory, "MB", at_most=500)
        with contextlib.suppress(RuntimeError):
            seconds(f"{DVC} && dvc add -q {path.name}")
            report("dvc status / describe (a goal)", best("dvc status", 5) / best("cas describe d", 5), "x", at_least=2)


def scale(options):
    small = shaped(options)
    large = shaped(options, share=10)
    times = []
    for path in (small, large):
        with scratch(*{path, small}):
            took, memory = seconds_and_megabytes(f"cas add {path.name} --name d")
            times.append(took)
            report(f"add {path.name} ({took:.1f} s), peak memory", memory, "MB", at_most=500)
            if path == large:
                report("ten times the rows / usual", times[1] / times[0], at_most=13)
                report(
                    "add into that store / into an empty one", seconds(f"cas add {small.name}") / times[0], at_most=2
                )
                took, memory = seconds_and_megabytes("cas split d")
                report(f"split ({took:.1f} s), peak memory", memory, "MB", at_most=500)


def _as_csv(source, path):
    with open(source) as lines, open(path, "w", newline="") as file:
        csv.writer(file).writerows([("id", "question", "answer")])
        csv.writer(file).writerows(json.loads(line).values() for line in lines)


def _as_parquet(source, path):
    import pyarrow.json
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.json.read_json(source), path)


def formats(options):
    source = shaped(options)
    writers = {
        "json": lambda to: to.write_bytes(b"[%s]" % source.read_bytes()[:-1].replace(b"\n", b",\n")),
        "csv": lambda to: _as_csv(source, to),
        "parquet": lambda to: _as_parquet(source, to),
        "jsonl.gz": lambda to: to.write_bytes(gzip.compress(source.read_bytes(), 1)),
        "jsonl.zst": lambda to: to.write_bytes(zstandard.compress(source.read_bytes())),
    }
    paths = [made(f"{source.stem}.{suffix}", write) for suffix, write in writers.items()]
    with scratch(source, *paths):
        base = first_add(source)
        for path in paths:
            shutil.rmtree(".cas")
            took, memory = seconds_and_megabytes(f"cas add {path.name} --name d")
            report(f"{path.name} / JSON Lines (peak {memory:.0f} MB)", took / base, at_most=2)
        for flags in ("-o out.parquet", "--records -o out"):
            report(f"export {flags}", seconds(f"cas export d {flags}"), "s")


def derive(options):
    with scratch():
        Path("step.py").write_text("import json, numpy\njson.dump(numpy.ones(9).tolist(), open('out.json', 'w'))")
        shutil.copy(HERE.parents[1] / "examples" / "questions.jsonl", ".")
        seconds("cas add questions.jsonl")
        hit = report("derive, a hit", best("cas derive --in q=questions --out out.json -- python step.py {q}", 6), "s")
        with contextlib.suppress(RuntimeError):
            seconds(f"{DVC} && dvc stage add -n s -d step.py -d questions.jsonl -o out.json python step.py")
            report("no-op dvc repro / hit", best("dvc repro -q", 6) / hit, "x", at_least=2)

        from tests.provenance.test_describe import make_ladder

        for rungs in (500, 5000):
            make_ladder(cas.open(), rungs)
            report(f"describe {2 * rungs:,} derivations, {rungs:,} deep", best("cas describe top", 2), "s")


def models(options):
    tools = {name: TOOLS[name] for name in ("cas", "git-lfs", "restic", "DVC", "Oxen")}
    for name, most in (("openai-community/gpt2", 0.85), ("HuggingFaceTB/SmolLM2-135M-Instruct", 0.70)):
        print(name)
        times = race(path := downloaded(name), tools, options.runs)
        for peer in list(times)[1:]:
            report(f"{peer} / cas", times[peer] / times["cas"], "x", at_least=2 if peer in ("git-lfs", "restic") else 1)
        with scratch(path):
            seconds(f"cas add {path.name} --name m")
            report("store / file", (size := stored(".cas")) / path.stat().st_size, at_most=most)
            report("export / add", best("cas export m -o out", before="rm -f out") / times["cas"], at_most=1)
            layer = _fine_tune(path, "tuned.safetensors")
            seconds("cas add tuned.safetensors")
            report(
                "growth by a fine-tune, less its layer / file",
                100 * (stored(".cas") - size - layer) / path.stat().st_size,
                "%",
                at_most=1,
            )
            sha = f"python -c \"import hashlib; hashlib.file_digest(open('{path.name}', 'rb'), 'sha256')\""
            report(
                "SHA-256 / fingerprint, whole processes",
                best(sha) / best(f"cas hash-object -t model {path.name}"),
                "x",
                at_least=2,
            )
            calls = (lambda: hashlib.file_digest(open(path, "rb"), "sha256"), lambda: cas.fingerprint(path))  # noqa: SIM115
            sha, ours = (min(timeit.repeat(call, number=1, repeat=4)) for call in calls)
            report("SHA-256 / fingerprint, calls", sha / ours, "x", at_least=2)


def _fine_tune(source, path):
    """Change the lowest bit of each value in one layer. Gives that layer's size."""
    data = bytearray(source.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    spans = [entry["data_offsets"] for name, entry in json.loads(data[8:start]).items() if ".5.mlp." in name]
    for begin, end in spans:
        np.frombuffer(data, np.uint8)[start + begin : start + end : 4] ^= 1
    Path(path).write_bytes(data)
    return sum(end - begin for begin, end in spans)


def large_tensor(options):
    with scratch():
        count, rng = (1 << 30) + (1 << 26), np.random.default_rng(1)
        header = json.dumps({"t": {"dtype": "F32", "shape": [count], "data_offsets": [0, 4 * count]}}).encode()
        with open("t.safetensors", "wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            values = rng.standard_normal(1 << 24, np.float32)
            file.writelines((values * np.float32(1 + part / 100)).data for part in range(count >> 24))
        for line in (
            "cas add t.safetensors",
            "cas hash-object -t model t.safetensors",
            "cas export t | cmp - t.safetensors",
        ):
            took, memory = seconds_and_megabytes(line)
            report(f"4.25 GiB: {line:.28} ({took:.1f} s), peak memory", memory, "MB", at_most=500)


class _Noise:
    """A stream of distinct, incompressible mebibytes, which are cheap to make."""

    def __init__(self, numbers):
        self._numbers, self._noise = iter(numbers), random.Random(0).randbytes((1 << 20) - 8)
        self.readline = None

    def read(self, _):
        number = next(self._numbers, None)
        return b"" if number is None else number.to_bytes(8, "little") + self._noise


def large_gc(options):
    with scratch():
        store = cas.init()
        for index in range(20):
            store.add(_Noise(range(index << 10, (index + 1) << 10)), blob=True, name=f"b{index}")
        for index in range(2):  # two of them stay half alive
            store.add(_Noise(range(index << 10, (index + 1) << 10, 2)), blob=True, name=f"half{index}")
        report("store", stored(".cas") / 1e9, "GB")
        report("gc with no garbage", seconds("cas gc --delete"), "s")
        for name in ("b0", "b1", "b2"):
            store.rm(name)
        waits, free = [], [shutil.disk_usage(".").free]
        with subprocess.Popen(
            f"{Path(sys.executable).with_name('cas')} gc --delete --grace 0d", shell=True, stdout=subprocess.DEVNULL
        ) as job:
            began = time.perf_counter()
            while job.poll() is None:
                start = time.perf_counter()
                store.bump_source("probe")
                waits.append(time.perf_counter() - start)
                free.append(shutil.disk_usage(".").free)
                time.sleep(0.02)
        report("gc that frees 2 GiB and moves 1 GiB", time.perf_counter() - began, "s")
        report("longest wait of a writer meanwhile", max(waits), "s", at_most=2)
        report("spare space that it needed", (free[0] - min(free)) / 2**30, "GiB", at_most=2)


def small_files(options):
    times = race(data.small_files(options), {name: TOOLS[name] for name in ("cas", "git", "DVC", "Oxen")}, options.runs)
    for peer in list(times)[1:]:
        report(f"{peer} / cas", times[peer] / times["cas"], "x", at_least=2)


SUITES = {
    suite.__name__: suite
    for suite in (
        add,
        shapes,
        new_versions,
        shuffled_reads,
        cluster,
        versions,
        formats,
        derive,
        watching,
        auditing,
        curating,
        curating_at_scale,
        project,
        pictures,
        erasing,
        traces,
        models,
        differences,
        training_run,
        large_model,
        scale,
        large_tensor,
        large_gc,
        small_files,
        remotes,
        ageing,
        commands,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["add"], help=f"all, or some of: {', '.join(SUITES)}")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "cas-bench"), help="keeps the data")
    parser.add_argument("--on", nargs="+", default=EVERYTHING, help="for `commands`: SHAPE:ROWS, files or refs")
    parser.add_argument("--through", nargs="+", choices=["cli", "api"], default=["cli", "api"], help="for `commands`")
    options = parser.parse_args()
    os.environ.setdefault("PEERS_PYTHON", sys.executable)
    options.work.mkdir(exist_ok=True)
    os.chdir(options.work)
    for name in SUITES if options.suites == ["all"] else options.suites:
        print(f"\n== {name}", flush=True)
        SUITES[name](options)


if __name__ == "__main__":
    main()
