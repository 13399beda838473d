"""What differs between two derivations, in words that a user knows."""

from collections.abc import Mapping
from typing import Any

from cas.files.trees import tree_files
from cas.identity.canonical import canonical_json
from cas.store.catalogue.transaction import Transaction

_GROUPS = {"inputs": "input", "set": "setting", "env": "variable", "captured": "value"}


def described_parts(txn: Transaction, derivation: Mapping[str, Any]) -> dict[str, Any]:
    """All that enters a derivation's id, each under a label."""
    config = dict(derivation["config"])
    parts = {"kind": derivation["kind"], "parents": derivation["parents"]}
    if code := config.pop("code", None):
        parts |= {f"code {path}": entry for path, entry in tree_files(txn, code).items()}
    groups = {label: config.pop(key, {}) for key, label in _GROUPS.items()}
    groups |= {"source": derivation["source_pins"], "engine": derivation["engine_versions"]}
    return parts | config | {f"{label} {key}": v for label, group in groups.items() for key, v in group.items()}


def changed_parts(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """For each part that differs: "added", "removed" or "changed"."""
    changes = {}
    for part in sorted(old.keys() | new.keys()):
        if part not in old or part not in new:
            changes[part] = "added" if part in new else "removed"
        elif canonical_json(old[part]) != canonical_json(new[part]):  # 1 and 1.0 differ
            changes[part] = "changed"
    return changes


def reasons(txn: Transaction, old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    before, after = described_parts(txn, old), described_parts(txn, new)
    changes = changed_parts(before, after)
    found = []
    for part, change in changes.items():
        if part == "parents":
            if not any(other.startswith("input ") for other in changes):
                found.append("an input was built with other engine versions")
        elif change == "changed" and part.startswith(("setting ", "source ", "engine ")):
            found.append(f"{part} changed from {before[part]!s:.60} to {after[part]!s:.60}")
        else:
            found.append(f"{part} {'changed' if change == 'changed' else f'was {change}'}")
    return found
