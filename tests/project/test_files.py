import gzip
import json
import os
import random
import shutil
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cas
from cas.formats.lockfile import Entry, Lock, as_text, merged, parse_lock, read_lock
from tests.support import problems, snapshot, write, write_rows

ROWS = problems(40)


def entries():
    return read_lock(Path.cwd()).entries


def states(cli):
    return {file["path"]: file["state"] for file in cli("status --json").json["files"]}


def many(folder="pics", count=50):
    write({f"{folder}/{n % 3}/{n}.txt": f"picture {n}" for n in range(count)})


def test_every_format_comes_back_byte_for_byte_in_a_fresh_clone(cli, git, monkeypatch):
    lines = [json.dumps(row) for row in ROWS]
    write_rows("data/plain.jsonl", ROWS)
    Path("data/windows.jsonl").write_bytes(b"\xef\xbb\xbf" + "\r\n\r\n".join(lines[:9]).encode())
    Path("data/sheet.csv").write_bytes('question;answer\r\n"Où; ça?";1,5\r\n'.encode())
    Path("data/packed.jsonl.gz").write_bytes(gzip.compress("\n".join(lines[9:20]).encode()))
    Path("data/parts").mkdir()
    for path in ("data/table.parquet", "data/parts/part-0.parquet", "data/parts/part-1.parquet"):
        pq.write_table(pa.Table.from_pylist(ROWS[20:]), path)
    write({"data/run [1].sh": "#!/bin/sh\n", "data/é/a.txt": "a"})
    os.mkdir("data/é/empty")
    before = snapshot("data")
    cli("track", *sorted(Path("data").iterdir()))
    cli("remote add origin ../remote")
    cli("push")
    git.commit()
    assert git("ls-files").split() == [".gitignore", "cas.lock"]
    git("clone -q . ../clone")
    monkeypatch.chdir("../clone")
    assert set(states(cli).values()) == {"missing"} and not Path(".cas").exists()
    cli("checkout")
    assert snapshot("data") == before and os.access("data/run [1].sh", os.X_OK) and os.path.isdir("data/é/empty")
    assert git("status --porcelain") == ""
    cli("status --exit-code")
    cli("gc --delete --grace 0d")
    shutil.rmtree("data")
    cli("checkout --json")
    assert snapshot("data") == before
    cli("fsck")


def test_a_change_that_keeps_size_and_time_is_noticed(cli, git):
    many()
    cli("track pics")
    for round in range(12):
        time.sleep(0.03 * (round % 2))
        cli("status --exit-code")
        was = os.stat("pics/1/1.txt")
        Path("pics/1/1.txt").write_text(f"picture {'abcdefghijkl'[round]}")
        os.utime("pics/1/1.txt", ns=(was.st_atime_ns, was.st_mtime_ns))
        assert cli("status --json").json["files"][0]["files"] == {"1/1.txt": "changed"}
        cli("add pics")
        assert cli("export pics:1/1.txt").out == Path("pics/1/1.txt").read_text()


def test_an_add_reads_only_what_changed_and_gives_the_same_tree(cli, git, monkeypatch):
    many()
    time.sleep(0.03)
    cli("track pics")
    write({"pics/1/1.txt": "new", "pics/more.txt": "more"})
    os.remove("pics/0/0.txt")
    read, real = [], cas.files.small.read_if_small
    monkeypatch.setattr("cas.files.small.read_if_small", lambda path, most: read.append(path) or real(path, most))
    added = cli("add pics --json").json
    assert sorted(read) == ["pics/1/1.txt", "pics/more.txt"]
    fresh = cas.init("../other").add("pics")
    assert (added["id"], added["size"]) == (fresh.id, fresh.size) == (entries()["pics"].id, entries()["pics"].size)


def test_checkout_touches_only_what_differs_and_drops_what_the_lock_lacks(cli, git):
    many()
    cli("track pics", write_rows("a.jsonl", ROWS))
    first, old = git.commit(), snapshot("pics")
    write({"pics/1/1.txt": "edited", "pics/new/x.txt": "x", "extra.txt": "only later"})
    shutil.rmtree("pics/2")
    write({"pics/2": "a file now"})
    cli("add pics")
    cli("track extra.txt")
    git.commit()
    stamps = [os.stat(path).st_ctime_ns for path in ("a.jsonl", "pics/0/0.txt")]
    git(f"checkout -q {first}")
    assert states(cli) == {"pics": "outdated"}
    done = cli("checkout --json").json
    assert (done["written"], done["removed"]) == (["pics"], ["extra.txt"])
    assert snapshot("pics") == old and not os.path.exists("pics/new") and git("status --porcelain") == ""
    assert stamps == [os.stat(path).st_ctime_ns for path in ("a.jsonl", "pics/0/0.txt")]
    assert cli("rev-parse pics").out == entries()["pics"].id
    git("checkout -q main")
    cli("checkout")
    assert Path("pics/2").read_text() == "a file now"


@pytest.mark.parametrize(
    "edit",
    [
        lambda: write_rows("a.jsonl", ROWS[:5]),
        lambda: write({"pics/1/1.txt": "edited"}),
        lambda: write({"pics/new.txt": "new"}),
        lambda: os.rename("pics/1/1.txt", "pics/2/1.txt"),
        lambda: (os.remove("a.jsonl"), write({"a.jsonl/x": "x"})),
    ],
)
def test_checkout_never_loses_an_edit(cli, git, edit):
    many()
    write({"b.txt": "b"})
    cli("track pics b.txt", write_rows("a.jsonl", ROWS))
    os.remove("b.txt")
    edit()
    cli("diff pics pics")
    cli.unchecked("diff a a.jsonl")
    before = snapshot("pics")
    assert "no version has" in cli("checkout", status=128).err
    assert snapshot("pics") == before and not os.path.exists("b.txt")
    cli("checkout --force")
    cli("status --exit-code")


@pytest.mark.parametrize(
    "path", ["../out", "/etc/x", ".git/hooks/x", "a/.GIT/config", ".cas/lock", "cas.lock", "a/./b"]
)
def test_a_lock_cannot_lead_outside(cli, git, path):
    write({"x": "x"})
    cli("track x")
    Path("cas.lock").write_bytes(as_text(Lock({path: entries()["x"]})))
    assert "the entry" in cli("checkout", status=128).err


def test_nothing_is_written_through_a_link_or_into_git(cli, git, store):
    write({"d/x": "x", "../outside/keep": "k"})
    cli("track d/x")
    shutil.rmtree("d")
    os.symlink("../outside", "d")
    cli("checkout --force", status=128)
    record = json.dumps(["tree-v1", {".git/config": [entries()["d/x"].id, False]}])
    write({"record": record})
    tree = cli("hash-object -w -t tree record").out
    Path("cas.lock").write_bytes(as_text(Lock({"sub": Entry("sub", tree, size=1)})))
    assert "belongs to git" in cli("checkout", status=128).err
    assert os.listdir("../outside") == ["keep"] and not os.path.exists("sub")


def test_track_refuses_what_cannot_work(cli, git):
    write({"in-git.txt": "g", "d/a.txt": "a", "../far.txt": "f"})
    git("add in-git.txt")
    assert "git rm -r --cached in-git.txt" in cli("track in-git.txt", status=128).hint
    cli("track d")
    for path in ("d/a.txt", "../far.txt", ".", "cas.lock", ".git/config"):
        cli("track", path, status=129)
    cli("track --stop d")
    assert entries() == {} and "d/a.txt" in git("status --porcelain -uall")


def test_the_lock_lies_at_the_top_and_an_entry_keeps_its_ref_and_exclusions(cli, git, monkeypatch):
    write({"sub/d/a.txt": "a", "sub/d/secret.env": "s"})
    monkeypatch.chdir("sub")
    cli("track d --name mine --exclude *.env")
    write({"d/b.txt": "b"})
    cli("add d")
    monkeypatch.chdir("..")
    assert (
        entries()["sub/d"].ref == "mine"
        and "secret" not in cli("ls-tree mine").out
        and "b.txt" in cli("ls-tree mine").out
    )
    cli("status --exit-code")


def test_gc_keeps_what_any_commit_names(cli, git):
    versions = []
    for count in (10, 20, 30):
        versions.append(cli("track", write_rows("a.jsonl", ROWS[:count])).out)
        if count != 20:
            git.commit()
    assert "a commit of" in cli("rm a@{2}", status=128).err
    cli("rm a", status=128)
    cli("update-ref -d a", status=128)
    cli("rm a@{1}")
    cli("rm --force", versions[0])
    assert {item["id"] for item in cli("gc --delete --grace 0d --json").json["released"]} == set(versions[:2])


def test_gc_keeps_a_locked_output_also_for_a_lock_that_it_cannot_read(cli, pipeline, monkeypatch):
    cli("archive model")
    host = os.uname()
    with monkeypatch.context() as patch:
        patch.setattr(os, "uname", lambda: os.uname_result((host[0], "elsewhere", *host[2:])))
        os.rename("cas.lock", "../hidden")
        assert cli("gc --delete --grace 0d --json").json["rebuildable"] == []
    os.rename("../hidden", "cas.lock")
    os.remove("model.bin")
    cli("checkout")


def test_reading_a_tracked_table_is_logged(cli, git):
    write({"t.csv": "question,answer\n" + "".join(f'"{row["question"]}",1\n' for row in ROWS)})
    cli("track t.csv")
    cli("split t")
    os.remove("t.csv")
    cli("checkout")
    assert [entry["action"] for entry in cli("access-log --json").json] == ["checkout"]


def test_diff_with_a_working_file_stores_nothing(cli, git):
    many()
    write({"t.csv": "q;a\nWhat is one?;1\nWhat is two?;2\n"})
    cli("add t.csv --input q --reference a")
    cli("add pics")
    write({"t.csv": "q;a\nWhat is two?;two\nWhat is three?;3\n", "pics/0/0.txt": "other"})
    os.rename("pics/1/1.txt", "pics/moved.txt")
    counts = cli("count-objects --json").json
    rows = cli("diff t t.csv --rows --json").json
    assert [change["change"] for change in rows["changes"]] == ["removed", "added", "changed_reference"]
    assert "renamed 1/1.txt -> moved.txt" in cli("diff pics pics/ --exit-code", status=1).out
    files = cli("diff pics pics --json").json
    assert [files[key] for key in ("added", "removed", "changed", "renamed", "unchanged")] == [0, 0, 1, 1, 48]
    assert cli("count-objects --json").json == counts and not list(Path(".cas/tmp").glob("tmp*"))


def test_describe_takes_a_path_and_a_commit(cli, pipeline):
    shutil.copy("model.bin", "copy.bin")
    for path in ("model.bin", "copy.bin", "./few.jsonl"):
        assert "data (dataset" in cli("describe", path).out
    assert cli("describe data.jsonl --json").json["names"] == ["data"]
    write_rows("data.jsonl", ROWS[:3])
    assert "has changed" in cli("describe data.jsonl", status=128).err
    assert "never seen" in cli("describe .gitignore", status=128).err
    cli("add data.jsonl")
    assert "data.jsonl: data@{1}" in cli("describe HEAD").out
    assert cli("describe --json", pipeline[:8]).json["id"] == pipeline


def test_locks_read_back_and_merge_by_entries():
    chance = random.Random(0)

    def lock(changes):
        return Lock({path: Entry("r", f"{n:064x}", n, exclude=(path,)) for path, n in changes.items() if n})

    for _ in range(200):
        paths = ["".join(chance.choices('a "\\é]\x7f\t😀=', k=3)) + str(n) for n in range(4)]
        base, ours, theirs = ({path: chance.randrange(3) for path in paths} for _ in range(3))
        assert parse_lock(as_text(lock(ours)), "lock") == lock(ours)
        clashes = any(len({base[p], ours[p], theirs[p]}) == 3 for p in paths)
        expected = lock({p: theirs[p] if ours[p] == base[p] else ours[p] for p in paths})
        assert merged(lock(base), lock(ours), lock(theirs)) == (None if clashes else expected)
