"""Small writes, and a store that has had very many."""

import io
import resource
from pathlib import Path

import pytest

import cas
from cas.store.catalogue.tables import Table
from tests.everything import exported
from tests.faults import before_transaction, killed
from tests.support import PROJECT, flip_byte, plain_id, plain_pile, questions, read_rows, segments, spawn


def entries(store, table):
    return len(list(store._opened().scan(table)))


def test_the_example_and_its_split_make_no_segment(store):
    store.split(store.add(PROJECT / "examples" / "questions.jsonl"))
    assert segments() == [] and len(store.dataset("questions")) == 60 and store.fsck().ok


def test_hundreds_of_splits_need_few_files_and_few_entries(store, monkeypatch):
    monkeypatch.setattr("cas.store.spilling.MOST_INLINE_BYTES", 20_000)
    for day in range(1, 151):
        store.split(store.add(questions(3 * day), name="d"))
    assert 0 < len(segments()) < 10 and entries(store, Table.BATCH_USERS) < 5 * 150
    assert entries(store, Table.ASSIGNMENTS) <= 9 and store.describe("refs/splits/v1")["examples"] == 450
    store.add(questions(460), name="d")
    for line in ("split d", "fsck", "gc --delete", "remote add origin r", "push", "clone r c", "-C c fsck"):
        spawn(*line.split(), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40)))
    expected = [row for row in questions(460) if plain_pile(plain_id(["input", row["question"]])) == "dev"]
    assert list(cas.open("c").dataset("d:dev")) == expected and len(store.dataset("d@{100}")) == 153


def test_layers_in_files_are_merged_too(store, small_blocks):
    for day in range(40):
        store.split(store.add(questions(30, start=30 * day), name="d"))
    assert entries(store, Table.ASSIGNMENTS) <= 9 and store.fsck().ok
    assert store.split(store.add(questions(1200), name="all")).new == 0


def add_small(store, number):
    return store.add(io.BytesIO(b'{"input": "%b"}\n' % plain_id(number).encode()), name=f"d{number}")


@pytest.fixture
def crowded(monkeypatch):
    """Gives stores whose next small write moves the earlier ones out of the catalogue."""

    def make(number):
        monkeypatch.setattr("cas.store.spilling.MOST_INLINE_BYTES", 1 << 20)
        store = cas.init(f"s{number}")
        for each in range(4):
            add_small(store, each)
        monkeypatch.setattr("cas.store.spilling.MOST_INLINE_BYTES", 100)
        return store

    return make


def assert_whole(store):
    assert store.fsck().faults == []
    assert [read_rows(exported(store, f"d{n}")) for n in range(4)] == [[{"input": plain_id(n)}] for n in range(4)]


def test_a_kill_while_bytes_move_out_loses_nothing(crowded):
    for number in range(100):
        was_killed = killed(store := crowded(number), lambda store: add_small(store, 9), number)
        assert_whole(store)
        if not was_killed:
            break
    assert len(segments(store.path)) == 1 and entries(store, Table.INLINE) == 0


@pytest.mark.parametrize("delete", [False, True])
def test_bytes_may_move_out_between_any_two_steps_of_gc(crowded, delete):
    for number in range(200):
        store = crowded(number)
        with before_transaction(number, lambda store=store: add_small(store, 9)) as fired:
            store.gc(delete=delete, grace="0d")
        assert_whole(store)
        if not fired:
            break


def test_damaged_rows_in_the_catalogue_heal_for_all_that_share_them(store):
    store.add(questions(20), name="d")
    store.add(questions(10), name="half")
    store._opened().catalogue.compact(print)
    (_, pack), [catalogue] = next(store._opened().scan(Table.PACKS)), Path(".cas").glob("data.*")
    flip_byte(catalogue, catalogue.read_bytes().index(pack) + len(pack) - 5)
    assert {ref for fault in store.fsck().faults for ref in fault.refs} == {"d", "half"}
    store.add(questions(20), name="d")
    assert store.fsck().faults == [] and list(store.dataset("half")) == questions(10)


def test_purged_bytes_leave_the_catalogue(store):
    store.add(io.BytesIO(secret := plain_id("secret").encode()[:20]), blob=True, name="secret")
    assert any(secret in path.read_bytes() for path in Path(".cas").glob("data.*"))
    store.rm("secret")
    store.gc(delete=True, grace="0d", purge=True)
    assert not any(secret in path.read_bytes() for path in Path(".cas").glob("data.*"))
