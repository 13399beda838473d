"""Random steps and random edits: the answer is that of `force`, or else a refusal."""

import os
import random
import shutil
from pathlib import Path

import pytest

from cas import CasError
from tests.support import THOROUGH, write

SEEDS = range(int(os.environ.get("CAS_TEST_SEEDS", 12 if THOROUGH else 3)))
ROUNDS = 10
# Each prints something. @ is a folder outside the project.
READERS = [
    "cat @/d/a.txt",
    "cat @/d/*.txt",
    "ls @/d",
    "find @/d -type f | sort | xargs -r cat",
    "grep -r . @/d | sort",
    "tar cf - -C @/d . | tar xOf - | sort",
    "wc -c <@/d/b.txt",
    "[ -e @/d/b.txt ] && echo there",
    "(cd @/now && cat a.txt)",
    "cat ~/h.txt",
    "awk '{print}' @/d/sub/a.txt",
    "tool",
    "timeout 9 env tool",
    "sh @/script.sh",
    ". @/script.sh",
    "cat local.txt",
    "cat loc''al.txt",
    "cat conf/*",
    "python main.py",
    "python -c 'import far; print(far.V)'",
    'python -c \'import importlib; print(importlib.import_module("pkg." + "m").V)\'',
    "python -c 'import glob; print(sorted(glob.glob(\"@/d/**\", recursive=True)))'",
    "python -c 'import subprocess; subprocess.run([\"tool\"])'",
    "python -c 'import ctypes as c; l = c.CDLL(None); print(l.lseek(l.open(b\"@/d/a.txt\", 0), 0, 2))'",
    "python -c 'import pyarrow as a; print(a.OSFile(\"@/d/sub/a.txt\").read())'",
    'python -c \'import numpy as n; print(n.fromfile("@/d/b.txt", "u1"))\'',
]
TEXTS = {
    **dict.fromkeys(["@/d/a.txt", "@/d/b.txt", "@/d/c.txt", "@/d/sub/a.txt", "../home/h.txt"], "{}\n"),
    **dict.fromkeys(["local.txt", "conf/a", "conf/b"], "{}\n"),
    **dict.fromkeys(["@/lib/far.py", "@/lib/pkg/m.py", "helper.py", "far.py"], "V = {}\n"),
    **dict.fromkeys(["@/bin/tool", "@/script.sh"], "#!/bin/sh\necho {}\n"),
    "main.py": "import helper; print(helper.V, {})\n",
}


def edit(chance, away, likely):
    name = chance.choice(likely if chance.random() < 0.7 else list(TEXTS))
    path, roll = Path(name.replace("@", str(away))), chance.random()
    if roll < 0.1:
        (away / "now").unlink()
        (away / "now").symlink_to(chance.choice(["d", "d/sub"]))
    elif roll < 0.3:
        path.unlink(missing_ok=True)
    else:
        old = path.stat() if path.exists() else None
        write({path: TEXTS[name].format(chance.choice([1, 2, 3, 10]))})
        if old and roll < 0.6:
            os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_hit_equals_a_forced_build(store, away, monkeypatch, seed):
    chance, outcomes = random.Random(seed), []
    monkeypatch.setenv("PYTHONPATH", str(away / "lib"))
    write({name.replace("@", str(away)): text.format(1) for name, text in TEXTS.items() if name != "far.py"})
    (away / "now").symlink_to("d")
    readers = [READERS[(seed * 5 + index) % len(READERS)] for index in range(5)]
    chance.shuffle(readers)

    def answer(reader, **options):
        script = f"({reader}) >o 2>/dev/null; true".replace("@", str(away))
        try:
            derived = store.derive(["sh", "-c", script], kind="m", outputs=["o"], copy_to=None, **options)
        except CasError as error:
            assert "--code" in error.hint
            shutil.rmtree(os.environ["TMPDIR"]), os.mkdir(os.environ["TMPDIR"])
            return "refused", None
        return "hit" if derived.hit else "built", derived.outputs

    for reader in readers:
        likely = [
            name
            for name in TEXTS
            if any(
                part in reader
                for part in Path(name).with_suffix("").parts[-2:]
                if len(part) > 1 or f"/{part}" in reader
            )
        ]
        for _ in range(ROUNDS):
            how, outputs = answer(reader)
            outcomes.append(how)
            if how == "hit":
                assert answer(reader, force=True)[1] == outputs, reader
            edit(chance, away, likely or list(TEXTS))
    assert outcomes.count("hit") >= 5 and outcomes.count("built") >= 5
