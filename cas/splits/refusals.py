"""Why a split was refused: which rows are at fault, and a way out."""

import contextlib
import shlex
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

from cas.datasets.mapping.extract import Examples
from cas.datasets.read.dataset import Dataset, load_dataset
from cas.datasets.read.places import Places
from cas.datasets.read.scan import scan
from cas.errors import ConflictError, NotFoundError, command
from cas.graph import names
from cas.identity.piles import DEFAULT_SALT, PILES, Pile
from cas.splits import assigner, sets
from cas.splits.assign import Lookout, assign
from cas.splits.assigner import AssignmentRefusedError
from cas.splits.sets import Join, SplitSet
from cas.store.rows.row_reader import load_numbers
from cas.store.sorting import Entries
from cas.store.store import Store

_NAMED = 5
_PARTS = {"example": assigner.example_ids, "key": assigner.keys_of, "input": assigner.inputs_of}


class _Row(NamedTuple):
    place: str
    group: str | None
    pile: Pile


def _faulty_rows(
    split_set: SplitSet, lookout: Lookout, what: str, digests: Entries, examples: Examples
) -> tuple[int, list[tuple[bytes, int, str | None, int]]]:
    proposals, _, spellings, others = assign(split_set, lookout, examples)
    rows, piles = np.arange(len(proposals)), assigner.piles_of(proposals)
    if what == "spelling":
        rows, parts = np.concatenate([rows, others.rows]), np.concatenate([spellings, others.keys])
    else:
        parts = _PARTS[what](proposals)
    found = ((parts[at], int(rows[at])) for at in np.flatnonzero(np.isin(parts, digests)))
    return len(proposals), [(part, row, examples.groups[row], int(piles[row])) for part, row in found]


def _find(
    store: Store, dataset: Dataset, split_set: SplitSet, refusal: AssignmentRefusedError
) -> dict[bytes, list[_Row]]:
    """For each digest at fault, one row of every group and pile that it occurs in."""
    places, start = Places.newest(store, dataset.id), 0
    found: dict[bytes, dict[object, _Row]] = defaultdict(dict)
    with store.read() as txn:
        lookout = Lookout(dataset.mapping, sets.mappings_in(txn, split_set.id))
    look = partial(_faulty_rows, split_set, lookout, refusal.what, refusal.digests)
    for _, (count, rows) in scan(store, dataset, load_numbers(store, dataset.contents), look, "finding rows"):
        for digest, row, group, pile in rows:
            found[digest].setdefault((group, pile), _Row(str(places.of(start + row)), group, PILES[pile]))
        start += count
    return {digest: list(rows.values()) for digest, rows in found.items()}


def explain(
    store: Store,
    name: str,
    dataset: Dataset,
    split_set: SplitSet,
    declared: Pile | None,
    join: Join | None,
    refusal: AssignmentRefusedError,
) -> ConflictError:
    ours = dict(list(_find(store, dataset, split_set, refusal).items())[:_NAMED])
    earlier: dict[bytes, _Row] = {}
    holders: dict[bytes, str] = {}
    with store.read() as txn:
        splits, fresh = sets.splits_in(txn, split_set.id), sets.fresh_salt(txn)
    for split in splits:
        if earlier.keys() >= ours.keys():
            break
        with contextlib.suppress(NotFoundError):  # collected since
            found = _find(store, load_dataset(store, split.dataset), split_set, refusal)
            earlier = {digest: rows[0] for digest, rows in found.items()} | earlier
            with store.read() as txn:
                holders = dict.fromkeys(found, names.name_of(txn, split.dataset)) | holders

    def tell(row: _Row) -> str:
        group = "no group" if row.group is None else f"group {row.group!r}"
        return f"{row.place} ({group})" if row.group or refusal.what == "example" else row.place

    def case(digest: bytes, rows: list[_Row]) -> str:
        told = " and ".join(map(tell, rows[:_NAMED]))
        if digest in earlier:  # the file may have changed since, so the version is named too
            return f"{told}, locked as {tell(earlier[digest])} in {holders[digest]}"
        return told if rows[1:] else f"{told}, locked as a row that this store lacks"

    cases = [case(digest, rows) for digest, rows in ours.items()]
    listing = "; ".join(cases) + ("; ..." if refusal.count > len(cases) else "")
    declare = ["--as", declared] if declared else []

    def again(**changes: str) -> str:
        return command("split", name, *split_set._replace(**changes).flags(), *declare)  # type: ignore[arg-type]

    if refusal.what == "example":
        way_out = f"give them their old group, or start a new set: {again(salt=fresh)}"
        if any(len({row.group for row in rows}) > 1 for rows in ours.values()):
            way_out = "give each example one group, or none, in the file; then add and split it again"
        return ConflictError(f"{refusal.count:,} example(s) would have two groups: {listing}", way_out)
    own_salt = [] if split_set.salt == DEFAULT_SALT else ["--salt", split_set.salt]
    joining = command("split", name, *own_salt, *([] if splits else split_set.flags()[2:]), *declare, "--join-copies")
    if declared == "test":
        flags = shlex.join(["--salt", fresh, "--join-copies"])
        others = f"then split the others there with {flags}, and read with that salt"
        joining = f"those rows stay where they are, so declare it first in a new set: {again(salt=fresh)}; {others}"
    elif declared:
        joining = f"keep the shared rows where they are locked, and declare the rest: {joining}"
    elif join:
        joining = (
            f"a group joins rows that are locked to two piles, so part it, or start a new set: {again(salt=fresh)}"
        )
    else:
        joining = f"put each copy into its original's pile: {joining}"
    if refusal.what == "key":
        return ConflictError(
            f"{refusal.count:,} key(s) are locked to another pile than {declared} already: {listing}", joining
        )
    if refusal.what == "spelling":
        return ConflictError(
            f"{refusal.count:,} input(s) would lie in two piles, in different forms: {listing}",
            f"{joining} (or accept the leak with --allow-shared-inputs)",
        )
    grouped = any(row.group for rows in (*ours.values(), earlier.values()) for row in rows)
    if grouped and split_set.by != "example_id":
        way_out = "merge those groups first (into the locked one, if there is one), then add and split again"
    elif declared:
        way_out = joining
    else:
        way_out = f"keep each input in one pile: {again(salt=fresh if splits else split_set.salt, by='input')}"
    return ConflictError(
        f"{refusal.count:,} input(s) would lie in two piles: {listing}",
        f"{way_out} (or accept the leak with --allow-shared-inputs)",
    )
