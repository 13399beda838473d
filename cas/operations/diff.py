"""`diff`: what differs between two objects."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypedDict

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
    """JsonLines, files or tensors, by what happened to them."""
    reordered: bool = False
    changes: Iterator[Change] = field(default_factory=lambda: iter(()))
    """Each change. Rows are only here if they were asked for, since showing test rows is logged."""

    @property
    def differs(self) -> bool:
        return self.old != self.new or any(count for change, count in self.counts.items() if change != "unchanged")


def diff(store: Store, old: str, new: str, *, rows: bool, salt: str | None, purpose: str | None) -> Difference:
    gate = Gate(store, "diff", purpose)
    before, after = (resolve(store, name, salt, locks=gate if rows else True) for name in (old, new))
    if before.kind != after.kind and not (before.is_step and after.is_step):
        before, after = as_data(store, old, before), as_data(store, new, after)
    (old_form, old_parts), (new_form, new_parts) = _parts(store, before), _parts(store, after)
    if by_parts := _compare_parts(before, after, old_parts, new_parts):
        if isinstance(old_form, JsonLines) and not rows:  # as many as its rows
            by_parts.changes = iter(())
        return by_parts
    match old_form, new_form:
        case JsonLines((old_rows,)), JsonLines((new_rows,)):
            changes = compare(store, load_dataset(store, old_rows), load_dataset(store, new_rows))
        case _:
            raise UsageError(f"cannot compare the {before.kind} {old} with the {after.kind} {new}")
    counts = {
        "added": len(changes.added),
        "removed": len(changes.removed),
        "changed_reference": len(changes.changed_reference.new),
        "changed_metadata": len(changes.changed_metadata.new),
        "unchanged": changes.unchanged,
    }
    difference = Difference(before.id, after.id, counts, changes.reordered)
    if rows:
        difference.changes = _changed_rows(gate, store, f"{old} {new}", old_rows, new_rows, changes)
    return difference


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
    counts = {kind: sum(change["change"] == kind for change in changes) for kind in ("added", "removed", "changed")}
    counts["unchanged"] = sum(len(old[sort]) for sort in sorts) - counts["removed"] - counts["changed"]
    return Difference(before.id, after.id, counts, changes=iter(changes)) if sorts else None


def _changed_rows(
    gate: Gate, store: Store, name: str, before: str, after: str, changes: RowChanges
) -> Iterator[Change]:
    kinds: list[tuple[str, Indexes | None, Indexes | None]] = [
        ("removed", changes.removed, None),
        ("added", None, changes.added),
        ("changed_reference", *changes.changed_reference),
        ("changed_metadata", *changes.changed_metadata),
    ]
    old_rows = np.concatenate([old for _, old, _ in kinds if old is not None])
    new_rows = np.concatenate([new for _, _, new in kinds if new is not None])
    released = gate.parts(name, [(before, old_rows), (after, new_rows)])
    lines = [(line for block in rows.blocks() for line in split_lines(block)) for rows in released]
    places = [Places.newest(store, rows.dataset.id) for rows in released]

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
