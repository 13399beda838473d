"""What differs between two derivations, in words that a user knows."""

from collections.abc import Mapping
from typing import Any

from cas.graph.kinds.derivation import DerivationRecord
from cas.identity.canonical import canonical_json
from cas.store.catalogue.transaction import Transaction

WITH_VALUES = ("setting ", "metric ", "source ", "engine ")
"""The parts of a step whose values are short, and mean something to a user."""


def changed_parts(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """For each part that differs: "added", "removed" or "changed"."""
    changes = {}
    for part in sorted(old.keys() | new.keys()):
        if part not in old or part not in new:
            changes[part] = "added" if part in new else "removed"
        elif canonical_json(old[part]) != canonical_json(new[part]):  # 1 and 1.0 differ
            changes[part] = "changed"
    return changes


def reasons(txn: Transaction, old: DerivationRecord, new: DerivationRecord, new_code: Mapping[str, Any]) -> list[str]:
    before, after = old.labelled(txn), new.labelled(txn, new_code)
    changes = changed_parts(before, after)
    found = []
    for part, change in changes.items():
        if part == "parents":
            if not any(other.startswith("input ") for other in changes):
                found.append("an input was built with other engine versions")
        elif change == "changed" and part.startswith(WITH_VALUES):
            found.append(f"{part} changed from {before[part]!s:.60} to {after[part]!s:.60}")
        else:
            found.append(f"{part} {'changed' if change == 'changed' else f'was {change}'}")
    return found
