import contextlib
import dataclasses
import socket
import subprocess
import sys
import time

import pytest
from distributed import Client

from cas.datasets.read import spreading
from cas.errors import CasError
from cas.store.rows import packs
from cas.support.cluster import Cluster
from tests.support import problems

DASK = [sys.executable, "-m", "dask"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def running(*words):
    with subprocess.Popen(
        [*DASK, *words, "--host", "127.0.0.1", "--no-dashboard"], stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def cluster():
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    worker = "worker", address, "--nthreads", "1", "--no-nanny", "--dashboard-address", "127.0.0.1:0"
    with (
        running("scheduler", "--port", str(port), "--dashboard-address", "127.0.0.1:0"),
        running(*worker),
        running(*worker) as second,
    ):
        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, 60)
        yield address, second


@pytest.fixture
def filled(store, monkeypatch):
    monkeypatch.setattr("cas.store.rows.row_reader.WINDOW_BYTES", 20_000)
    monkeypatch.setattr("cas.store.rows.packs.FRAME_BYTES", 2000)
    rows = [row | {"n": number} for number, row in enumerate(problems(3000))]
    store.add(rows, name="old")
    store.add([*rows[::-1], rows[5], rows[9] | {"question": rows[9]["question"] + " Say why."}], name="d")
    store.add([*rows[100:3000:300], *problems(5, seed=7)], name="bench")
    return store


def answers(store, **where):
    rules = {"where": "n % 3 > 0"}, {"without": "bench"}, {"dedupe": "near"}, {"dedupe": "exact", "sample": 99}
    filtered = [store.filter("d", name="f", force=True, **rule, **where) for rule in rules]
    return (
        dataclasses.asdict(store.audit("d", against="bench", **where)),
        [(each.outputs, each.dropped) for each in filtered],
        [(each.name, list(each.lines)) for each in store.grep(r"[aeiou]{2}\w*\s", ["d", "old"], **where)],
    )


def test_the_answers_are_the_local_ones(filled, cluster):
    expected = answers(filled)
    assert expected[0]["seen"] == 10 and expected[2]
    assert answers(filled, scheduler=cluster[0]) == expected
    assert not list((filled.path / "tmp").glob("cas-*"))


def test_no_searched_row_passes_through_the_client(filled, cluster, cli, monkeypatch):
    read, original = [], packs.decompress
    monkeypatch.setattr(packs, "decompress", lambda frame: read.append(len(frame)) or original(frame))
    cli("audit d --against bench --scheduler", cluster[0], status=1)
    cli("filter d --name f --without bench --where n>5 --dedupe exact --scheduler", cluster[0])
    cli("grep nothing-has-this d --scheduler", cluster[0], status=1)
    assert sum(read) < 0.1 * filled.du().stored


def test_a_worker_that_cannot_see_the_store_is_named(filled, cluster, cli, monkeypatch):
    monkeypatch.setattr("cas.support.sharing.Shared._write", lambda _: ("/absent/.cas/tmp/cas-1", ()))
    assert "cannot see /absent/.cas" in cli("grep x d --scheduler", cluster[0], status=128).err


def test_no_scheduler(filled, cli, monkeypatch):
    monkeypatch.setattr("cas.support.cluster._CONNECT_SECONDS", 0.2)
    assert "no Dask scheduler" in cli(f"grep x d --scheduler 127.0.0.1:{free_port()}", status=128).err


def test_a_lost_scheduler_is_named(filled, monkeypatch):
    port, original = free_port(), Cluster._result
    with running("scheduler", "--port", str(port), "--dashboard-address", "127.0.0.1:0") as scheduler:
        Client(f"127.0.0.1:{port}", timeout=60, set_as_default=False).close()
        monkeypatch.setattr("cas.support.cluster._CONNECT_SECONDS", 1)
        monkeypatch.setattr(Cluster, "_result", lambda self, task: scheduler.kill() or original(self, task))
        with pytest.raises(CasError, match="lost the scheduler"):
            filled.audit("d", against="bench", scheduler=f"127.0.0.1:{port}")


def test_a_killed_worker_changes_no_answer(filled, cluster, monkeypatch):
    expected, original, (address, worker) = answers(filled), Cluster._result, cluster

    def result(self, task):
        time.sleep(0.02 * (worker.poll() is None))  # so that it has begun a task
        worker.kill()
        return original(self, task)

    monkeypatch.setattr(Cluster, "_result", result)
    monkeypatch.setattr(spreading, "_MOST_WINDOWS_FOR_A_TASK", 2)
    assert dataclasses.asdict(filled.audit("d", against="bench", scheduler=address)) == expected[0]
    assert worker.wait() < 0 and answers(filled, scheduler=address) == expected
