"""Races, kills, and remotes that are damaged or lie."""

import dataclasses
import itertools
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

import cas
from cas.errors import ConflictError, DamagedError
from cas.graph import objects, refs
from cas.graph.kinds.tree import TreeRecord
from cas.graph.origins import Use
from cas.identity.canonical import canonical_json
from cas.remotes import commands
from cas.remotes.transports.folder import FolderTransport
from cas.store.catalogue.tables import Table
from tests.everything import count, exported, fill, view
from tests.faults import before_transaction, disk_filled, killed, points
from tests.remotes.inspecting import all_text, data_files, stored_bytes
from tests.support import CAS, flip_byte, questions, read_rows, snapshot


@pytest.fixture
def ready(store, folder, small_files):
    store.add(questions(150), name="d")
    store.split("d")
    Path("blob.bin").write_bytes(random.Random(0).randbytes(4000))
    store.add("blob.bin")
    store.add_remote("origin", folder)
    return store


def essentials(store):
    assert store.fsck().faults == []
    return {v.name: exported(store, v.name) for v in store.ls() if v.kind != "split-set"}


def empty(folder):
    shutil.rmtree(folder)
    folder.mkdir()


def before_request(patch, number, action):
    """Run `action` ahead of the request with that number, counting all but those of the action itself."""
    counter, fired = itertools.count(), []

    def guarded(original):
        def request(*arguments):
            if not fired and next(counter) == number:
                fired.append(True)
                action()
            return original(*arguments)

        return request

    for name in ("get", "put", "create", "list", "delete"):
        patch.setattr(FolderTransport, name, guarded(getattr(FolderTransport, name)))
    return fired


def test_pushes_at_once_lose_nothing(folder, other):
    stores = [other(folder) for _ in range(4)]
    for number, store in enumerate(stores):
        store.add(questions(40), name="common")
        store.add(questions(40, start=20 * number), name=f"own{number}")
        store.split(f"own{number}")
    pushes = [subprocess.Popen([*CAS, "push"], cwd=store.path.parent) for store in stores]
    assert [push.wait() for push in pushes] == [0] * 4
    assert len((clone := cas.clone(folder, "clone")).access_log()) >= 2  # some may have had no rows left to send
    assert essentials(clone) == {name: data for store in stores for name, data in essentials(store).items()}
    assert clone.describe("v1")["examples"] == 100


def rival_push(rival):
    rival.add(questions(150), name="same rows")
    rival.add(questions(9, start=800), name="rival")
    rival.push()


def rival_gc(rival):
    rival.gc(remote="origin", delete=True, grace="0d", purge=True)


@pytest.mark.parametrize("meddle", [rival_push, rival_gc])
def test_a_rival_ahead_of_any_request_of_a_push(ready, folder, other, meddle):
    expected = essentials(ready)
    ready.add(questions(100), name="old")  # the push will rely on its rows, which gc is free to take
    for number in points():
        empty(folder)
        ready.push("origin", "old")
        ready.rm("old", remote="origin")
        with pytest.MonkeyPatch.context() as patch:
            fired = before_request(patch, number, lambda: meddle(other(folder)))
            ready.push("origin", ["d", "blob"])
        if not fired:
            assert number > 8
            break
        (clone := other(folder)).pull()
        assert essentials(clone).items() >= expected.items(), number
        assert meddle is rival_gc or "rival" in essentials(clone)


def test_a_rival_for_the_same_ref_or_pile_is_not_overwritten(ready, folder, other, monkeypatch):
    def rival():
        (store := other(folder)).add(questions(150), name="theirs")
        store.split("theirs", as_pile="test")
        store.push()

    ready.push("origin", "blob")
    original = FolderTransport.create

    def create(self, key, data):
        monkeypatch.setattr(FolderTransport, "create", original)
        rival()
        return original(self, key, data)

    monkeypatch.setattr(FolderTransport, "create", create)
    with pytest.raises(ConflictError, match="another pile"):
        ready.push()
    assert set(essentials(cas.clone(folder, "clone"))) == {"blob", "theirs"}


def test_a_push_or_pull_ahead_of_any_request_of_gc(ready, folder, other):
    for number in points():
        empty(folder)
        ready.push()
        ready.rm("d", remote="origin")
        (rival := other(folder)).add(questions(150), name="again")
        with pytest.MonkeyPatch.context() as patch:
            fired = before_request(patch, number, rival.push)
            rival_gc(ready)
        if not fired:
            break
        (clone := other(folder)).pull()
        assert read_rows(essentials(clone)["again"]) == questions(150), number


def test_a_gc_on_either_side_of_a_pull(ready, folder, other):
    ready.add(questions(150)[::2], name="half")

    def prepared():
        empty(folder)
        ready.push()
        ready.rm("d", remote="origin")
        (store := other(folder)).add(questions(150)[::2], name="gone")
        store.add("blob.bin", name="gone too")
        store.rm("gone")
        store.rm("gone too")
        return store

    expected = {name: data for name, data in essentials(ready).items() if name != "d"}
    for number in points():
        store = prepared()
        with pytest.MonkeyPatch.context() as patch:
            fired = before_request(patch, number, lambda: rival_gc(ready))
            store.pull()
        assert essentials(store) == expected, number
        if not fired:
            break
    for number in points():
        store = prepared()
        with before_transaction(number, lambda store=store: store.gc(delete=True, grace="0d", purge=True)) as fired:
            store.pull()
        assert essentials(store) == expected, number
        if not fired:
            break


@pytest.mark.parametrize("interrupt", [killed, disk_filled])
def test_a_push_interrupted_at_any_write(ready, folder, other, interrupt):
    expected, sent = essentials(ready), []
    shutil.copytree(ready.path, "model/.cas")
    for number in points():
        empty(folder)
        store = cas.open(shutil.copytree("model", f"copy{number}"))
        if not interrupt(store, lambda store: store.push(), number):
            break
        (clone := other(folder)).pull()
        assert essentials(clone) in ({}, expected), number
        sent.append(store.push().sent)
        clone.pull()
        assert essentials(clone) == essentials(store) == expected, number
    assert any(0 < size < sent[0] / 2 for size in sent)


@pytest.mark.parametrize("interrupt", [killed, disk_filled])
def test_a_pull_interrupted_at_any_write(ready, folder, other, interrupt):
    ready.push()
    expected, before, received = essentials(ready), snapshot(folder), []
    for number in points():
        store = other(folder)
        if not interrupt(store, lambda store: store.pull(), number):
            break
        assert essentials(store) in ({}, expected), number
        received.append((store.ls() == [], store.pull().received))
        assert essentials(store) == expected, number
    assert snapshot(folder) == before
    assert any(was_empty and size < received[0][1] / 2 for was_empty, size in received)


def test_a_gc_killed_at_any_write(ready, folder, other):
    ready.add(questions(150)[::2], name="half")
    for number in points():
        empty(folder)
        ready.push()
        ready.rm("d", remote="origin")
        if not killed(ready, rival_gc, number):
            break
        (clone := other(folder)).pull()
        assert read_rows(essentials(clone)["half"]) == questions(150)[::2]
        rival_gc(clone)
        assert b"after 1," not in all_text(folder)


@pytest.mark.parametrize("sort", ["rows", "lists", "chunks", "assignments", "changes"])
@pytest.mark.parametrize("harm", ["missing", "damaged"])
def test_a_lost_or_tampered_file_is_named_and_sent_again(ready, folder, other, sort, harm):
    ready.push()
    file, clone = data_files(folder, sort)[0], other(folder)
    file.unlink() if harm == "missing" else flip_byte(file, 20)
    with pytest.raises(DamagedError, match=f"{file.name} is {harm}"):
        clone.pull()
    assert clone.ls() == [] and clone.fsck().ok
    file.unlink(missing_ok=True)
    ready.push()
    clone.pull()
    assert view(clone) == view(ready)


def test_a_lost_or_tampered_state(ready, folder, other):
    for name in ("blob", "d"):
        ready.push("origin", name)
    flip_byte(first := min((folder / "state").iterdir()), 20)
    with pytest.raises(DamagedError, match="000001 is damaged"):
        other(folder).pull()
    first.unlink()
    ready.push()
    assert view(cas.clone(folder, "clone")) == view(ready)


def _swap_contents(txn, store, a, b):
    one, two = (objects.contents(txn, store.rev_parse(name)) for name in (a, b))
    objects.set_contents(txn, {store.rev_parse(a): one._replace(chunks=two.chunks)})


def _swap_chunks(txn, store):
    one, two = (bytes.fromhex(objects.contents(txn, store.rev_parse(name)).chunks[0]) for name in ("blob", "blob2"))
    txn.put(Table.CHUNKS, one, txn.get(Table.CHUNKS, two))


def _escaping_output(txn, store):
    built = objects.load(txn, honest := store.log("k")[0].build)
    built = dataclasses.replace(built, outputs={"../x": built.outputs["count.txt"]})
    objects.set_contents(txn, {built.id: objects.contents(txn, honest)})
    refs.advance(txn, refs.root_ref("k"), Use(objects.put(txn, built)))


def _escaping_tree(txn, store):
    record = TreeRecord({"../x": (store.rev_parse("blob"), False)})
    refs.advance(txn, refs.root_ref("tree"), Use(objects.put(txn, record, canonical_json(record.hashed()))))


LIES = {
    "rows": lambda txn, store: _swap_contents(txn, store, "d", "d2"),
    "blob": lambda txn, store: _swap_contents(txn, store, "blob", "blob2"),
    "chunk": _swap_chunks,
    "record": lambda txn, store: txn.put(
        Table.OBJECTS, bytes.fromhex(store.rev_parse("blob")), b'blob\0["blob-v1",""]'
    ),
    "output": _escaping_output,
    "tree": _escaping_tree,
}


@pytest.mark.parametrize("lie", LIES)
def test_a_remote_whose_checksums_all_agree_is_still_checked_against_ids(ready, folder, other, lie):
    ready.add(questions(150, start=300), name="d2")
    Path("blob2.bin").write_bytes(random.Random(1).randbytes(4000))
    ready.add("blob2.bin")
    ready.derive(count, kind="k", inputs={"rows": "d"}, outputs=["count.txt"])
    ready.push()

    def forge(mirror):
        with mirror.write() as txn:
            LIES[lie](txn, ready)

    commands.change(other(folder)._opened(), "origin", forge)
    with pytest.raises(DamagedError, match=r"hash to|bad record"):
        (clone := other(folder)).pull()
    assert essentials(clone) == {}


def test_a_damaged_copy_of_the_remotes_catalogue_is_fetched_again(ready, folder):
    ready.push()
    os.truncate(next(ready.path.glob("tmp/mirror-*/data.*.mdb")), 100)
    assert ready.push().sent == 0


def test_a_newer_format_is_refused(ready, folder, other, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("cas.remotes.states.FORMAT_VERSION", 3)
        ready.push()
    with pytest.raises(cas.CasError, match="upgrade cas"):
        other(folder).pull()


def test_remote_gc_follows_the_local_rules(store, url, other, cli):
    fill(store, ".")
    store.add(questions(50, start=7000), name="mistake")
    store.add_remote("origin", url)
    store.push()
    for line in ("rm mistake", "rm quiz", "rm docs", "archive count", "rm small"):
        cli(line)
        cli(f"{line} --remote")

    def listed(line):
        report = cli(line).json
        return [
            sorted((item["id"], item["owner"]) for item in report[key]) for key in ("rebuildable", "released", "kept")
        ]

    for flags in ("", "--grace 0d", "--grace 0d --delete --purge"):
        expected = listed(f"gc --json {flags}")
        assert listed(f"gc --remote --json {flags}") == expected and expected[0]
    assert expected[1]
    (clone := other(url)).pull()
    assert clone.describe("count")["status"] == "collected" and clone.fsck().ok
    assert exported(clone, "filter") == exported(store, "filter")
    assert clone.describe("v1")["examples"] == store.describe("v1")["examples"]
    assert len(clone.access_log()) >= 2


def test_remote_gc_frees_rows_for_good(ready, folder, other):
    ready.add(questions(150)[::2], name="d")
    ready.push()
    (old_clone := other(folder)).pull()
    ready.rm("d@{1}", remote="origin")
    before, size = snapshot(folder), stored_bytes(folder)
    assert ready.gc(remote="origin", grace="0d").freed_bytes > 0 and snapshot(folder) == before
    assert ready.gc(remote="origin", delete=True).released == [] and b"after 1," in all_text(folder)
    rival_gc(ready)
    old_clone.push()  # which still has that version
    assert b"after 1," not in all_text(folder) and stored_bytes(folder) < size
    assert essentials(cas.clone(folder, "clone")) == essentials(ready)


def test_remote_gc_deletes_nothing_if_a_live_file_is_lost(ready, folder):
    ready.push()
    ready.rm("blob", remote="origin")
    data_files(folder, "rows")[0].unlink()
    before = snapshot(folder)
    with pytest.raises(DamagedError, match="deletes nothing"):
        rival_gc(ready)
    assert snapshot(folder) == before


def test_local_gc_clears_the_downloads_of_a_failed_pull(ready, folder, other, monkeypatch):
    ready.push()
    monkeypatch.setattr("cas.remotes.pull.receiving.Receiver.take_rows", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (store := other(folder)).pull()
    assert (size := stored_bytes(next(store.path.glob("tmp/mirror-*/segments")))) and store.gc().leftover_bytes >= size
    store.gc(delete=True)
    assert not list(store.path.glob("tmp/mirror-*/segments/*"))
