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
