"""How refs move between stores, and the commands around remotes."""

import random
import re

import pytest

import cas
from cas.remotes.exchange import DivergedError
from tests.support import questions, snapshot, write_rows


def add(store, number, name="d"):
    return store.add(questions(1, start=number), name=name).id


def ids(store, name="d", **options):
    return [version.id for version in store.log(name, **options) if not version.removed]


@pytest.fixture
def pair(store, folder, other):
    store.add_remote("origin", folder)
    add(store, 0)
    store.push()
    (clone := other(folder)).pull()
    return store, clone


@pytest.mark.parametrize("side", [0, 1])
def test_diverged_refs_are_refused_and_the_hint_settles_it(pair, cli, side):
    store, clone = pair
    theirs, ours = add(clone, 1), add(store, 2)
    clone.push()
    add(store, 3, "calm")
    refusal = cli("push", status=128)
    assert "d has diverged" in refusal.err and "calm: new" in refusal.err
    assert "d has diverged" in cli("pull", status=128).err
    assert (ids(store)[0], ids(store, remote="origin")[0]) == (ours, theirs)
    cli(re.findall("`(.*?)`", refusal.hint)[side])
    store.push()
    store.pull()
    clone.pull()
    assert ids(store)[0] == ids(clone)[0] == (theirs, ours)[side]
    assert {theirs, ours} < set(ids(store)) == set(ids(clone))


def test_a_store_that_is_behind_overwrites_nothing(pair):
    store, clone = pair
    newer = add(clone, 1)
    clone.push()
    assert [change.status for change in store.push().refs] == ["behind"]
    assert [tuple(change) for change in store.pull().refs] == [("d", "updated", ids(store)[1], newer)]


def test_a_return_to_an_old_version_is_not_undone(pair):
    store, clone = pair
    add(store, 1)
    store.push()
    clone.pull()
    first = add(clone, 0)
    clone.push()
    store.push()
    store.pull()
    assert ids(store)[0] == ids(store, remote="origin")[0] == first


def test_the_same_file_added_twice_is_no_divergence(pair, other, folder, monkeypatch):
    monkeypatch.setenv("CAS_USER", "bob")
    add(bob := other(folder), 0)
    newer = add(bob, 1)
    bob.push()
    pair[0].pull()
    assert ids(pair[0]) == ids(bob) and ids(bob)[0] == newer


def test_rm_stays_on_the_side_where_it_ran(pair, cli):
    store, clone = pair
    store.rm("d")
    assert "stays on origin until `cas rm --remote origin d`" in cli("push").err
    assert "`cas pull origin d` brings it back" in cli("pull").err and store.ls() == []
    cli("pull origin d")
    assert "unchanged" in cli("pull --json").out
    cli("rm --remote origin d")
    assert cli("ls --remote").out == ""
    assert [change.status for change in (*clone.pull().refs, *clone.push().refs)] == ["kept", "removed"]
    assert len(clone.ls()) == 1 and clone.ls(remote="origin") == []
    clone.push("origin", "d")
    assert ids(clone, remote="origin") == ids(clone)


@pytest.mark.parametrize("seed", range(4))
def test_random_histories_lose_no_version_and_converge(pair, other, folder, seed, monkeypatch):
    rng, stores, added = random.Random(seed), [*pair, other(folder)], set(ids(pair[0]))
    for step in range(25):
        store, action = rng.choice(stores), rng.choice(["add", "push", "pull"])
        monkeypatch.setenv("CAS_USER", f"user{step}")
        if action == "add":
            added.add(add(store, rng.randrange(6)))
            continue
        before = store.ls(), store.ls(remote="origin")
        try:
            getattr(store, action)()
        except DivergedError:
            assert (store.ls(), store.ls(remote="origin")) == before
            getattr(store, action)(force=True)
    for store in stores:
        store.pull(force=True)
        store.push()
    for store in stores:
        store.pull()
        assert set(ids(store)) == added and ids(store)[0] == ids(store, remote="origin")[0]


def test_the_commands(cli, folder):
    cli("add", write_rows("d.jsonl", questions(3)))
    assert "cas remote add" in cli("push", status=128).hint
    cli("remote add origin", folder)
    cli("remote add backup ../new/folder")
    assert cli("remote").out.split() == ["backup", str(folder.parent / "new" / "folder"), "origin", str(folder)]
    assert "already" in cli("remote add origin elsewhere", status=128).err
    assert "nothing has been pushed" in cli("clone", folder, status=128).err
    assert cli("push d --json").json["rows"] == 3
    assert "no remote 'typo'" in cli("push typo", status=128).err
    assert "no ref 'typo' on origin" in cli("pull origin typo", status=128).err
    assert cli("clone --json", folder).json["refs"] == ["d"] and cas.open("remote").rev_parse("d")
    assert "already a store" in cli("clone", folder, status=128).err
    assert "the remote itself" in cli("clone", folder, folder, status=128).err
    assert cli("log d --remote --json").json == cli("log d --json").json
    cli("remote remove origin")
    assert [remote["name"] for remote in cli("remote list --json").json] == ["backup"]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("s3://key:hunter2@bucket/x", "no credentials"),
        ("s3://bucket/x?token=hunter2", "no credentials"),
        ("s3://bucket/../x", "no credentials"),
        ("https://user:hunter2@example.invalid/x", "a folder or an s3"),
        ("git@example.invalid:x", "a folder or an s3"),
        (".", "live store"),
        ("busy", "other files"),
    ],
)
def test_what_cannot_be_a_remote(store, cli, url, cause):
    write_rows("busy/thesis.jsonl", [])
    with pytest.raises(cas.CasError, match=cause) as refusal:
        store.add_remote("origin", url)
    assert "hunter2" not in str(refusal.value) and store.remotes() == []
    assert not any(b"hunter2" in data for data in snapshot().values())
