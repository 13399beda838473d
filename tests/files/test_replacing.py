"""`export` never costs a file of which the store has no copy."""

import os
from pathlib import Path

import pytest

from tests.support import questions, write, write_rows


def files(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("flags", ["-o x.jsonl", "-o x.parquet", "-o x.jsonl.gz", "--records -o x.jsonl"])
def test_a_file_is_replaced_only_if_it_can_be_had_again(cli, flags):
    path = Path(flags.split()[-1])
    for count in (3, 4):
        cli("add", write_rows("d.jsonl", questions(count)))
    path.touch()
    for version in ("d@{1}", "d", "d@{1}"):
        cli(f"export {version} {flags}")
    earlier = path.read_bytes()
    path.write_bytes(earlier + b"my edit")
    assert "--overwrite" in cli(f"export d {flags}", status=128).hint
    assert path.read_bytes() == earlier + b"my edit" and not list(Path().glob(".cas-*"))
    cli(f"export d@{{1}} {flags} --overwrite")
    cli("rm d@{1}")
    cli("gc --delete --grace 0d")
    cli(f"export d {flags}", status=128)
    assert path.read_bytes() == earlier


def test_a_file_behind_a_link_is_guarded_too(cli):
    write({"a": "stored", "mine": "mine"})
    cli("add a")
    os.symlink("mine", "link")
    cli("export a -o link", status=128)
    assert Path("mine").read_text() == "mine"


OLD = {"cat/1": "1", "cat/2": "2", "x": "a file", "y/z": "in a folder", "gone/deep/f": "f", "big": "b" * 70_000}
NEW = {"dog/1": "1", "cat/2": "two", "x/z": "in a folder", "y": "a file"}


@pytest.mark.parametrize("names", [("d", "d"), ("v1", "v2")])
@pytest.mark.parametrize("place", ["d", "elsewhere"])
def test_a_version_over_another_gives_exactly_that_version(cli, names, place):
    ids = []
    for name, version in zip(names, (OLD, NEW), strict=True):
        os.system("rm -rf d")
        write({f"d/{path}": text for path, text in version.items()})
        ids.append(cli(f"add d --name {name}").out)
    if place != "d":
        cli(f"export {ids[1]} -o {place}")
    mine = {"mine": "1", "cat/mine": "2", "other/1": "1"}
    write({f"{place}/{path}": text for path, text in mine.items()})
    for id, version in (*zip(ids, (OLD, NEW), strict=True), (ids[0], OLD)):
        cli(f"export {id} -o {place}")
        assert files(place) == version | mine
        assert os.path.exists(f"{place}/gone") == (version is OLD)


def test_an_edit_in_a_folder_stops_all_of_the_export(cli):
    write({"d/a": "1", "d/b": "1", "d/c": "old only"})
    old = cli("add d").out
    write({"d/a": "2", "d/b": "2"})
    cli("add d")
    write({"d/b": "my edit"})
    assert "d/b is in the way" in cli(f"export {old} -o d", status=128).err
    assert files("d") == {"a": "2", "b": "my edit", "c": "old only"}
    cli(f"export {old} -o d --overwrite")
    assert files("d") == {"a": "1", "b": "1", "c": "old only"}


def test_two_folders_can_share_a_place(cli):
    write({"model/weights": "w", "tokenizer/vocab": "v"})
    for name in ("model", "tokenizer"):
        cli(f"add {name}")
        cli(f"export {name} -o both")
    assert files("both") == {"weights": "w", "vocab": "v"}


def test_a_subfolder_over_its_other_version(cli):
    write({"d/sub/a": "1", "d/top": ""})
    cli("add d")
    os.rename("d/sub/a", "d/sub/b")
    cli("add d")
    for name, expected in (("d@{1}:sub", "a"), ("d:sub", "b")):
        cli(f"export {name} -o out")
        assert files("out") == {expected: "1"}
