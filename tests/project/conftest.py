import os
import subprocess

import pytest

from tests.support import problems, write, write_rows

PREPARE = """import json, sys
rows = [json.loads(line) for line in open(sys.argv[1])][: int(sys.argv[2])]
open("few.jsonl", "w").writelines(json.dumps(row) + "\\n" for row in rows)
"""
TRAIN = """import json, sys
text = open(sys.argv[1]).read()
open("model.bin", "w").write(f"{len(text)} {sys.argv[2]} {hash(len(text))}")
json.dump({"size": len(text)}, open("m.json", "w"))
"""


@pytest.fixture
def git(monkeypatch, tmp_path):
    """Real git, in a new repository here."""
    write({tmp_path / "gitconfig": "[user]\nname = a\nemail = a@example.com\n[init]\ndefaultBranch = main\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)

    def call(line, status=0):
        done = subprocess.run(f"git {line}", shell=True, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout.strip()

    def commit(message="work"):
        call(f"add -A && git commit -qm '{message}'")
        return call("rev-parse HEAD")

    call("init -q")
    call.commit = commit
    return call


@pytest.fixture
def pipeline(cli, git):
    """data.jsonl -> few (a ref) -> model, of which the first and the last are tracked."""
    write({"prepare.py": PREPARE, "train.py": TRAIN, ".gitignore": "few.jsonl\nm.json\n"})
    cli("track", write_rows("data.jsonl", problems(30)))
    cli("derive --name few --in rows=data --set n=10 --out few.jsonl -- python prepare.py {rows} {n}")
    cli("derive --kind model --in d=few --set lr=1 --out model.bin --metrics m.json -- python train.py {d} {lr}")
    cli("track model.bin")
    return git.commit("first")
