"""`diff`: what differs between two objects."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any, NamedTuple, TypedDict

import numpy as np

from cas.access.resolving import as_data, resolve
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.normalised import parse_stored
from cas.datasets.read.places import Places
from cas.datasets.read.row_changes import RowChanges, compare
from cas.derivations.changes import WITH_VALUES, changed_parts
from cas.errors import UsageError
from cas.files.models import model_tensors
from cas.graph.forms import Bytes, Folder, Form, JsonLines
from cas.graph.kinds.base import Parts
from cas.graph.target import Target
from cas.identity.bulk import split_lines
from cas.splits.gate import Gate
from cas.store.rows.lines import Indexes
from cas.store.store import Store


class Change(TypedDict, total=False):
    """A part has `sort` and `name`, and a setting or a metric its sides too. A row has its sides, and their lines."""

    change: str
    sort: str
    name: str
    old: Any
    new: Any
    old_line: int
    new_line: int


@dataclass
class Difference:
    old: str
    new: str
    counts: dict[str, int]
    """Rows, files or tensors, by what happened to them."""
    reordered: bool = False
    changes: Iterator[Change] = field(default_factory=lambda: iter(()))
    """Each change. Rows are only here if they were asked for, since showing test rows is logged."""

    @property
    def differs(self) -> bool:
        return self.old != self.new or any(count for change, count in self.counts.items() if change != "unchanged")


class Side(NamedTuple):
    store: Store
    name: str
    target: Target


_Sort = tuple[str, Indexes | None, Indexes | None]
"""Of change, with its rows in the old and in the new dataset."""


def diff(store: Store, old: str, new: str, *, rows: bool, salt: str | None, purpose: str | None) -> Difference:
    gate = Gate(store, "diff", purpose)
    before, after = (resolve(store, name, salt, locks=gate if rows else True) for name in (old, new))
    if before.kind != after.kind and not (before.is_step and after.is_step):
        before, after = as_data(store, old, before), as_data(store, new, after)
    return compare_sides(gate, Side(store, old, before), Side(store, new, after), rows)


def compare_sides(gate: Gate, old: Side, new: Side, rows: bool) -> Difference:
    (old_form, old_parts), (new_form, new_parts) = (_parts(side.store, side.target) for side in (old, new))
    if by_parts := _compare_parts(old.target, new.target, old_parts, new_parts):
        if isinstance(old_form, JsonLines) and not rows:  # as many as its rows
            by_parts.changes = iter(())
        return by_parts
    match old_form, new_form:
        case JsonLines((old_rows,)), JsonLines((new_rows,)):
            changes = compare(
                old.store, load_dataset(old.store, old_rows), load_dataset(new.store, new_rows), new.store
            )
        case _:
            raise UsageError(f"cannot compare the {old.target.kind} {old.name} with the {new.target.kind} {new.name}")
    difference = Difference(old.target.id, new.target.id, changes.counts(), changes.reordered)
    if rows:
        sides = (old.store, old_rows), (new.store, new_rows)
        difference.changes = _changed_rows(gate, f"{old.name} {new.name}", sides, _by_sort(changes))
    return difference


def samples(store: Store, old: Target | None, new: Target, most: int) -> tuple[dict[str, int], list[Change], int]:
    """For others to see: the counts, a few changes of each sort, and how many rows are held back as test rows."""
    from cas.splits.exposure import must_not_show

    gate = Gate(store, "diff")
    if old and new.kind != "dataset":
        difference = compare_sides(gate, Side(store, "", old), Side(store, "", new), rows=False)
        listed = sorted(difference.changes, key=lambda change: change["change"])
        firsts = (islice(same, most) for _, same in groupby(listed, lambda change: change["change"]))
        return difference.counts, [change for each in firsts for change in each if change["sort"] != "bytes"], 0
    dataset = load_dataset(store, new.id)
    changes = compare(store, load_dataset(store, old.id), dataset) if old else None
    sorts: list[_Sort] = _by_sort(changes) if changes else [("added", None, np.arange(dataset.rows))]
    shown, held, has_lost_test_rows = list[_Sort](), 0, False
    for sort, *sides in sorts:
        targets = [each for each in (old, new) if each]
        masks = [
            must_not_show(store, t, at, targets)
            for t, at in zip((old, new), sides, strict=True)
            if t and at is not None
        ]
        # An edited test row comes as one that is removed and one that is added.
        is_held = np.logical_or.reduce(masks) | (has_lost_test_rows and sort == "added")
        has_lost_test_rows, held = (
            has_lost_test_rows or (sort == "removed" and is_held.any()),
            held + int(is_held.sum()),
        )
        one, other = (None if at is None else at[~is_held][:most] for at in sides)
        shown.append((sort, one, other))
    rows = _changed_rows(gate, new.id, ((store, (old or new).id), (store, new.id)), shown)
    return changes.counts() if changes else {"added": dataset.rows}, list(rows), held


def _parts(store: Store, target: Target) -> tuple[Form, Parts]:
    """The named parts by which an object is compared: its kind's own, or else those of its form."""
    with store.read() as txn:
        if not target.has_record(txn):
            return None, {}
        record, tensors = target.record(txn), model_tensors(txn, target)
        form = record.form(use := target.use(txn))
    if parts := record.parts(store, use):
        return form, parts
    if isinstance(form, Folder):
        parts = {
            "path": {path: list(entry) for path, entry in form.entries.items()}
            | {f"{each}/": [] for each in form.empty_folders}
        }
    elif isinstance(form, Bytes):
        parts = {"bytes": {"bytes": form.id}}
    elif form is None:
        parts = {f"field of a {target.kind}": vars(record)}
    return form, parts if tensors is None else {**parts, "tensor": tensors}


def _compare_parts(before: Target, after: Target, old: Parts, new: Parts) -> Difference | None:
    shared = old.keys() & new.keys()
    sorts = sorted(shared - {"bytes"} if "tensor" in shared else shared)
    changes = [
        Change(change=change, sort=sort, name=name)
        for sort in sorts
        for name, change in changed_parts(old[sort], new[sort]).items()
    ]
    for each in changes if before.is_step else ():
        if (name := each["name"]).startswith(WITH_VALUES):
            each.update({"old": old[each["sort"]][name]} if each["change"] != "added" else {})
            each.update({"new": new[each["sort"]][name]} if each["change"] != "removed" else {})
    changes = _with_renames(changes, old["path"], new["path"]) if "path" in sorts else changes
    counts = {kind: sum(change["change"] == kind for change in changes) for kind in ("added", "removed", "changed")}
    counts |= {"renamed": moved} if (moved := len(changes) - sum(counts.values())) else {}
    counts["unchanged"] = sum(len(old[sort]) for sort in sorts) - len(changes) + counts["added"]
    return Difference(before.id, after.id, counts, changes=iter(changes)) if sorts else None


def _with_renames(changes: list[Change], old: Mapping[str, Any], new: Mapping[str, Any]) -> list[Change]:
    """A file that has gone, and whose bytes have come under another path. The same file name pairs first."""
    renamed: dict[str, str] = {}
    gone, come = ([c["name"] for c in changes if (c["sort"], c["change"]) == ("path", s)] for s in ("removed", "added"))
    for named in (True, False):
        free, taken = defaultdict(list), set(renamed.values())
        for path in (path for path in reversed(gone) if old[path] and path not in taken):
            free[old[path][0], path.rpartition("/")[2] * named].append(path)
        for path in (path for path in come if new[path] and path not in renamed):
            if fitting := free.get((new[path][0], path.rpartition("/")[2] * named)):
                renamed[path] = fitting.pop()
    sources = set(renamed.values())
    return [
        {**change, "change": "renamed", "old": renamed[name], "new": name} if name in renamed else change
        for change in changes
        if (name := change["name"] if change["sort"] == "path" else "") not in sources
    ]


def _by_sort(changes: RowChanges) -> list[_Sort]:
    return [
        ("removed", changes.removed, None),
        ("added", None, changes.added),
        ("changed_reference", *changes.changed_reference),
        ("changed_metadata", *changes.changed_metadata),
        *([("moved", *changes.moved), ("replaced", *changes.replaced)] if changes.moved and changes.replaced else []),
    ]


def _changed_rows(
    gate: Gate, name: str, datasets: tuple[tuple[Store, str], ...], kinds: list[_Sort]
) -> Iterator[Change]:
    (store, before), (new_store, after) = datasets
    old_rows = np.concatenate([np.empty(0, np.intp), *(old for _, old, _ in kinds if old is not None)])
    new_rows = np.concatenate([new for _, _, new in kinds if new is not None])
    wanted = [(before, old_rows), (after, new_rows)]
    released = gate.parts(name, wanted if new_store is store else wanted[:1])
    released += [] if new_store is store else Gate(new_store, "diff").parts(name, wanted[1:])
    lines = [(line for block in rows.blocks() for line in split_lines(block)) for rows in released]
    places = [Places.newest(each, rows.dataset.id) for (each, _), rows in zip(datasets, released, strict=True)]

    def listed() -> Iterator[Change]:
        for kind, *sides in kinds:
            for index in range(max(len(side) for side in sides if side is not None)):
                change: Any = {"change": kind}
                for which, (label, side) in enumerate(zip(("old", "new"), sides, strict=True)):
                    if side is not None:
                        change[f"{label}_line"] = places[which].of(int(side[index])).line
                        change[label] = parse_stored(next(lines[which]))
                yield change

    return listed()
