"""What watching a step costs. Name a Python that has torch and transformers in TORCH_PYTHON."""

import os
import sys
from pathlib import Path

from tests.bench.harness import best, report, scratch, seconds

IMPORT = "import torch; from transformers import Trainer; open('o', 'w')"


def watching(options):
    with scratch():
        seconds("cas init")
        _importing(os.environ.get("TORCH_PYTHON", sys.executable), 3 * options.runs)
        for number in range(100_000):
            (folder := Path("outside", str(number % 100))).mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.txt").write_text(f"file {number}\n" * 50)
        script = f"'find {Path('outside').absolute()}/* -type f -exec cat {{}} + | wc -c >n'"
        bare, line = best(f"sh -c {script}"), f"cas derive --name many --out n --overwrite -- sh -c {script}"
        report(f"a build that reads 100,000 outside files ({bare:.1f} s unwatched)", seconds(line), "s")
        report("  a hit", best(line), "s", at_most=2)
        report("  a hit after all were touched", best(line, 1, before="find outside -exec touch {} +"), "s")


def _importing(python, runs):
    Path("s.py").write_text(IMPORT)
    try:
        seconds(f"{python} s.py")
    except RuntimeError:
        print("importing torch: skipped, not installed")
        return
    import cas

    bare, whole, watched = [], [], []
    for _ in range(runs):
        bare.append(seconds(f"{python} s.py"))
        whole.append(seconds(f"cas derive --force --out o -- {python} s.py"))
        watched.append(cas.open().describe("step")["builds"][-1]["seconds"])
    report(f"importing the Trainer ({min(bare):.2f} s), watched / bare", min(watched) / min(bare), "x", at_most=1.1)
    report("  all of cas derive, less the bare import", min(whole) - min(bare), "s")
