import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cas.cli import manual
from cas.cli.main import app
from tests.support import PROJECT, questions, write_rows

SETUP = """
cas add questions.jsonl && cas split questions
for run in small large; do
    cas add outputs.jsonl --run $run --output $run --against questions
    cas judge $run --criterion criterion.json --judge judge.json -- python exact_answer.py
done
cas derive --kind count --in rows=questions:train --out n.txt -- sh -c 'wc -l <{rows} >n.txt'
cas remote add origin shared && cas push
"""


def shell(script, **variables):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **variables}
    return subprocess.run(
        ["bash", "-ec", script], env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def test_the_pages_match_the_command_line():
    written = {path.name: path.read_text() for path in (PROJECT / "man").iterdir()}
    assert written == manual.all_pages(app), "run: python -m tests.write_manual"


@pytest.mark.skipif(not shutil.which("mandoc"), reason="mandoc is not installed")
def test_the_pages_are_clean():
    lint = subprocess.run(["mandoc", "-Tlint", *(PROJECT / "man").iterdir()], capture_output=True, text=True)
    assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")


def test_every_page_has_examples_that_run(project):
    shutil.copytree(PROJECT / "examples", ".", dirs_exist_ok=True)
    shell(SETUP)
    shutil.copytree(".", "../model")
    for name in [None, *manual.NAMES]:
        (examples,) = manual.page_of(app, name).sections["EXAMPLES"]
        assert any(f"cas {name or ''}" in line for line in examples.lines)
        shell("\n".join(examples.lines))
        shell("find . -mindepth 1 -delete; cp -r ../model/. .")


def test_help_shows_a_page(cli):
    page = cli("help diff").out
    assert all(text in page for text in ("cas-diff - show", "--exit-code", "EXAMPLES", "A and B differ"))
    assert "cas source bump [OPTIONS] NAME [VERSION]" in cli("help source bump").out
    assert "access-log" in cli("help").out
    cli("help nope", status=129)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("cas desc", ["describe"]),
        ("cas describe gsm", ["gsm8k/test", "gsm8k/train"]),
        ("cas audit other --against gsm8k/te", ["gsm8k/test"]),
        ("cas push o", ["origin", "other"]),
    ],
)
def test_completion_offers_commands_refs_and_remotes(store, typed, expected):
    for name in ("gsm8k/test", "gsm8k/train", "other"):
        store.add(write_rows(f"{name}.jsonl", questions(1)))
    store.add_remote("origin", "shared")
    position = str(len(typed.split()) - 1)
    assert shell("cas", _CAS_COMPLETE="complete_bash", COMP_WORDS=typed, COMP_CWORD=position).split() == expected
