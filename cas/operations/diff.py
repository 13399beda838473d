"""`diff`: what differs between two objects."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cas.access.names import resolve, resolve_data
from cas.datasets.read.changes import RowChanges, compare
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.normalised import parse_stored
from cas.datasets.read.places import Places
from cas.derivations.changes import changed_parts, described_parts
from cas.errors import UsageError
from cas.files.models import model_of, model_tensors
from cas.files.trees import tree_files
from cas.graph import objects
from cas.graph.target import Target
from cas.identity.bulk import split_lines
from cas.splits.gate import Gate
from cas.store.catalogue.transaction import Transaction
from cas.store.rows.lines import Indexes
from cas.store.store import Store


@dataclass
class Difference:
    old: str
    new: str
    counts: dict[str, int]
    """Rows, files or tensors, by what happened to them."""
    reordered: bool = False
    changes: Iterator[dict[str, Any]] = field(default_factory=lambda: iter(()))
    """Each change. Rows are only here if they were asked for, since showing test rows is logged."""

    @property
    def differs(self) -> bool:
        return self.old != self.new


def diff(store: Store, old: str, new: str, *, rows: bool, salt: str | None, purpose: str | None) -> Difference:
    before, after = resolve(store, old, salt), resolve(store, new, salt)
    if before.kind == after.kind == "run":
        from cas.evaluation.compare import changed_traces

        outputs: list[dict[str, Mapping[str, Any]]] = [{"trace": side} for side in changed_traces(store, old, new)]
        summary = _compare_parts(before, after, outputs)
        assert summary is not None
        return summary if rows else replace(summary, changes=iter(()))
    if before.kind != after.kind:
        before, after = resolve_data(store, old, salt), resolve_data(store, new, salt)
    with store.read() as txn:
        if by_parts := _compare_parts(before, after, [_parts(txn, before), _parts(txn, after)]):
            return by_parts
    if not {before.kind, after.kind} <= {"dataset", "pile"}:
        raise UsageError(f"cannot compare the {before.kind} {old} with the {after.kind} {new}")
    changes = compare(store, load_dataset(store, before.id), load_dataset(store, after.id))
    counts = {
        "added": len(changes.added),
        "removed": len(changes.removed),
        "changed_reference": len(changes.changed_reference.new),
        "changed_metadata": len(changes.changed_metadata.new),
        "unchanged": changes.unchanged,
    }
    difference = Difference(before.id, after.id, counts, changes.reordered)
    if rows:
        difference.changes = _changed_rows(Gate(store, "diff", purpose), store, f"{old} {new}", before, after, changes)
    return difference


def _parts(txn: Transaction, target: Target) -> dict[str, Mapping[str, Any]]:
    """The named parts by which an object is compared, by their sort. A dataset has none."""
    id, parts = target.id, dict[str, Mapping[str, Any]]()
    if target.kind == "derivation":
        outputs = {f"output {name}": output for name, output in objects.contents(txn, id)["outputs"].items()}
        parts["part"] = described_parts(txn, objects.get(txn, id).value) | outputs
    elif target.kind == "tree":
        parts["path"] = tree_files(txn, id)
    elif target.kind in ("blob", "tensor"):
        parts["bytes"] = {"bytes": id}
    if target.kind in ("blob", "tree", "model") and model_of(txn, id):
        parts["tensor"] = model_tensors(txn, id)
    return parts


def _compare_parts(before: Target, after: Target, parts: list[dict[str, Mapping[str, Any]]]) -> Difference | None:
    old, new = parts
    sorts = sorted(old.keys() & new.keys() - ({"bytes"} if all("tensor" in side for side in parts) else set()))
    changes = [
        {"change": change, "sort": sort, "name": name}
        for sort in sorts
        for name, change in changed_parts(old[sort], new[sort]).items()
    ]
    counts = {kind: sum(change["change"] == kind for change in changes) for kind in ("added", "removed", "changed")}
    counts["unchanged"] = sum(len(old[sort]) for sort in sorts) - counts["removed"] - counts["changed"]
    return Difference(before.id, after.id, counts, changes=iter(changes)) if sorts else None


def _changed_rows(
    gate: Gate, store: Store, name: str, before: Target, after: Target, changes: RowChanges
) -> Iterator[dict[str, Any]]:
    kinds: list[tuple[str, Indexes | None, Indexes | None]] = [
        ("removed", changes.removed, None),
        ("added", None, changes.added),
        ("changed_reference", *changes.changed_reference),
        ("changed_metadata", *changes.changed_metadata),
    ]
    old_rows = np.concatenate([old for _, old, _ in kinds if old is not None])
    new_rows = np.concatenate([new for _, _, new in kinds if new is not None])
    released = gate.parts(name, [(before.id, old_rows), (after.id, new_rows)])
    lines = [(line for block in rows.blocks() for line in split_lines(block)) for rows in released]
    places = [Places.newest(store, rows.dataset.id) for rows in released]

    def listed() -> Iterator[dict[str, Any]]:
        for kind, *sides in kinds:
            for index in range(max(len(side) for side in sides if side is not None)):
                change: dict[str, Any] = {"change": kind}
                for which, (label, side) in enumerate(zip(("old", "new"), sides, strict=True)):
                    if side is not None:
                        change[f"{label}_line"] = places[which].of(int(side[index])).line
                        change[label] = parse_stored(next(lines[which]))
                yield change

    return listed()
