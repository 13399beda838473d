import itertools
import os
import random
import shutil

import pytest

import cas
from tests.erasing.test_erase import HERS, MARK, ROWS, check_rest, copy, fill, noting, rows_of
from tests.everything import CRITERION, JUDGE
from tests.faults import killed, points
from tests.support import problems, write


@pytest.fixture
def pushed(store):
    fill(store)
    store.add_remote("origin", "../remote")
    store.push()
    return cas.clone("../remote", "../clone")


def test_a_push_erases_on_the_remote_and_a_pull_asks(store, pushed, cli, decoded, monkeypatch):
    store.erase(text=MARK, reason="request 1", delete=True)
    assert "to erase on origin" in cli("push -n").err and MARK.encode() in decoded("../remote")
    assert "erased on origin" in cli("push").err
    assert MARK.encode() not in decoded("../remote") + decoded(".cas")
    check_rest(fresh := cas.clone("../remote", "../fresh"))
    assert fresh.status().saw_erased_data == ["clean", "model"]
    monkeypatch.setenv("CAS_USER", "bob")
    monkeypatch.chdir("../clone")
    for verb in ("pull", "push"):
        refused = cli(verb, status=128)
        assert "version data@{1}" in refused.err and "request 1" in refused.err and "--yes" in refused.hint
    assert rows_of(pushed, "data")[0] == HERS
    cli("pull origin --yes")
    assert {change.status for change in pushed.push().refs} == {"unchanged"}
    check_rest(pushed)
    assert MARK.encode() not in decoded("../remote") + decoded(".cas")


def test_a_pull_ahead_of_the_push_brings_nothing_back(store, pushed, decoded):
    pushed.add([*ROWS[:3], HERS | {"answer": "new"}], name="more")
    pushed.push()
    store.erase(text=MARK, reason="r", delete=True)
    store.pull()
    assert rows_of(store, "more") == ROWS[:3] and MARK.encode() not in decoded(".cas")
    check_rest(store)
    assert HERS in rows_of(cas.clone("../remote", "../fresh"), "data")
    assert {change.status for change in store.push().refs} == {"unchanged"}


@pytest.mark.parametrize("options", [{"shallow": True}, {"refs": ["data:test"]}])
def test_a_store_that_lacked_the_bytes_follows(store, pushed, options):
    partial = cas.clone("../remote", "../partial", **options)
    store.erase(text=MARK, reason="r", delete=True)
    store.push()
    partial.push()
    partial.pull()
    check_rest(partial)
    check_rest(cas.clone("../remote", "../fresh"))


def test_a_killed_push_is_finished_by_the_next(store, pushed, tmp_path, decoded):
    store.bump_source("tickets", message=f"without {MARK}")  # these two tables are otherwise only appended to
    store.dataset("data:test", purpose=f"find {MARK}")
    store.push()
    store.erase(text=MARK, reason="r", delete=True)
    shutil.copytree("../remote", "../before")
    for number in points():
        shutil.rmtree("../remote")
        shutil.copytree("../before", "../remote")
        was_killed = killed(
            copied := cas.open(shutil.copytree(".cas", tmp_path / f"{number}/.cas")), cas.Repository.push, number
        )
        copied.push()
        shutil.rmtree(cas.clone("../remote", "../new").path.parent)
        assert MARK.encode() not in decoded("../remote") + decoded(copied.path)
        if not was_killed:
            break
    check_rest(cas.clone("../remote", "../fresh"))


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 5))))
def test_three_stores_at_random(seed, tmp_path, decoded, monkeypatch):
    chance, stores, expected = random.Random(seed), {}, {}
    for user in ("ada", "bob", "cy"):
        stores[user] = cas.init(tmp_path / user)
        stores[user].add_remote("origin", tmp_path / "remote")
    pool = problems(80, seed)
    pool += [{"question": f"Is {MARK} number {n} in the queue?", "answer": "yes"} for n in range(12)]

    def act(user, store, name):
        rows, ours = chance.sample(pool, chance.randrange(1, 25)), f"{user}-data"
        match chance.choice(["rows", "rows", "files", "run", "step", "split", "push", "push", "pull", "gc"]):
            case "rows" if store.add(rows, name=ours, skip_invalid=True).changed:
                expected.setdefault(ours, []).append(rows)
            case "files":
                write(files := {f"{name}/{n}.txt": row["question"] for n, row in enumerate(rows)})
                store.add(name, name=name)
                expected[name] = files
            case "run" if ours in expected:
                answers = [
                    {"question": row["question"], "output": chance.choice([MARK, "a", "b"])}
                    for row in expected[ours][-1]
                ]
                store.add_run(answers, output="output", run=name, against=ours, model=name)
                expected[name] = [answers]
                store.judge(name, noting, criterion=CRITERION, judge=JUDGE, purpose="p")
            case "step" if ours in expected:
                store.derive(copy, kind=name, inputs={"d": ours}, outputs=["copy.jsonl"], overwrite=True, purpose="p")
                expected[name] = expected[ours][-1:]
            case "split" if ours in expected:
                store.split(ours)
            case "push" | "pull" as verb:
                getattr(store, verb)()
            case "gc":
                store.gc(delete=True, grace="0d", purge=True)

    for step in range(40):
        monkeypatch.setenv("CAS_USER", user := chance.choice(list(stores)))
        act(user, stores[user], f"n{step}")
    for user in chance.sample(list(stores), chance.choice([1, 1, 2])):
        monkeypatch.setenv("CAS_USER", user)
        stores[user].erase(text=MARK, reason="request", delete=True, force=True)
    exchanges = list(itertools.product(stores, ("push", "pull")))
    for user, verb in [*chance.sample(exchanges, 4), *sorted(exchanges, key=lambda each: each[1] == "pull")]:
        monkeypatch.setenv("CAS_USER", user)
        getattr(stores[user], verb)(consent=True)
    assert MARK.encode() not in decoded(tmp_path / "remote")
    for store in [*stores.values(), cas.clone(tmp_path / "remote", tmp_path / "fresh")]:
        assert MARK.encode() not in decoded(store.path) and store.fsck().ok
        for name, held in expected.items():
            if isinstance(held, dict):
                found = {f"{name}/{e.path}": store.cat_file(e.id).read().decode() for e in store.ls_tree(name)}
                assert found == {path: text for path, text in held.items() if MARK not in text}
                continue
            for age, rows in enumerate(reversed(held)):
                assert rows_of(store, f"{name}@{{{age}}}") == [row for row in rows if MARK not in str(row)]


def test_a_push_erases_from_a_colleagues_work_only_if_told_to(store, pushed, cli, monkeypatch, decoded):
    monkeypatch.setenv("CAS_USER", "bob")
    pushed.add([ROWS[0], HERS], name="bobs")
    pushed.push()
    monkeypatch.setenv("CAS_USER", "ada")
    store.erase(text=MARK, reason="r", delete=True)
    assert "bobs is bob's work" in cli("push", status=128).err and MARK.encode() in decoded("../remote")
    cli("push origin --yes")
    assert MARK.encode() not in decoded("../remote")
