"""The examples in the docs run, and do what the docs say."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cas.cli.registry import COMMANDS
from cas.derivations.engines import Distribution
from tests.support import PROJECT, write

PAGES = sorted((PROJECT / "docs").glob("*.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if p.stem not in ("pipeline", "from-dvc") and blocks(p, "(?:sh|python)")],
    ids=lambda page: page.stem,
)
def test_examples_run(page, monkeypatch):
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.setenv(f"GIT_{name}", "ada@example.org")
    shutil.copytree(PROJECT / "examples", ".", dirs_exist_ok=True)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, program in (("sh", ["sh", "-ec"]), ("python", [sys.executable, "-c"])):
        for block in blocks(page, language):
            subprocess.run([*program, block], env=environment, check=True)


def test_a_dvc_project_moves_over(monkeypatch):
    page = PROJECT / "docs" / "from-dvc.md"
    write(
        {"data.csv": "question,answer\nWhat is one?,1\n", "dvc.yaml": blocks(page, "yaml")[0], "params.yaml": "lr: 0.1"}
    )
    write({"prepare.py": "import shutil, sys; shutil.copy(*sys.argv[1:])"})
    write(
        {
            "train.py": "import sys; open('model.bin', 'w').write(sys.argv[2]);"
            "open('metrics.json', 'w').write('{\"f1\": 1}')"
        }
    )
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("DVC_NO_ANALYTICS", "1")
    with_dvc = "dvc init -q && dvc config core.check_update false && dvc add -q data.csv && dvc repro -q"
    start = with_dvc if shutil.which("dvc") else "printf '/data.csv\n/metrics.json\n' >.gitignore"
    subprocess.run(["sh", "-ec", f"git init -q && {start} && git add -A"], check=True)
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-qm", "DVC"], check=True)
    test_examples_run(page, monkeypatch)
    assert Path("model.bin").read_text() == "0.01" and not Path("dvc.yaml").exists()
    assert b".dvc" not in subprocess.run(["git", "ls-files"], capture_output=True).stdout


def test_every_command_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for names in COMMANDS.values() for name in names if not re.search(rf"(cas |`){name}\b", text)] == []


def test_the_pipeline_rebuilds_exactly_each_cone(store, capsys, monkeypatch):
    Path("pipeline.py").write_text(*blocks(PROJECT / "docs" / "pipeline.md", "python"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["pipeline.py", *arguments])
        runpy.run_path("pipeline.py", run_name="__main__")
        lines = capsys.readouterr().out.splitlines()
        return [line.split()[0] for line in lines if line.split()[1] == "built"], sum("DRIFT" in x for x in lines)

    below = ["train_matrix", "test_matrix", "model"]
    store.bump_source("outcomes")
    assert run("exact", "age", "visits") == (["cohort", "labels", "features", *below], 0)
    assert run("exact", "age", "visits") == ([], 0)
    assert run("exact", "age") == (["features", *below], 0)
    store.bump_source("outcomes")
    assert run("exact", "age") == (["labels", *below], 0)

    installed = Distribution.version.fget
    upgraded = property(lambda found: "99.0" if found.name == "scikit-learn" else installed(found))
    monkeypatch.setattr(Distribution, "version", upgraded)
    assert run("logical", "age") == ([], 2)
    assert run("exact", "age") == (below, 0)
    assert store.describe("model")["closure_engines"] == {"scikit-learn": ["99.0"]}
