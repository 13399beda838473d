"""Colleagues who do anything, in any order, through one remote."""

import contextlib
import io
import random

import pytest

import cas
from cas.errors import ConflictError, NotFoundError


class Team:
    def __init__(self, seed, folder):
        self.rng, self.folder, self.rows, self.piles = random.Random(seed), folder, {}, {}
        self.stores = [cas.init(name) for name in "ab"]
        for store in self.stores:
            store.add_remote("origin", folder)
            self.add(store)
            self.split(store)
        self.stores[0].push()

    def name(self, store, kind=None):
        names = [v.name for v in store.ls() if v.kind == kind or (kind is None and v.kind != "split-set")]
        return self.rng.choice(names or ["none"])

    def some_rows(self):
        numbers = self.rng.choices(range(40), k=self.rng.randint(1, 25))
        return [{"input": f"q{n}", "out": "x", "note": self.rng.choice("xy"), "score": n % 2} for n in numbers]

    def maybe(self):
        return self.rng.random() < 0.5

    def add(self, store):
        rows = self.some_rows()
        self.rows[store.add(rows, name=f"d{self.rng.randrange(3)}", input="input").id] = rows

    def split(self, store):
        store.split(self.name(store, "dataset"))

    def derive(self, store):
        rows, words = self.name(store, "dataset") + ":train" * self.maybe(), ["sh", "-c", "head -3 {rows} >o.jsonl"]
        store.derive(words, kind="head", inputs={"rows": rows}, outputs=["o.jsonl"], overwrite=True)

    def evaluate(self, store):
        store.add_run(self.some_rows(), run="r", output="out", input="input", time="2026-10-11")
        if self.rng.random() < 0.2:
            store.import_scores("r", "score")

    def release(self, store):
        self.rng.choice([store.rm, store.archive])(self.name(store), remote="origin" if self.maybe() else None)

    def collect(self, store):
        store.gc(delete=True, grace="0d", purge=self.maybe(), remote="origin" if self.maybe() else None)

    def push(self, store):
        store.push(refs=[self.name(store)] * self.maybe(), force=self.maybe())

    def pull(self, store):
        store.pull(force=self.maybe())

    def check(self, store):
        assert store.fsck().faults == []
        for version in store.ls():
            store.describe(version.ref)
            if version.kind == "run" or (version.kind == "derivation" and version.is_live):
                store.export(version.ref, io.BytesIO(), purpose="checking")
            if version.kind == "dataset":
                assert list(store.dataset(version.ref)) == self.rows[version.id]
                for pile in ("train", "dev", "test") if store.describe(version.ref)["splits"] else ():
                    for row in store.dataset(f"{version.ref}:{pile}", purpose="checking"):
                        assert self.piles.setdefault(row["input"], pile) == pile


@pytest.mark.parametrize("seed", range(3))
def test_every_ref_stays_readable_and_every_input_in_its_pile(folder, seed):
    team, done = Team(seed, folder), 0
    acts = [team.add, team.split, team.derive, team.evaluate, team.release, team.collect, *[team.push, team.pull] * 2]
    for _ in range(80):
        act, store = team.rng.choice(acts), team.rng.choice(team.stores)
        with contextlib.suppress(NotFoundError, ConflictError), contextlib.chdir(store.path.parent):
            act(store)
            done += 1
        if act in (team.collect, team.pull):
            team.check(store)
    team.check(cas.clone(folder, "clone"))
    assert done > 40
