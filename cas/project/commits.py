"""The lock as a git commit has it: what a commit names, and what changed between two."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from cas.errors import NotFoundError, UsageError
from cas.formats.lockfile import Entry, Lock, parse_lock
from cas.graph import events, ref_names, refs
from cas.graph.events import WasBuilt
from cas.graph.kinds.build import load_build, metrics_of
from cas.operations.diff import Change, samples
from cas.project import versions
from cas.project.locating import target_of_entry
from cas.project.workspace import Project
from cas.provenance.nodes import Facts, node
from cas.store.project import LOCK_NAME
from cas.support.git import git


@dataclass
class PathChange:
    path: str
    change: Literal["added", "removed", "changed"]
    old: Entry | None
    new: Entry | None
    counts: dict[str, int] = field(default_factory=dict)
    """Rows or files, by what happened to them."""
    samples: list[Change] = field(default_factory=list)
    """The first few of each sort."""
    held_back: int = 0
    """Changed rows that are, or may become, test rows."""
    settings: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """Of its step, those that differ: old and new."""
    metrics: dict[str, tuple[float | None, float | None]] = field(default_factory=dict)
    unknown: str | None = None
    """Why there are no details."""


def commit_named(project: Project, name: str) -> str | None:
    found = git(project.top, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    return found.decode().strip() if found else None


def _commit(project: Project, name: str) -> str:
    if (commit := commit_named(project, name or "HEAD")) is None:
        raise NotFoundError(f"git knows no commit {name or 'HEAD'!r} in {project.top}", "in CI, fetch both sides first")
    return commit


def lock_at(project: Project, commit: str) -> Lock:
    return parse_lock(
        git(project.top, "cat-file", "blob", f"{commit}:./{LOCK_NAME}") or b"", f"{commit[:12]}:{LOCK_NAME}"
    )


def describe_commit(project: Project, commit: str) -> Facts:
    """With the steps that were built while it was checked out."""
    subject = os.fsdecode(git(project.top, "log", "-1", "--format=%s", commit) or b"").strip()
    facts: Facts = {"id": commit, "kind": "commit", "subject": subject, "tracked": [], "built": []}
    with project.store.read() as txn:
        for path, entry in lock_at(project, commit).entries.items():
            version = versions.version_of(txn, entry.full_ref, entry.subject)
            known = {"name": version and ref_names.label(txn, version), "stored": versions.is_here(txn, entry)}
            facts["tracked"].append({"path": path, **entry._asdict(), **known})
        for build in dict.fromkeys(version.build for version in refs.all_versions(txn) if version.build):
            if any(event.runtime.get("git_commit") == commit for event in events.of(txn, build, WasBuilt)):
                facts["built"].append(node(txn, build))
    return facts


def diff_commits(project: Project, revisions: str, most: int) -> list[PathChange]:
    """`A..B`; `A...B`, from where they parted; or `A`, against the working lock."""
    if most < 0:
        raise UsageError("the number of samples must not be negative")
    first, *rest = re.split(r"(\.\.\.?)", revisions, maxsplit=1)
    start, end = _commit(project, first), rest and _commit(project, rest[1])
    if end and rest[0] == "...":
        start = _commit(project, os.fsdecode(git(project.top, "merge-base", start, end) or b"-").strip())
    old, new = lock_at(project, start), lock_at(project, end) if end else project.lock
    changes = [
        PathChange(path, "changed" if one and other else "added" if other else "removed", one, other)
        for path in sorted(old.entries.keys() | new.entries.keys())
        if (one := old.entries.get(path)) != (other := new.entries.get(path))
    ]
    lock = project.lock
    project.lock = lock._replace(remote=lock.remote or new.remote or old.remote)
    for change in changes:
        try:
            _detail(project, change, most)
        except NotFoundError as error:
            change.unknown = error.message
    versions.align(
        project, (lock.entries[c.path] for c in changes if c.path in lock.entries and project.is_clean(c.path))
    )
    return changes


def _detail(project: Project, change: PathChange, most: int) -> None:
    sides = [entry for entry in (change.old, change.new) if entry]
    has_rows = all(entry.rows is not None for entry in sides) and change.new is not None
    for entry in sides:
        versions.fetch(project, [(change.path, entry)], only_records=not has_rows)
    with project.store.read() as txn:
        old, new = (entry and target_of_entry(txn, entry) for entry in (change.old, change.new))
        steps = [entry.build if entry else None for entry in (change.old, change.new)]
        settings: list[dict[str, Any]] = [
            load_build(txn, id).step(txn).config.get("set", {}) if id else {} for id in steps
        ]
        change.metrics = dict(_paired(*(metrics_of(txn, id) if id else {} for id in steps)))
    change.settings = {key: pair for key, pair in _paired(*settings) if pair[0] != pair[1]}
    if new and (has_rows or (old and old.kind == new.kind)):
        change.counts, change.samples, change.held_back = samples(project.store, old, new, most)


def _paired(old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[str, tuple[Any, Any]]]:
    return ((key, (old.get(key), new.get(key))) for key in old | new)
