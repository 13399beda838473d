"""`status`, `checkout`, `add` and `repro` in a git repository, each beside DVC's."""

import random
from pathlib import Path

from tests.bench import data
from tests.bench.harness import best, report, scratch, seconds
from tests.bench.tools import DVC, GIT

STEPS = 10
STEP = "import json, sys\nopen(sys.argv[2], 'w').write(json.dumps(open(sys.argv[1]).read()[:50]))\n"


def _larger_files(folder):
    chance = random.Random(0)
    folder.mkdir()
    for number in range(4000):
        (folder / f"{number}.bin").write_bytes(chance.randbytes(150_000))


def _times(folder, tool, setup, runs):
    with scratch():
        seconds(f"cp -r {folder} data && {setup} && {tool} status && {tool} checkout")
        edit = f"echo more >>{next(path for path in Path('data').rglob('*.*'))}"
        return [best(f"{tool} status", runs), best(f"{tool} checkout", runs), best(f"{tool} add data", runs, edit)]


def project(options):
    for folder in (data.small_files(options), data.made("larger-files", _larger_files)):
        ours = _times(folder.absolute(), "cas", f"{GIT} && cas track data", options.runs)
        theirs = _times(folder.absolute(), "dvc", f"{DVC} && dvc add data", 2)
        for job, one, other in zip(("status", "checkout", "add after one change"), ours, theirs, strict=True):
            report(f"{folder.name}: {job} ({one:.2f} s), DVC / cas", other / one, "x", at_least=2)
    with scratch():
        Path("step.py").write_text(STEP)
        seconds(f"{DVC} && echo start >0.txt && cas track 0.txt")
        for n in range(1, STEPS + 1):
            given = f"{'d' * (n > 1)}{n - 1}.txt"
            seconds(f"dvc stage add -n s{n} -d step.py -d {given} -o d{n}.txt python step.py {given} d{n}.txt")
            seconds(f"cas derive --name s{n} --in x=./{n - 1}.txt --out {n}.txt -- python step.py {{x}} {n}.txt")
        seconds("dvc repro")
        ours = best(f"cas repro s{STEPS}", 5)
        report(f"a no-op repro of ten steps ({ours:.2f} s), DVC / cas", best("dvc repro", 5) / ours, "x", at_least=2)
