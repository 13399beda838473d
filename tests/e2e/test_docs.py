"""The examples in the docs run, and do what the docs say."""

import contextlib
import os
import pty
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

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def on_a_terminal(command, environment):
    """What it prints there, less any progress."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        ["sh", "-c", command], stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, env=environment
    ):
        os.close(theirs)
        printed = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while piece := terminal.read(4096):
                printed += piece
    return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]|(?<![^\n])[^\n]*\r(?!\n)", "", printed.decode()).replace("\r\n", "\n")


def check_session(block, environment):
    """Each `$ ` line prints what follows it, where `...` stands for anything."""
    for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        printed, pattern = on_a_terminal(command, environment), map(re.escape, "".join(shown.split()).split("..."))
        assert re.fullmatch(".*".join(pattern), "".join(printed.split())), f"$ {command}\n{printed}"


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if p.stem not in ("pipeline", "from-dvc") and blocks(p, "(?:sh|console|python)")],
    ids=lambda page: page.stem,
)
def test_examples_run(page, monkeypatch):
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.setenv(f"GIT_{name}", "ada@example.org")
    shutil.copytree(PROJECT / "examples", ".", dirs_exist_ok=True)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment |= {"TERM": "dumb", "COLUMNS": "120", "NO_COLOR": "1", "PAGER": "cat"}
    found = re.findall(r"^```(sh|console|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    for language, block in sorted(found, key=lambda each: each[0] == "python"):
        if language == "console":
            check_session(block, environment)
        else:
            subprocess.run(
                [*(["sh", "-ec"] if language == "sh" else [sys.executable, "-c"]), block], env=environment, check=True
            )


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


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)}

    pages = [*PAGES, PROJECT / "CHANGELOG.md"]
    links = [(page, *link) for page in pages for link in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text())]
    targets = [(page.name, page.parent / file if file else page, anchor) for page, file, anchor in links]
    assert [
        (name, to.name, anchor) for name, to, anchor in targets if not to.exists() or anchor not in anchors(to)
    ] == []
