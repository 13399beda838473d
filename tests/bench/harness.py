"""Times whole processes, and prints each figure beside its target."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

QUIET_PEERS = {
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_OFFLINE": "1",
    "RESTIC_PASSWORD": "benchmark",
    "OXEN_CONFIG_DIR": ".oxen-config",
}


def environment():
    inherited = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONDONTWRITEBYTECODE", "CAS_DIR")
    }
    return {**inherited, **QUIET_PEERS, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def anonymous_bytes(pid):
    """Of a process and all below it. Memory that is shared but backed by no disk counts too."""
    total = 0
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            total += int(line.split()[1]) * 1024 if line.startswith(("RssAnon", "RssShmem")) else 0
        for task in Path(f"/proc/{pid}/task").iterdir():
            total += sum(map(anonymous_bytes, (task / "children").read_text().split()))
    return total


def seconds(line, status=0):
    start = time.perf_counter()
    done = subprocess.run(line, shell=True, env=environment(), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if status not in (None, done.returncode):
        raise RuntimeError(f"{line}: {done.stderr.decode()[-2000:]}")
    return time.perf_counter() - start


def seconds_and_megabytes(line):
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(
        line, shell=True, env=environment(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as job:
        while job.poll() is None:
            peak = max(peak, anonymous_bytes(job.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(0.05 if time.perf_counter() - start > 1 else 0.008)
    if job.returncode:
        raise RuntimeError(f"{line} failed")
    return time.perf_counter() - start, peak / 1e6


def best(line, runs=3, before=None, status=0):
    times = []
    for _ in range(runs):
        if before:
            seconds(before)
        times.append(seconds(line, status))
    return min(times)


def stored(folder="."):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


@contextlib.contextmanager
def scratch(*inputs):
    """An empty folder with links to the inputs, which are read once so that every tool finds them cached."""
    folder = Path(f"scratch-{os.urandom(4).hex()}").absolute()
    folder.mkdir()
    for path in inputs:
        seconds(f"cp -rl {path} {folder} && find {path} -type f -exec cat {{}} +")
    os.sync()
    try:
        with contextlib.chdir(folder):
            yield
    finally:
        shutil.rmtree(folder)


def report(label, value, unit="", at_most=None, at_least=None):
    verdict = ""
    if at_most is not None or at_least is not None:
        met = value <= at_most if at_least is None else value >= at_least
        verdict = f"{'met' if met else 'MISSED'}: {f'<= {at_most}' if at_least is None else f'>= {at_least}'}"
    print(f"{label:62} {value:10.{2 if value < 1000 else 0}f} {unit:4} {verdict}", flush=True)
    return value


def race(path, tools, runs):
    """Each tool's best time to add a file. They take turns, so that a slow spell of the machine hits all alike."""
    times, sizes = {}, {}
    for name, (needs, _, _) in tools.items():
        if subprocess.run(needs, shell=True, env=environment(), capture_output=True).returncode:
            print(f"{name:62} skipped: not installed")
        else:
            times[name] = []
    for _ in range(runs):
        for name in times:
            with scratch(path):
                _, setup, line = tools[name]
                seconds(setup)
                times[name].append(seconds(line.format(path.name)))
                sizes[name] = stored() / (stored(path) or path.stat().st_size) - 1
    return {
        name: report(f"{name} (stores {sizes[name]:.0%} of the file)", min(found), "s") for name, found in times.items()
    }
