import os
import random
from pathlib import Path

import pytest
from blake3 import blake3

from tests.support import plain_id, segments


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)


def blob_id(data):
    return plain_id(["blob-v1", blake3(data).hexdigest()])


@pytest.mark.parametrize("size", [0, 1, 1 << 20, (5 << 20) + 3])
def test_a_blob_comes_back_and_is_stored_once(cli, size):
    write("file.bin", data := random.Random(size).randbytes(size))
    assert cli("add file.bin").out == blob_id(data)
    stored = segments()
    cli("add file.bin --name again")
    assert (cli("export file").data, segments()) == (data, stored)


def test_a_tree(cli):
    write("d/sub/é.txt", b"one")
    write("d/run.sh", b"two")
    write("d/.git/HEAD", b"left out")
    os.chmod("d/run.sh", 0o755)
    os.symlink("sub/é.txt", "d/link")
    files = {"sub/é.txt": [blob_id(b"one"), False], "link": [blob_id(b"one"), False], "run.sh": [blob_id(b"two"), True]}
    assert cli("hash-object -t tree d").out == cli("add d").out == plain_id(["tree-v1", files])
    cli("export d -o out")
    assert cli("add out").out == cli("rev-parse d").out
    cli("export d", status=129)

    write("d/run.sh", b"three")
    write("d/new", b"")
    os.remove("d/link")
    cli("add d")
    assert cli("diff d@{1} d").out.splitlines()[:3] == ["removed link", "added new", "changed run.sh"]
    assert [tree["name"] for tree in cli("describe --json", blob_id(b"three")).json["part_of"]] == ["d"]


def test_a_tree_never_holds_its_own_store(cli):
    write("a", b"a")
    assert cli("add .").out == cli("add .").out == plain_id(["tree-v1", {"a": [blob_id(b"a"), False]}])


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: os.symlink("..", path), lambda path: os.symlink("no", path)])
def test_what_a_tree_cannot_hold_is_named(cli, make):
    os.mkdir("d")
    make("d/odd")
    assert "d/odd" in cli("add d", status=128).err


def test_an_export_never_writes_outside_its_target(cli):
    write("d/sub/file", b"new")
    write("d/top", b"new")
    cli("add d")
    write("outside/file", b"precious")
    os.mkdir("out")
    os.symlink("../outside/file", "out/top")
    os.symlink("../outside", "out/sub")
    assert "out/sub" in cli("export d -o out", status=128).err
    os.remove("out/sub")
    cli("export d -o out")
    assert (Path("outside/file").read_bytes(), Path("out/top").read_bytes()) == (b"precious", b"new")


@pytest.mark.parametrize("workers", [False, True])
def test_many_files_come_back_into_a_new_folder_and_over_an_old_one(cli, monkeypatch, workers):
    if workers:
        monkeypatch.setattr("cas.support.parallel.MIN_BYTES_FOR_WORKERS", 1)
    for number in range(1100):
        write(f"d/{number % 3}/{number}", b"file %d" % (number % 1000) * (30_000 if number == 7 else number % 50))
    os.chmod("d/1/1", 0o755)
    tree = cli("add d").out
    cli("export d -o out")
    assert cli("hash-object -t tree out").out == tree

    write("out/2/2", b"file 3" * 2)
    os.chmod("out/1/1", 0o644)
    os.remove("out/0/3")
    os.symlink("../../d/0/3", "out/0/3")
    untouched = os.stat("out/1/4").st_ino
    cli("export d -o out --overwrite")
    assert cli("hash-object -t tree out").out == tree
    assert (os.stat("out/1/4").st_ino, os.path.islink("out/0/3")) == (untouched, False)
    assert cli("fsck --json").json == {"ok": True, "objects": 983, "faults": []}


def test_a_large_tree_is_described_by_its_first_files(cli):
    for number in range(1200):
        write(f'd/"{number:04}":["a",true],\\', b"")
    cli("add d")
    brief, whole = (cli(f"describe d{flag}").out.splitlines() for flag in ("", " --all"))
    assert brief[:-2] == whole[: len(brief) - 2]
    assert (brief[-2].strip(), len(whole) - len(brief)) == ("and 1,188 more, which --all lists", 1187)
    assert len(cli("describe d --json").json["files"]) == 1200
