"""New versions against the first; shuffled reads against Hugging Face datasets; and scans on a cluster."""

import contextlib
import os
import random
import subprocess
import sys
import time

import cas
from tests.bench import data
from tests.bench.harness import environment, report, scratch, seconds
from tests.bench.tools import DVC

PORT = 18786


def _appended(options):
    def write(path):
        with open(data.shaped(options), "rb") as file:
            lines = file.readlines()
        path.write_bytes(b"".join(lines + [line.replace(b'": "', b'": "New: ', 1) for line in lines[::100]]))

    return data.made(f"appended-{options.rows}.jsonl", write)


def new_versions(options):
    first, times = data.shaped(options), {}
    versions = {"edited": data.edited(options), "appended": _appended(options), "shuffled": data.shuffled(options)}

    def timed(key, line):
        times[key] = min(seconds(line), times.get(key, 1e9))

    for _ in range(options.runs):
        with scratch(first, *versions.values()):
            timed("add", f"cas add {first.name} --name d")
            timed("split", "cas split d")
            seconds("mv .cas first")
            has_dvc = subprocess.run(DVC, shell=True, env=environment(), capture_output=True).returncode == 0
            for name, path in versions.items():
                seconds("rm -rf .cas && cp -r first .cas && sync")
                timed((name, "add"), f"cas add {path.name} --name d")
                timed((name, "split"), "cas split d")
                if has_dvc:
                    timed((name, "DVC"), f"dvc add -q {path.name}")
    for name in versions:
        for work, most in (("add", 0.35), ("split", 0.15)):
            report(f"{name}: {work} / the first ({times[work]:.2f} s)", times[name, work] / times[work], at_most=most)
        if has_dvc:
            report(f"{name}: DVC / cas, add", times[name, "DVC"] / times[name, "add"], "x", at_least=1)


def shuffled_reads(options):
    import datasets

    with scratch(path := data.shaped(options)):
        cas.open().add(path.name, name="d")
        theirs = datasets.Dataset.from_json(path.name, cache_dir="cache")
        order = random.Random(0).sample(range(options.rows), options.rows)
        for count in (options.rows // 50, options.rows // 5, options.rows):
            batches = [order[at : at + 32] for at in range(0, count, 32)]
            for way, method, items in (("singly", "__getitem__", order[:count]), ("by 32", "__getitems__", batches)):
                rates = []
                for rows in (cas.open().dataset("d"), theirs):
                    read, start = getattr(rows, method), time.perf_counter()
                    for item in items:
                        read(item)
                    rates.append(count / (time.perf_counter() - start))
                label = f"the first {count:,} reads, {way} ({rates[0]:,.0f} a second), cas / datasets"
                report(label, rates[0] / rates[1], "x", at_least=1)


@contextlib.contextmanager
def _dask(*words):
    line = [sys.executable, "-m", "dask", *words, "--host", "127.0.0.1", "--no-dashboard"]
    with subprocess.Popen([*line, "--dashboard-address", "127.0.0.1:0"], stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def _cpu_seconds(pid):
    with open(f"/proc/{pid}/stat") as file:
        return sum(map(int, file.read().rpartition(")")[2].split()[11:15])) / os.sysconf("SC_CLK_TCK")


def cluster(options):
    address = f"127.0.0.1:{PORT}"
    worker = "worker", address, "--nthreads", "1", "--no-nanny"
    with (
        scratch(path := data.shaped(options)),
        _dask("scheduler", "--port", str(PORT)) as scheduler,
        _dask(*worker) as one,
        _dask(*worker) as two,
    ):
        seconds(f"cas add {path.name} --name d && head -1000 {path.name} | cas add - --name t")
        for line in (
            "audit d --against t",
            "filter d --name f --force --without t",
            "filter d --name f --force --dedupe near",
            r"grep -c '\w+ \d+ \w{12,}\W' d",
        ):
            local = seconds(f"cas {line}", None)
            before = sum(_cpu_seconds(each.pid) for each in (scheduler, one, two)), sum(os.times()[2:4])
            took = seconds(f"cas {line} --scheduler {address}", None)
            theirs = sum(_cpu_seconds(each.pid) for each in (scheduler, one, two)) - before[0]
            ours = sum(os.times()[2:4]) - before[1]
            label = f"{line[:34]}: {took:.1f} s, locally {local:.1f}; client {ours:.1f} s"
            report(label, 100 * ours / (ours + theirs), "%", at_most=5)
