import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cas.errors import ConflictError, StoreError
from cas.store.catalogue.tables import Table
from tests.support import CAS, questions, spawn, write_rows


def set_format(store, version):
    with store._opened().write() as txn:
        txn.save(Table.META, b"format", version)


def test_a_newer_format_is_refused(store, cli):
    set_format(store, 3)
    assert "format 3" in cli("ls", status=128).err
    with pytest.raises(StoreError, match="format 3"):  # also by a process that opened it earlier
        store.add(write_rows("d.jsonl", questions(1)))


def test_the_map_grows_here_and_in_other_processes(store, monkeypatch):
    monkeypatch.setattr("cas.store.catalogue.database.MAP_HEADROOM", 1 << 16)
    opened = store._opened()
    opened.catalogue.close()
    with opened.write() as txn:
        for number in range(300):
            txn.put(Table.META, b"%d" % number, os.urandom(5000))
    grow = "import cas, os; from cas.store.catalogue.tables import Table\n"
    grow += "with cas.open()._opened().write() as txn: txn.put(Table.META, b'big', os.urandom(20 << 20))"
    subprocess.run([sys.executable, "-c", grow], check=True)
    with opened.read() as txn:
        assert [len(txn.get(Table.META, key)) for key in (b"0", b"299", b"big")] == [5000, 5000, 20 << 20]


@pytest.mark.parametrize("seed", range(3))
def test_a_table_is_a_sorted_dict_while_pages_split_and_merge_and_the_map_grows(store, monkeypatch, seed):
    monkeypatch.setattr("cas.store.catalogue.database.MAP_HEADROOM", 1 << 16)
    opened, rng, table, model = store._opened(), random.Random(seed), Table.TOUCHED, {}
    opened.catalogue.close()

    def some_keys(most):
        start = rng.randrange(3000)
        return [b"%04d" % number for number in range(start, start + rng.randrange(most))]

    with opened.write() as txn:
        for _ in range(100):
            entries = {key: rng.randbytes(rng.choice([0, 90, 600])) for key in some_keys(rng.choice([3, 1200]))}
            if rng.random() < 0.5:
                txn.put_all(table, entries)
                model |= entries
            else:
                txn.put_missing(table, entries)
                model = entries | model
            for key in some_keys(rng.choice([3, 1500])):
                assert txn.get(table, key) == model.pop(key, None)
                txn.delete(table, key)
                assert not txn.has(table, key)
            prefix = b"%02d" % rng.randrange(45)
            expected = sorted(item for item in model.items() if item[0].startswith(prefix))
            assert txn.items(table, prefix) == expected
            assert txn.last_key(table, prefix) == (expected[-1][0] if expected else None)
        assert {key[1:]: value for key, value in txn.changes().items() if value is not None} == model
    assert dict(opened.scan(table)) == model


def add_one(store, number):
    return store.add(write_rows(f"d{number}.jsonl", questions(20, start=10 * number))).rows


def test_threads_and_forks_share_a_handle(store):
    add_one(store, 0)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda number: add_one(store, number), range(1, 9))) == [20] * 8
    children = [multiprocessing.get_context("fork").Process(target=add_one, args=(store, n)) for n in range(9, 12)]
    for child in children:
        child.start()
    add_one(pickle.loads(pickle.dumps(store)), 12)
    for child in children:
        child.join()
    assert len(store.ls()) == 13


def test_first_adds_may_race_to_create_the_store(cli):
    names = [write_rows(f"d{number}.jsonl", questions(5, start=number)) for number in range(4)]
    assert [process.wait() for process in [subprocess.Popen([*CAS, "add", name]) for name in names]] == [0] * 4
    assert len(cli("ls --json").json) == 4


def test_only_one_compare_and_swap_wins(store):
    ids = [store.add(write_rows(f"d{n}.jsonl", questions(1, start=n))).id for n in range(5)]
    racers = [subprocess.Popen([*CAS, "update-ref", "d0", id, ids[0]]) for id in ids[1:]]
    assert sorted(racer.wait() for racer in racers) == [0, 128, 128, 128]
    with pytest.raises(ConflictError):
        store.update_ref("d0", ids[0], old="")


def test_a_waiter_says_whom_it_waits_for_and_gives_up(store, monkeypatch):
    hold = "import cas, sys\nwith cas.open()._opened().write(): print(flush=True); sys.stdin.read()"
    monkeypatch.setattr("cas.store.locks.store_lock.NOTICE_AFTER_SECONDS", 0.01)
    monkeypatch.setattr("cas.store.locks.store_lock.TIMEOUT_SECONDS", 0.05)
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(StoreError, match=f"ada on .* process {holder.pid}"):
            store.ls()
        monkeypatch.setattr("cas.store.locks.store_lock.TIMEOUT_SECONDS", 30)
        threading.Timer(0.1, holder.kill).start()
        assert store.ls() == []
    spawn("add", write_rows("d.jsonl", questions(1)))  # the abandoned wait left no lock behind


def test_an_environment_variable_cannot_change_the_file_format(cli):
    spawn("add", write_rows("d.jsonl", questions(1)), env={**os.environ, "LMDB_DEFAULT_LIB_VERSION": "1"})
    assert len(cli("ls --json").json) == 1
