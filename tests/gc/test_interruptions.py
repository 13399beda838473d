"""Every command, with gc, a kill or a full disk at every one of its steps."""

import io
import itertools
import shutil
from pathlib import Path

import pytest

import cas
from tests.faults import before_transaction, disk_filled, killed, points
from tests.support import questions, read_rows, segments, write_rows

DEAD, LIVE = questions(150), questions(150, start=100)


def copy(space):
    shutil.copy(space.inputs["x"], space.outputs["o.jsonl"])
    with open(space.outputs["o.jsonl"], "a") as file:
        file.write('{"question": "one more", "answer": ""}\n')


def export(store):
    store.export("live", file := io.BytesIO())
    assert read_rows(file.getvalue()) == LIVE


def step(store, name):
    store.derive(copy, kind="k", name=name, inputs={"x": "live"}, outputs=["o.jsonl"], copy_to=store.path.parent)


COMMANDS = {
    "add against dead rows": lambda store: store.add(store.path.parent / "more.jsonl"),
    "add a dead file again": lambda store: store.add(store.path.parent / "dead.jsonl"),
    "add a dead folder again": lambda store: store.add(store.path.parent / "folder"),
    "split": lambda store: store.split("live"),
    "derive": lambda store: step(store, "new"),
    "export": export,
    "rm": lambda store: store.rm("live"),
    "gc": lambda store: store.gc(delete=True, grace="0d", purge=True),
}


@pytest.fixture
def fresh(project, small_blocks):
    """Gives copies of a store in which dead and live rows share packs, and an archived step has its outputs."""
    store = cas.init("model")
    store.add(write_rows("model/dead.jsonl", DEAD))
    store.add(write_rows("model/live.jsonl", LIVE))
    write_rows("model/more.jsonl", questions(120, start=50) + questions(9, start=900))
    write_rows("model/folder/file", DEAD)
    store.add("model/folder")
    step(store, "old")
    store.archive("old")
    store.rm("dead")
    store.rm("folder")
    numbers = itertools.count()
    return lambda: cas.open(shutil.copytree("model", f"copy{next(numbers)}"))


def state(store):
    """All that a user can see. An archived step may have lost its outputs."""
    assert store.fsck().faults == []
    seen = {}
    for version in store.ls():
        seen[version.name] = version.id
        if version.kind in ("dataset", "derivation") and not version.archived:
            store.export(version.name, file := io.BytesIO())
            seen[version.name] = file.getvalue()
            for split in store.describe(version.name).get("splits", ()):
                store.export(split["piles"]["dev"], file := io.BytesIO())
                seen[version.name, "dev"] = file.getvalue()
    return seen


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "gc"])
def test_gc_between_any_two_steps(fresh, name):
    COMMANDS[name](store := fresh())
    expected = state(store)
    for number in points():
        store = fresh()
        with before_transaction(number, lambda store=store: COMMANDS["gc"](store)) as fired:
            COMMANDS[name](store)
        assert state(store) == expected, number
        if not fired:
            assert number > 2
            break


@pytest.mark.parametrize(
    "name", ["add against dead rows", "add a dead file again", "add a dead folder again", "derive"]
)
def test_a_writer_between_any_two_steps_of_gc(fresh, name):
    COMMANDS[name](store := fresh())
    expected = state(store)
    for number in points():
        store = fresh()
        with before_transaction(number, lambda store=store: COMMANDS[name](store)) as fired:
            COMMANDS["gc"](store)
        if not fired:
            break
        assert state(store) == expected, number


def test_an_export_outlives_the_removal_of_its_ref(fresh):
    store = fresh()

    class Meddler(io.BytesIO):
        def write(self, data):
            if not self.tell():
                store.rm("live")
                store.rm("old")
            COMMANDS["gc"](store)
            return super().write(data)

    store.export("live", file := Meddler())
    assert read_rows(file.getvalue()) == LIVE


@pytest.mark.parametrize("interrupt", [killed, disk_filled])
@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "export"])
def test_an_interruption_at_any_write(fresh, name, interrupt):
    command, store = COMMANDS[name], fresh()
    before = state(store)
    command(store)
    after = state(store)
    COMMANDS["gc"](store)
    size = sum(file.stat().st_size for file in segments(store.path))
    for number in points():
        if not interrupt(store := fresh(), command, number):
            assert number > 0
            break
        now = state(store)
        assert now in (before, after), number
        if now != after:
            command(store)
        COMMANDS["gc"](store)
        assert state(store) == after, number
        assert sum(file.stat().st_size for file in segments(store.path)) <= 1.1 * size, number
        assert len(list(Path(store.path).glob("data.*"))) == 1
