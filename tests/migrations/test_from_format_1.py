"""A store and a remote of format 1 with a tangled past."""

import itertools
import json
import os
import pickle
import shutil
import tarfile
from pathlib import Path

import pytest

import cas
from cas.errors import ReadOnlyError, StoreError
from cas.store.catalogue.database import Catalogue
from cas.store.catalogue.tables import Table, number_key
from cas.store.format import format_of
from cas.store.locks.claims import LockFile
from cas.store.stamp import stamp
from tests.faults import disk_filled, killed, points
from tests.fixtures.make import HERE
from tests.fixtures.make_history import digest, rows
from tests.support import snapshot

VERDICTS = dict.fromkeys(("early", "piled", "mix", "check", "late"), "NOT FOUND") | {"volatile": "UNKNOWN"}
VERDICTS |= dict.fromkeys(("forced", "child", "on-pile", "copy", "output"), "SEEN")
VERDICTS |= {"from-folder": "SEEN", "from-clean-folder": "NOT FOUND"}


@pytest.fixture
def exports():
    with tarfile.open(HERE / "format-1-history.tar.xz") as archive:
        archive.extractall(filter="tar")
    return json.loads(Path("expected.json").read_text())


def format_on_disk(folder):
    with Catalogue.at(Path(folder, ".cas").resolve()).transaction(False, print) as txn:
        return format_of(txn)


def remote_format(folder):
    return json.loads(max(Path(folder, "state").iterdir()).read_text().splitlines()[0])["format"]


def assert_whole(store, exports):
    assert store.fsck().faults == []
    assert {name: digest(store, name) for name in exports} == exports


@pytest.mark.parametrize("side", ["store", "clone"])
def test_every_version_exports_what_it_did_and_has_the_history_of_its_time(exports, side):
    store = cas.open() if side == "store" else cas.clone("remote", "clone")
    for _ in ("as it is", "and collected"):
        assert_whole(store, exports)
        assert {name: store.audit(name, against="bench").verdict for name in VERDICTS} == VERDICTS
        store.gc(delete=True, grace="0d", purge=True)
    old, new = (build["build"] for build in store.describe("forced")["builds"])
    assert [node.get("build") for node in store.describe("child")["upstream"]][1] == old
    assert (store.log("forced")[0].build, store.predictions(old)[0].value, store.predictions("forced")) == (new, 1, [])
    assert store.split(store.add(rows(2000, 40), name="daily")).new == 4


@pytest.mark.parametrize("side", ["store", "clone"])
def test_the_splits_of_format_1_guard_against_other_spellings(exports, side):
    store = cas.open() if side == "store" else cas.clone("remote", "clone")
    store.add([{"prompt": row["question"].upper()} for row in rows(0, 40)], name="shouted")
    before = len(store.access_log())
    store.dataset("shouted")
    assert len(store.access_log()) == before + 1
    with pytest.raises(cas.CasError, match="in different forms"):
        store.split("shouted")
    assert store.split("shouted", join_copies=True).counts == store.split("mix").counts
    assert store.fsck().ok


def test_the_store_and_its_remote_still_agree(exports):
    store, before = cas.open(), snapshot("remote")
    assert {change.status for change in store.pull().refs} == {"unchanged", "removed", "behind"}
    assert snapshot("remote") == before
    store.add(rows(7000, 1), name="more")
    assert {change.status for change in store.push().refs} == {"unchanged", "kept", "new", "updated"}
    assert remote_format("remote") == 2
    store.gc(delete=True, grace="0d", purge=True, remote="origin")
    assert_whole(cas.clone("remote", "clone"), exports)


def test_what_one_side_knows_better_reaches_the_others(exports):
    store, clone = cas.open(), cas.clone("remote", "clone")
    before = store.predictions()
    assert clone.audit("from-private", against="bench").verdict == "UNKNOWN"
    for exchange in (store.pull, clone.push, store.push, clone.push, clone.pull, clone.push, store.pull):
        exchange()
    assert clone.audit("from-private", against="bench").verdict == "SEEN"
    assert digest(clone, "nightly") == digest(store, "nightly") != digest(clone, "nightly@{1}")
    assert store.predictions() == before and len(clone.predictions()) == len(before)
    assert (store.push().sent, clone.push().sent, store.fsck().ok, clone.fsck().ok) == (0, 0, True, True)


@pytest.mark.parametrize("interrupt", [killed, disk_filled])
def test_an_interruption_leaves_format_1_or_2(exports, interrupt):
    found = set()
    for number in itertools.count():
        shutil.copytree(".cas", f"copy{number}/.cas")
        was_interrupted = interrupt(cas.open(f"copy{number}"), lambda store: store.add(rows(0, 1), name="x"), number)
        found.add(format_on_disk(f"copy{number}"))
        assert_whole(cas.open(f"copy{number}"), exports)
        if not was_interrupted:
            break
    assert found == {1, 2}


def test_a_kill_leaves_a_remote_in_format_1_or_2(exports):
    found = set()
    for number in points():
        store = cas.init(f"s{number}")
        store.add_remote("origin", remote := shutil.copytree("remote", f"remote{number}"))
        store.add(rows(7000, 1), name="more")
        was_killed = killed(store, lambda store: store.push(), number)
        found.add(remote_format(remote))
        store.pull()
        assert {name: digest(store, name) for name in exports} == exports
        if not was_killed:
            break
    assert found == {1, 2}


def test_one_who_may_only_read_can(exports, monkeypatch):
    def read_only(path):
        return (os.open(path, os.O_RDONLY), False) if ".cas" in path.parts else (os.open(path, os.O_RDWR), True)

    monkeypatch.setattr("cas.store.locks.store_lock.open_for_locking", read_only)
    store, before = cas.open(), snapshot()
    assert digest(store, "early") == exports["early"] and store.audit("early", against="bench").verdict == "NOT FOUND"
    assert store.fsck().faults == [] and len(pickle.loads(pickle.dumps(store.dataset("early")))[:]) == 30
    with pytest.raises(ReadOnlyError):
        store.rm("child")
    assert snapshot() == before


def test_an_older_cas_at_work_is_not_cut_off(exports):
    class Older:
        path = Path(".cas").resolve()
        catalogue = Catalogue.at(path)

    with Older.catalogue.transaction(True, print) as txn:
        txn.save(Table.LEASES, number_key(10**6), {**stamp(), "pid": 4711, "objects": [], "segments": []})
    (lease := LockFile(Older)).try_lock(10**6)
    store = cas.open()
    assert digest(store, "early") == exports["early"] and format_on_disk(".") == 1
    with pytest.raises(StoreError, match="process 4711"):
        store.add(rows(0, 1), name="x")
    lease.close()
    store.add(rows(0, 1), name="x")
    assert format_on_disk(".") == 2
