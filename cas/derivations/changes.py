"""What differs between two derivations, in words that a user knows."""

import re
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


def _differs_by_settings(
    old: DerivationRecord, new: DerivationRecord, before: Mapping[str, Any], after: Mapping[str, Any]
) -> bool:
    """Whether the command was typed as before, and only the values that are filled in have changed."""
    values = {str(before[part]): str(after[part]) for part in before.keys() & after.keys() if part[:8] == "setting "}
    values = {was: now for was, now in values.items() if was and was != now}
    words, others = old.config.get("command", ()), new.config.get("command", ())
    if not values or len(words) != len(others):
        return False
    filled = re.compile("|".join(map(re.escape, sorted(values, key=len, reverse=True))))
    return all(
        other in (word, filled.sub(lambda at: values[at[0]], word)) for word, other in zip(words, others, strict=True)
    )


def reasons(txn: Transaction, old: DerivationRecord, new: DerivationRecord, new_code: Mapping[str, Any]) -> list[str]:
    before, after = old.labelled(txn), new.labelled(txn, new_code)
    changes = changed_parts(before, after)
    found = []
    for part, change in changes.items():
        if part == "parents":
            if not any(other.startswith("input ") for other in changes):
                found.append("an input was built with other engine versions")
        elif part == "command" and _differs_by_settings(old, new, before, after):
            continue
        elif change == "changed" and part.startswith(WITH_VALUES):
            found.append(f"{part} changed from {before[part]!s:.60} to {after[part]!s:.60}")
        else:
            found.append(f"{part} {'changed' if change == 'changed' else f'was {change}'}")
    return found
