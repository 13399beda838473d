"""Checks that every score of the real lm-eval and Inspect is the one that cas shows.

    python -m tests.soak.evaluators PYTHON [--keep]

PYTHON has `lm-eval` and `inspect-ai`. With `--keep`, the logs replace those that the tests use.
"""

import contextlib
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import cas
from tests.evaluation.real_logs import ARCHIVE, FOLDERS, differences


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(python, *flags):
    script, python = Path(__file__).with_name("make_logs.py"), os.path.abspath(python)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": f"{folder}/cache"}
        subprocess.run([python, script], check=True, env=os.environ | offline, stdout=subprocess.DEVNULL)
        if "--keep" in flags:
            with tarfile.open(ARCHIVE, "w:xz") as archive:
                for name in ("lm-eval", "inspect", "sums.jsonl", "picks.jsonl"):
                    archive.add(name, filter=anonymous)
        store, wrong = cas.init(), []
        for logs in FOLDERS:
            store.add_run(logs, run=logs)
            [row] = store.scores(logs)
            wrong += differences(logs, row["scores"])
            print(f"{logs}: {len(row['scores'])} scores")
    sys.exit("\n".join(wrong) or print("all equal the tools' own"))


if __name__ == "__main__":
    main(*sys.argv[1:])
