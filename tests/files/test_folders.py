"""What of a folder is stored."""

import subprocess
from pathlib import Path

from tests.support import write


def paths_in(folder):
    return sorted(str(path.relative_to(folder)) + "/" * path.is_dir() for path in Path(folder).rglob("*"))


def test_empty_folders_survive(store, cli):
    write({"pets/cat/1.png": "1"})
    plain = cli("add pets").out
    Path("pets/dog/small").mkdir(parents=True)
    id = cli("add pets").out
    assert [cli("cat-file -p", each).json[::2] for each in (plain, id)] == [["tree-v1"], ["tree-v2", ["dog/small"]]]
    assert cli("hash-object -t tree pets").out == id and "added dog/small/" in cli("diff pets").out
    assert cli("rev-parse pets:dog").out in cli("ls-tree pets").out
    cli("derive --in x=pets --out copy -- cp -r {x} copy")
    for line in ("remote add origin remote", "push", "clone remote clone"):
        cli(line)
    Path("back/mine").mkdir(parents=True)
    cli("export pets -o back")
    assert paths_in("pets") == paths_in("copy") == paths_in("back")[:-1]
    cli("export pets@{1} -o back")
    assert paths_in("back") == ["cat/", "cat/1.png", "mine/"]
    cli("-C clone export pets -o again")
    assert paths_in("again") == paths_in("../pets")


def test_ignored_files_are_those_that_git_ignores(store, cli):
    rules = {".casignore": "*.log\n/d/top\ncache/\n!keep.log\n", "d/a/.casignore": "\ufeff!own.log\r\n/x*\r\n"}
    names = ("top", "a/top", "x.log", "keep.log", "a/own.log", "a/x1", "a/b/x2", "cache/keep.log", "a/cache", "é.log")
    write(rules | {f"d/{name}": "1" for name in names})
    subprocess.run("git init -q", shell=True, check=True)
    listed = subprocess.check_output(
        "git ls-files -o --exclude-per-directory=.casignore", shell=True, cwd="d", text=True
    )
    id = cli("add d").out
    assert cli("ls-tree -r --name-only d").out.split() == listed.split() and cli("hash-object -t tree d").out == id
    cli("add d --exclude a/ --exclude '!x.log'")
    assert cli("ls-tree -r --name-only d").out.split() == ["keep.log", "x.log"]
    cli("add d/cache")
    assert cli("ls-tree --name-only d/cache").out == "keep.log"


def test_links_that_cannot_be_followed_can_be_skipped(cli):
    write({"d/f": "1"})
    Path("d/gone").symlink_to("nowhere"), Path("d/up").symlink_to("..")
    assert "--skip-invalid" in cli("add d", status=128).hint
    assert "d/gone: it is a broken link" in cli("add d --skip-invalid").err
    assert cli("ls-tree --name-only d").out == "f"


def test_folders_nest_only_so_deep(cli):
    Path("d/" * 302).mkdir(parents=True)
    assert "limit of 300 levels" in cli("add d", status=128).err
