"""Writers, readers and gc on one store, as two users, killed at random. Nothing acknowledged may be lost.

    sudo python tests/soak/soak.py all soak/store soak/ledger --kills 1000

Each worker notes in the ledger, a folder on a local disk, what the store acknowledged and what it is about to
remove. Several hosts may `run` with one ledger; `verify` then checks the store against it.
"""

import argparse
import collections
import contextlib
import hashlib
import io
import os
import random
import re
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path

import cas
from cas.errors import CasError, NotFoundError, StoreError
from cas.store.catalogue import database as catalogue
from cas.store.catalogue import filesystems

# A partition may fail the commands that it meets, but not those that follow.
MOST_REFUSALS = 50
TEAM, USERS = 54321, (2001, 2002)


def content(seed):
    """Overlapping ranges of rows, so that adds deduplicate against the live and the dead."""
    rng = random.Random(seed)
    start = rng.randrange(20_000)
    rows = range(start, start + rng.randrange(1, 400))
    return b"".join(b'{"input": "%d %s"}\n' % (n, hashlib.sha256(b"%d" % n).hexdigest().encode()) for n in rows)


def copy(space):
    shutil.copy(space.inputs["x"], space.outputs["out"])


class Ledger:
    def __init__(self, folder):
        self.path = Path(folder, "ledger")

    def note(self, *words):
        fd = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        os.write(fd, " ".join(map(str, words)).replace("\n", " | ").encode() + b"\n")
        os.close(fd)

    def entries(self):
        return [line.split(" ") for line in self.path.read_text().split("\n")[:-1]]

    def promised(self):
        entries = self.entries()
        removed = {words[1] for words in entries if words[0] == "removing"}
        return {words[1]: int(words[2]) for words in entries if words[0] == "stored" and words[1] not in removed}


def is_intact(store, name, seed):
    store.export(name, file := io.BytesIO())
    return file.getvalue() == content(seed)


def write(store, ledger, rng):
    name, seed = f"r{rng.getrandbits(48):x}", rng.getrandbits(32)
    is_blob = rng.random() < 0.3
    store.add(io.BytesIO(content(seed)), name=name, blob=is_blob)
    ledger.note("stored", name, seed)
    with contextlib.suppress(NotFoundError):  # another writer may have removed it already
        if not is_blob and rng.random() < 0.2:
            store.split(name)
            ledger.note("split", name)
        if rng.random() < 0.2:
            store.derive(copy, kind="copy", name=f"{name}-copy", inputs={"x": name}, outputs=["out"])
            ledger.note("stored", f"{name}-copy", seed)
        promised = list(ledger.promised())
        for victim in rng.sample(promised, 2) if len(promised) > 100 else ():
            ledger.note("removing", victim)
            store.rm(victim, force=True)


def read(store, ledger, rng):
    promised = list(ledger.promised().items())
    for name, seed in rng.sample(promised, min(len(promised), 5)):
        try:
            ledger.note("read" if is_intact(store, name, seed) else "WRONG", name)
        except NotFoundError:
            if name in ledger.promised():
                raise
    time.sleep(0.05)


def collect(store, ledger, rng):
    report = store.gc(delete=True, grace="0d", force=True, purge=rng.random() < 0.2)
    ledger.note("collected", report.freed_bytes)


def start(role, options, ledger):
    if child := os.fork():
        return child
    try:
        rng = random.Random(os.urandom(8))
        os.setgroups([TEAM])
        os.setgid(user := rng.choice(USERS))
        os.setuid(user)
        os.umask(rng.choice([0o022, 0o077]))
        while True:
            try:
                role(cas.open(options.store), ledger, rng)
            except Exception as error:
                expected = options.partitions and isinstance(error, (OSError, StoreError))
                where = traceback.extract_tb(error.__traceback__)[-1]
                cause = f"{role.__name__}, {where.name}:{where.lineno}: {type(error).__name__} {error}"
                ledger.note("refused" if expected else "FAILED", re.sub("[0-9a-f]{12,}", "X", cause))
                time.sleep(0.2)
    finally:
        os._exit(1)


def warm_up(folder):
    """Import everything now: the workers' users may not be able to read the interpreter's files."""
    store, ledger, rng = cas.init(folder), Ledger(folder), random.Random(0)
    ledger.path.touch()
    store.add(io.BytesIO(content(0)), name="first")
    store.split("first")
    store.derive(copy, kind="copy", inputs={"x": "first"}, outputs=["out"])
    with contextlib.suppress(CasError):
        store.rm("nope")
    for role in (write, write, write, write, read, collect):
        role(store, ledger, rng)
    shutil.rmtree(folder)


def run(options, ledger):
    warm_up(Path(options.ledger, f"warm-{os.getpid()}"))
    if options.control:  # treat NFS as a local disk, which keeps the catalogue open
        catalogue.filesystem_of = lambda _: filesystems.Filesystem()
    os.chdir("/")
    ledger.note("ready")
    roles = [write] * options.writers + [read] * options.readers + [collect]
    workers = {start(role, options, ledger): role for role in roles}
    for _ in range(options.kills):
        time.sleep(random.expovariate(1 / options.pause))
        # gc takes longest, and must also get to finish.
        (victim,) = random.choices(list(workers), [0.25 if role is collect else 1 for role in workers.values()])
        os.kill(victim, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(victim, 0)[1])
        # The fence fails a cut-off host's reads, and a failed read of a mapped page is a SIGBUS.
        is_fenced = options.partitions and status == -signal.SIGBUS
        ledger.note("killed" if status == -signal.SIGKILL else "refused" if is_fenced else "CRASHED", status)
        role = workers.pop(victim)
        workers[start(role, options, ledger)] = role
    for worker in workers:
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)


def verify(options, ledger):
    store = cas.open(options.store)
    for name, seed in ledger.promised().items():
        try:
            ledger.note("verified" if is_intact(store, name, seed) else "WRONG", name)
        except CasError as error:
            ledger.note("LOST", name, error.message)
    try:
        for fault in store.fsck().faults:
            ledger.note("DAMAGED", fault)
    except CasError as error:
        ledger.note("DAMAGED", error.message)
    entries = ledger.entries()
    print(dict(collections.Counter(words[0] for words in entries)))
    odd = collections.Counter(" ".join(words) for words in entries if words[0].isupper() or words[0] == "refused")
    for cause, count in odd.most_common(8):
        print(count, cause[:200])
    stays_broken = sum(words[0] == "refused" for words in entries) > MOST_REFUSALS
    return stays_broken or any(words[0].isupper() for words in entries)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["init", "run", "verify", "all"])
    parser.add_argument("store", type=lambda path: Path(path).absolute())
    parser.add_argument("ledger", type=lambda path: Path(path).absolute())
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--pause", type=float, default=0.15, help="mean seconds between kills")
    parser.add_argument("--writers", type=int, default=8)
    parser.add_argument("--readers", type=int, default=8)
    parser.add_argument("--partitions", action="store_true", help="a host that is cut off may get clean errors")
    parser.add_argument("--control", action="store_true", help="break the NFS rules; this must fail on NFS")
    options = parser.parse_args()
    ledger = Ledger(options.ledger)
    if options.action in ("init", "all"):
        options.ledger.mkdir(parents=True)
        ledger.path.touch()
        ledger.path.chmod(0o666)
        options.store.mkdir(parents=True)
        os.chown(options.store, 0, TEAM)
        cas.init(options.store, shared=True)
    if options.action in ("run", "all"):
        run(options, ledger)
    return options.action in ("verify", "all") and verify(options, ledger)


if __name__ == "__main__":
    sys.exit(main())
