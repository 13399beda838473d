import io
import itertools
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save, save_file

import cas
from cas.errors import DamagedError
from cas.store.catalogue.tables import Table
from cas.store.chunks.differences import MOST_DEPTH
from cas.store.chunks.extents import Extent, locate_chain
from cas.store.chunks.planes import decode_difference, encode_difference, in_order
from tests.faults import before_transaction, killed
from tests.support import flip_byte, segments


def base_weights(seed=0):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(0, 0.02, (150, 128)).astype(np.float32) for name in ("q", "k", "v")}


def tuned(weights, seed, step=1e-7):
    rng = np.random.default_rng(seed)
    return {name: (each + rng.normal(0, step, each.shape)).astype(each.dtype) for name, each in weights.items()}


def add(store, name, weights, **options):
    save_file(weights, "m.safetensors")
    return store.add("m.safetensors", name=name, **options)


def exported(store, name):
    store.export(name, out := io.BytesIO())
    return out.getvalue()


def stored(store):
    return store.du().stored


def depths(store):
    opened = store._opened()
    return [len(locate_chain(opened, key.hex())) - 1 for key, _ in opened.scan(Table.CHUNKS)]


def collect(store, **options):
    return store.gc(delete=True, grace="0d", **options)


@pytest.fixture
def alone(store):
    """What `base` takes, and so any other model that has no base."""
    add(store, "base", base_weights())
    return stored(store)


@given(st.sampled_from([2, 4, 8]), st.data())
def test_every_bit_pattern_survives(width, data):
    top = 1 << 8 * width - 1
    numbers = st.integers(0, 2 * top - 1) | st.sampled_from([0, 1, top - 1, top, top + 1, 2 * top - 1])
    pairs = np.array(data.draw(st.lists(st.tuples(numbers, numbers), min_size=1)) * 50, f"<u{width}")
    own, base = (in_order(column.tobytes(), width) for column in pairs.T)
    assert (
        in_order(decode_difference(encode_difference(own, base), base).data, width).tobytes() == pairs[:, 0].tobytes()
    )


def test_all_halves_and_nans_survive_the_store(store):
    every = np.arange(1 << 16, dtype=np.uint16)
    np.random.default_rng(0).shuffle(every)
    add(store, "base", {"w": every.view(np.float16)})
    assert add(store, "next", weights := {"w": (every + 1).view(np.float16)}).base == "base"
    assert exported(store, "next") == save(weights)


def test_a_base_is_found_whatever_its_names(store, alone):
    add(store, "stranger", base_weights(1))
    assert stored(store) > 1.95 * alone
    before, weights = stored(store), {f"bert.{9 - ord(name) % 9}": w for name, w in tuned(base_weights(), 1).items()}
    added = add(store, "tuned", weights)
    assert (added.base, added.model, exported(store, "tuned")) == ("base", cas.fingerprint(weights), save(weights))
    assert stored(store) - before < 0.5 * alone


def test_a_vocabulary_that_has_grown_still_has_its_base(store):
    table = np.random.default_rng(0).normal(0, 0.02, (2200, 256)).astype(np.float32)
    store.add_model({"embed": table[:2100]}, name="base")
    assert store.add_model(tuned({"embed": table}, 1), name="tuned").base == "base"


def test_base_overrides(store, cli, alone):
    add(store, "near", near := tuned(base_weights(), 1, 1e-5), base="")
    assert max(depths(store)) == 0
    assert add(store, "a", tuned(near, 2)).base == "near"
    assert add(store, "b", tuned(near, 3), base="base").base == "base"
    store.add([{"question": "q", "answer": "a"}], name="rows")
    assert "no weights of rows" in cli("add m.safetensors --base rows", status=129).err


def test_an_earlier_version_is_found_among_too_many(store, alone, monkeypatch):
    monkeypatch.setattr("cas.files.bases._MOST_CANDIDATES", 1)
    add(store, "stranger", base_weights(1))
    add(store, "base", tuned(base_weights(), 1))
    assert sum(depths(store)) == 3


def train(space):
    weights = load_file(space.inputs["start"])
    for step in range(1, 13):
        Path(folder := space.outputs["run"] / f"checkpoint-{step}").mkdir(parents=True)
        save_file(weights := tuned(weights, step, 1e-4 if step == 1 else 1e-8), folder / "model.safetensors")


def test_a_run_rests_on_its_input_and_its_chains_are_short(store, alone):
    store.derive(train, kind="model", inputs={"start": "base"}, outputs=["run"])
    assert stored(store) < (1 + 12 * 0.4) * alone
    assert max(depths(store)) == MOST_DEPTH
    assert not store.fsck().faults


def test_gc_rewrites_the_one_model_that_rests_on_a_base(store, alone):
    add(store, "tuned", weights := tuned(base_weights(), 1))
    both, usage = stored(store), {each.name: each for each in store.du().holders}
    assert usage["base"].shared > 0.99 * alone > usage["tuned"].alone
    store.rm("base")
    planned = store.gc(grace="0d")
    assert [item.name for item in planned.released] == ["base"]
    for figure in (planned.freed_bytes, planned.released[0].bytes, collect(store).freed_bytes, both - stored(store)):
        assert figure == pytest.approx(both - alone, rel=0.05)
    assert (exported(store, "tuned"), max(depths(store))) == (save(weights), 0)


def test_a_base_of_several_stays_until_it_is_purged(store, alone):
    models = {f"m{seed}": tuned(base_weights(), seed) for seed in range(3)}
    for name, weights in models.items():
        add(store, name, weights, base="base")
    before = stored(store)
    store.rm("base")
    assert collect(store).base_bytes == pytest.approx(alone, rel=0.01)
    assert store.du().held == pytest.approx(before, rel=0.01)
    assert collect(store, purge=True).base_bytes == 0
    assert stored(store) < 0.9 * before
    assert all(exported(store, name) == save(weights) for name, weights in models.items())


@pytest.mark.parametrize("place", ["here", "clone"])
def test_erasing_a_base_takes_its_weights_and_no_others(store, cli, alone, place):
    models = {f"m{seed}": tuned(base_weights(), seed) for seed in range(2)}
    save_file(base_weights(), "base.safetensors")
    gone = {key for key, value in store._opened().scan(Table.CHUNKS) if Extent.from_bytes(value).length > 1000}
    for name, weights in models.items():
        add(store, name, weights, base="base")
    cli("remote add origin ../remote")
    cli("push")
    cli("erase --file base.safetensors --reason licence --delete")
    cli("push")
    assert sum(file.stat().st_size for file in Path("../remote/data").glob("*.chunks")) < 1.6 * alone
    store = store if place == "here" else cas.clone("../remote", "../clone")
    assert gone.isdisjoint(key for key, _ in store._opened().scan(Table.CHUNKS))
    assert all(exported(store, name) == save(weights) for name, weights in models.items())
    assert not store.fsck().faults


def test_erasing_weights_in_a_folder_takes_them_from_its_model_too(store, cli):
    for number, folder in enumerate(("run/checkpoint-1", "run/checkpoint-2")):
        Path(folder).mkdir(parents=True)
        save_file(tuned(base_weights(), number), f"{folder}/model.safetensors")
    models = [store.add("run").model, cas.fingerprint("run/checkpoint-1"), kept := cas.fingerprint("run/checkpoint-2")]
    before = stored(store)
    cli("erase --file run/checkpoint-1/model.safetensors --reason r --delete")
    assert [cli.unchecked("export", model).status for model in models] == [128, 128, 0]
    assert store.describe("run:checkpoint-2")["fingerprint"] == kept and "fingerprint" not in store.describe("run")
    assert stored(store) < 0.8 * before and store.fsck().ok


@pytest.mark.parametrize(("count", "purge"), [(1, False), (3, True)])
def test_a_remote_lets_go_of_a_base_and_says_how_much(store, cli, alone, count, purge):
    def size():
        return sum(file.stat().st_size for file in Path("../remote/data").iterdir())

    for seed in range(count):
        add(store, f"m{seed}", tuned(base_weights(), seed), base="base")
    cli("remote add origin ../remote")
    cli("push")
    store.rm("base", remote="origin")
    before, planned = size(), store.gc(grace="0d", purge=purge, remote="origin").freed_bytes
    assert collect(store, purge=purge, remote="origin").freed_bytes == pytest.approx(before - size(), rel=0.05)
    assert planned == pytest.approx(before - size(), abs=0.15 * alone)
    assert exported(cas.clone("../remote", "../clone"), "m0") == save(tuned(base_weights(), 0))


@pytest.mark.parametrize("cure", ["base", "tuned", "pull"])
def test_damage_to_a_base_is_named_and_can_be_mended(store, cli, alone, cure):
    [segment] = segments()
    add(store, "tuned", weights := tuned(base_weights(), 1))
    cli("remote add origin ../remote")
    cli("push")
    flip_byte(segment, 5000)
    with pytest.raises(DamagedError):
        exported(store, "tuned")
    assert {ref for fault in store.fsck().faults for ref in fault.refs} == {"base", "tuned"}
    store.pull() if cure == "pull" else add(store, cure, weights if cure == "tuned" else base_weights())
    assert exported(store, "tuned") == save(weights)


def test_a_difference_travels_only_to_where_its_base_is(store, cli, alone):
    models = {f"m{seed}": tuned(base_weights(), seed) for seed in range(2)}
    for name, weights in models.items():
        add(store, name, weights, base="base")
    cli("remote add bare ../bare")
    cli("remote add full ../full")
    assert alone < store.push("bare", ["m0", "m1"]).sent < 1.6 * alone
    assert stored(cas.clone("../bare", "../from-bare")) < 1.6 * alone
    store.push("full", ["base"])
    assert store.push("full", ["m0", "m1"]).sent < alone
    clone = cas.clone("../full", "../clone", refs="m0")
    assert (stored(clone), exported(clone, "m0")) == (pytest.approx(alone, rel=0.02), save(models["m0"]))
    assert add(clone, "next", tuned(models["m0"], 5)).base == "m0"
    clone = cas.clone("../full", "../other", refs="base")
    assert clone.pull("origin", ["m1"]).received < 0.5 * alone * 2
    assert exported(clone, "m1") == save(models["m1"])


@pytest.mark.parametrize("command", ["add", "export"])
def test_gc_may_take_a_base_at_any_moment(project, store, alone, command):
    weights = tuned(base_weights(), 1)
    if command == "export":
        add(store, "tuned", weights)
    store.rm("base")
    for number in itertools.count():
        copy = cas.open(shutil.copytree(project, project.parent / str(number)))
        with before_transaction(number, lambda copy=copy: collect(copy, purge=True)) as fired:
            add(copy, "tuned", weights) if command == "add" else exported(copy, "tuned")
        collect(copy)
        assert exported(copy, "tuned") == save(weights)
        if not fired:
            break


def test_a_kill_at_each_write_of_a_rewrite_loses_nothing(project, store, alone):
    add(store, "tuned", weights := tuned(base_weights(), 1))
    store.rm("base")
    for number in itertools.count():
        copy = cas.open(shutil.copytree(project, project.parent / str(number)))
        was_killed = killed(copy, collect, number)
        assert exported(copy, "tuned") == save(weights)
        collect(copy)
        assert (stored(copy), copy.fsck().faults) == (pytest.approx(alone, rel=0.02), [])
        if not was_killed:
            break


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_commands_leaves_each_live_model_exact(tmp_path, seed):
    chance, stores = random.Random(seed), [cas.init(tmp_path / name) for name in "ab"]
    models = {"m": base_weights()}
    for store in stores:
        store.add_remote("origin", tmp_path / "remote")
    add(stores[0], "m", models["m"])
    stores[0].push()
    for step in range(50):
        store, there = chance.choice(stores), [version.name for version in stores[0].ls(remote="origin")]
        here, purge = [version.name for version in store.ls()], chance.random() < 0.4
        match chance.choice(
            ["add", "add", "again", "rm", "gc", "push", "push", "pull", "pull", "rm there", "gc there"]
        ):
            case "add":
                models[f"m{step}"] = tuned(models[chance.choice(list(models)[-3:])], step, 10 ** -chance.uniform(4, 9))
                add(store, f"m{step}", models[f"m{step}"])
            case "again":
                models[f"m{step}"] = chance.choice(list(models.values()))
                add(store, f"m{step}", models[f"m{step}"])
            case "rm" if here:
                store.rm(chance.choice(here))
            case "rm there" if there:
                store.rm(chance.choice(there), remote="origin")
            case "gc" | "gc there" as command:
                collect(store, purge=purge, remote="origin" if command != "gc" else None)
            case "push" if here:
                store.push("origin", chance.sample(here, min(len(here), 2)))
            case "pull" if there:
                store.pull("origin", chance.sample(there, min(len(there), 2)))
        assert all(exported(store, each.name) == save(models[each.name]) for each in store.ls())
    for store in (*stores, cas.clone(tmp_path / "remote", tmp_path / "c")):
        assert all(exported(store, each.name) == save(models[each.name]) for each in store.ls())
        collect(store, purge=True)
        assert not store.fsck().faults and max(depths(store), default=0) <= MOST_DEPTH
