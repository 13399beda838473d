"""Which files become a step's code, and so are stored and pushed."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import write

STEP = "derive --kind m --out o"


def git(*words):
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *words], check=True, capture_output=True)


@pytest.fixture
def checkout(away):
    git("init")
    write({".gitignore": "*.key\nbuild/\nlocal.py", ".env": "1", "big.txt": "", "conf/a": "a", "conf/.b": "b"})
    write({"conf/c.key": "c", "build/tool": "#!/bin/sh\necho 1 >o", "local.py": "V=1"})


def code(cli):
    return [file["path"] for file in cli("describe m --json").json["code"]]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-- sh -c '. ./conf/a 2>o; echo . ./ >o' .", None),
        ("-- sh -c 'echo >o' . ./ --dir=. PWD", []),
        ("-- sh -c 'echo >o' conf .env build conf/c.key", ["conf/a"]),
        ("--code . -- touch o", ["big.txt", "conf/a"]),
        ("--code conf --code .env -- touch o", [".env", "conf/.b", "conf/a", "conf/c.key", "conf/link"]),
        ("-- ./build/tool", []),
        ("-- sh -c 'mkdir -p conf; touch o >big.txt'", []),
        ("--out conf/new -- sh -c 'touch o $0/new' conf", []),
    ],
)
def test_nothing_private_is_swept_in(cli, checkout, project, line, expected):
    write({"conf/a": "true"})
    os.symlink("../.env", "conf/link")
    cli(f"{STEP} {line}".replace("PWD", str(project)))
    assert code(cli) == (["conf/a"] if expected is None else expected)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("cp .env o", ".env"),
        ("sh -c 'cat $0/* >o' conf", "conf/c.key"),
        ("python -c \"import local; open('o', 'w')\"", "local.py"),
    ],
)
def test_a_private_file_that_is_needed_must_be_declared(cli, checkout, line, named):
    assert f"--code {named}" in cli(f"{STEP} -- {line}", status=128).hint
    cli(f"{STEP} --code {named} -- {line}")


@pytest.mark.parametrize("line", ["./build/tool", "sh -c ./build/tool"])
def test_an_ignored_program_counts_by_its_bytes(cli, checkout, line):
    for version in "12":
        write({"build/tool": f"#!/bin/sh\nprintf {version} >o"})
        cli(f"{STEP} -- {line}")
        assert Path("o").read_text() == version


@pytest.mark.parametrize(
    "line",
    [
        "python s.py -c c.ini",
        "python -u -W ignore s.py -c c.ini",
        "timeout 9 bash -o pipefail -c 'python s.py -c c.ini'",
    ],
)
def test_a_scripts_own_dash_c_names_a_file(cli, away, line):
    write({"s.py": "import shutil, sys; shutil.copy(sys.argv[2], 'o')", "c.ini": "1"})
    cli(f"{STEP} -- {line}")
    assert code(cli) == ["c.ini", "s.py"]


def test_the_folder_may_be_reached_through_a_link(cli, away, project):
    write({"s.py": "open('o', 'w')"})
    os.symlink(project, away / "link")
    cli(f"{STEP} -- python {away}/link/s.py")
    assert code(cli) == ["s.py"]


def test_a_named_file_that_would_count_for_nothing_is_refused(cli, away, project):
    write({project.parent / "home/.data/a": ""})
    for path in ("/etc/passwd", project.parent / "home/.data/a"):
        assert "--untracked" in cli(f"{STEP} -- cp {path} o", status=129).hint


def test_a_build_says_what_its_commit_lacks(cli, checkout):
    def lacks():
        cli(f"{STEP} --force -- sh run.sh conf/a")
        return cli("describe m --json").json["builds"][-1]["runtime"].get("git_lacks")

    write({"run.sh": ": >o"})
    git("add", "conf/a")
    git("commit", "-m", "one")
    assert lacks() == ["run.sh"] and "uncommitted run.sh" in cli("describe m").out
    git("add", "run.sh")
    assert lacks() == ["run.sh"]
    git("commit", "-m", "two")
    write({"big.txt": "no code"})
    assert lacks() is None
    write({"conf/a": "edited"})
    assert lacks() == ["conf/a"]


@pytest.mark.parametrize(("path", "text"), [("d/a", "1"), ("d.bin", "1"), ("d.csv", "question,answer\nWhy?,So.\n")])
def test_a_name_that_is_also_a_path_must_mean_one_thing(cli, away, path, text):
    name = path.partition("/")[0]
    write({path: text})
    cli(f"add {name} --name {name}")
    cli(f"{STEP} --in d={name} -- touch o")
    write({path: text + "a,b\n"})
    assert f"./{name}" in cli(f"{STEP} --in d={name} -- touch o", status=128).hint
    assert cli(f"{STEP} --json --in d={name}@{{0}} -- touch o").json["hit"]
    assert not cli(f"{STEP} --json --in d=./{name} -- touch o").json["hit"]
