"""Races on a remote: `python -m tests.soak.remote [--folder] [--seconds N]`. By default it starts SeaweedFS.

Writers push, pull and remove, one gc runs with no grace, and a random command gets `kill -9` again and again.
At the end, a fresh clone must have every ref whose push was acknowledged, byte for byte.
"""

import argparse
import contextlib
import io
import itertools
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import cas
from tests.servers import seaweed
from tests.support import CAS, questions, read_rows


class Race:
    def __init__(self, url, folder, seconds):
        self.url, self.folder, self.deadline = url, folder, time.monotonic() + seconds
        self.running, self.acknowledged, self.counts, self.errors = set(), {}, Counter(), []

    def store(self, name):
        (store := cas.init(self.folder / name)).add_remote("origin", self.url)
        return store

    def run(self, store, *words):
        with subprocess.Popen(
            [*CAS, *words], cwd=store.path.parent, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as job:
            self.running.add(job)
            said = job.stderr.read().decode()
        self.running.remove(job)
        self.counts["kill -9" if job.returncode == -9 else words[0]] += 1
        if job.returncode not in (0, -9):
            self.errors.append(f"{' '.join(words)}: {said}")
        return job.returncode == 0

    def write(self, number):
        store, rng = self.store(f"writer{number}"), random.Random(number)
        for step in itertools.takewhile(lambda _: time.monotonic() < self.deadline, itertools.count()):
            name, rows = f"w{number}/{step}", questions(2000, start=rng.randrange(20) * 500)
            store.add(rows, name=name)
            store.split(name)
            if self.run(store, "push", name):
                if rng.random() < 0.4:
                    self.run(store, "rm", "--remote", "origin", name)
                else:
                    self.acknowledged[name] = rows
            if rng.random() < 0.3:
                self.run(store, "pull")

    def collect(self):
        store = self.store("collector")
        while time.monotonic() < self.deadline:
            self.run(store, "gc", "--remote", "--delete", "--purge", "--grace", "0d")

    def kill(self):
        while time.monotonic() < self.deadline:
            time.sleep(random.uniform(0, 4))
            for job in random.sample(jobs := list(self.running), min(len(jobs), 1)):
                job.kill()

    def lost(self):
        clone = cas.clone(self.url, self.folder / "clone")
        self.errors += [str(fault) for store in self.folder.iterdir() for fault in cas.open(store).fsck().faults]
        names = {version.name for version in clone.ls()}

        def is_whole(name, rows):
            clone.export(name, file := io.BytesIO())
            return read_rows(file.getvalue()) == rows

        return [name for name, rows in self.acknowledged.items() if name not in names or not is_whole(name, rows)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", action="store_true", help="use a folder, not SeaweedFS")
    parser.add_argument("--seconds", type=int, default=240)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        stores, remote = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
        if not options.folder:
            os.environ.update(stack.enter_context(seaweed("race")))
        race = Race(remote if options.folder else "s3://race/remote", Path(stores), options.seconds)
        threads = [threading.Thread(target=race.write, args=(number,)) for number in range(4)]
        threads += [threading.Thread(target=job) for job in (race.collect, race.kill)]
        threading.excepthook = lambda failure: race.errors.append(repr(failure.exc_value))
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        lost = race.lost()
    print(dict(race.counts), f"checked {len(race.acknowledged)}, lost {lost}", *race.errors, sep="\n")
    sys.exit(bool(lost or race.errors or not race.acknowledged))


if __name__ == "__main__":
    main()
