"""`status`: tracked files that differ from the lock, stale steps, and versions that the remote lacks."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cas.errors import CasError
from cas.graph import erasures, objects, ref_names, refs
from cas.graph.kinds.tree import TreeRecord
from cas.graph.refs import Version
from cas.project.workspace import Project
from cas.store.catalogue.tables import Table
from cas.store.stamp import current_user
from cas.store.store import Store

_MOST_FILES = 20


class FileStatus(NamedTuple):
    path: str
    ref: str
    state: Literal["changed", "missing", "outdated", "erased"]
    """Outdated is as cas left it, for a lock that git has changed since."""
    counts: dict[str, int] = {}  # noqa: RUF012
    """For a folder: how many of its files were added, removed and changed."""
    files: dict[str, str] = {}  # noqa: RUF012
    """The first of those."""


class StepStatus(NamedTuple):
    ref: str
    state: Literal["stale", "unknown"]
    reasons: list[str]


class Unpushed(NamedTuple):
    ref: str
    version: str
    """Its NAME."""
    id: str


@dataclass
class Status:
    clean: bool = True
    files: list[FileStatus] = field(default_factory=list)
    steps: list[StepStatus] = field(default_factory=list)
    unpushed: list[Unpushed] | None = field(default_factory=list)
    """None if the remote could not be asked."""
    remote: str | None = None
    saw_erased_data: list[str] = field(default_factory=list)
    """The refs of steps."""


def status(project: Project, asks_remote: bool, environment: Mapping[str, str] | None) -> Status:
    found = Status(files=[_file(project, path) for path in project.entries if not project.is_clean(path)])
    if project.has_store:
        store = project.store
        if project.entries:
            project.note({path: entry.bytes_id for path, entry in project.entries.items() if project.is_clean(path)})
        with store.read() as txn:
            current, has_remote = refs.all_current(txn, refs.ROOTS), bool(txn.keys(Table.REMOTES, limit=1))
            has_erasures = bool(erasures.ids(txn))
        tracked = {entry.ref for entry in project.entries.values()}
        if steps := [version for version in current if version.build and (version.is_live or version.name in tracked)]:
            found.steps = _steps(project, steps, environment or os.environ)
        if has_erasures:
            from cas.project.versions import is_erased

            with store.read() as txn:
                erased = {p: FileStatus(p, e.ref, "erased") for p, e in project.entries.items() if is_erased(txn, e)}
            found.files = [*(each for each in found.files if each.path not in erased), *erased.values()]
            seeing = erasures.seen_by(store, [version.build for version in current if version.build])
            found.saw_erased_data = [version.name for version in current if version.build in seeing]
        if asks_remote and has_remote:
            _ask_remote(project, found)
    found.clean = not (found.files or found.steps or found.unpushed or found.unpushed is None or found.saw_erased_data)
    return found


def _file(project: Project, path: str) -> FileStatus:
    entry, index = project.entries[path], project.look(path)
    if index is None:
        return FileStatus(path, entry.ref, "missing")
    found, tree = FileStatus(path, entry.ref, "outdated" if project.is_left_over(path) else "changed"), None
    if project.has_store and "" not in index.sources:
        with project.store.read() as txn:
            tree = objects.find_as(txn, entry.bytes_id, TreeRecord)
    if tree is None:
        return found
    old, new = tree.files, index.files
    changes = dict.fromkeys(old.keys() - new.keys(), "removed")
    changes |= {n: "changed" if n in old else "added" for n, file in new.items() if tuple(old.get(n, ())) != file}
    counts = {sort: list(changes.values()).count(sort) for sort in ("added", "removed", "changed")}
    return found._replace(counts=counts, files=dict(sorted(changes.items())[:_MOST_FILES]))


def _steps(project: Project, versions: list[Version], environment: Mapping[str, str]) -> list[StepStatus]:
    """In a store that serves several projects, those that ran in this one or that its lock names."""
    from cas.derivations.step import Shared
    from cas.project import staleness, steps

    store, tracked = project.store, {entry.ref for entry in project.entries.values()}
    found = [step for version in versions if (step := steps.named(project, version.name))]
    is_own_store = store.path.parent == project.top
    ours = [s for s in found if is_own_store or s.ref in tracked or (s.recipe and s.recipe.top == str(project.top))]
    with contextlib.closing(Shared()) as shared:
        survey = staleness.Survey(project, shared, environment)
        for step in ours:
            try:
                survey.take([] if step.ref in survey.verdicts else staleness.in_order(project, [step], survey.verdicts))
            except CasError as error:
                survey.verdicts[step.ref] = staleness.Verdict("unknown", [error.message])
    return [StepStatus(ref, v.state, v.reasons) for ref, v in survey.verdicts.items() if v.state != "fresh"]


def _ask_remote(project: Project, found: Status) -> None:
    from cas.project import versions
    from cas.remotes import config
    from cas.remotes.mirror import open_mirror

    try:
        found.remote = versions.remote_of(project)
        with open_mirror(project.store, config.find(project.store, found.remote), patient=False) as mirror:
            found.unpushed = _unpushed(project, mirror)
    except (CasError, OSError) as error:
        found.unpushed = None
        project.store.reporter.notice(f"warning: cannot tell what is pushed: {getattr(error, 'message', error)}")


def _unpushed(project: Project, mirror: Store) -> list[Unpushed]:
    from cas.project.versions import is_here

    store = project.store
    with store.read() as ours, mirror.read() as theirs:
        there = {(version.ref, version.content) for version in refs.all_versions(theirs)}
        needed = {
            (e.full_ref, e.subject) for e in project.entries.values() if is_here(ours, e) and not is_here(theirs, e)
        }
        lacking = [
            version
            for version in refs.all_versions(ours)
            if version.is_live and not version.ref.startswith(refs.SPLITS)
            if (version.ref, version.subject) in needed
            or ((version.ref, version.content) not in there and (not store.shared or version.user == current_user()))
        ]
        return [Unpushed(version.name, ref_names.label(ours, version), version.id) for version in lacking]
