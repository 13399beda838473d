"""What a working file is in the store."""

import os
from pathlib import Path
from typing import cast

from cas.access.default_names import source_path
from cas.datasets.ingest.seen import datasets_read_from
from cas.errors import NotFoundError, command
from cas.formats.input import Input
from cas.formats.lockfile import Entry
from cas.graph import links, names, objects
from cas.graph.kinds.dataset import ids_of_bytes
from cas.graph.links import Relation
from cas.graph.sightings import origins_of_added
from cas.graph.target import Target, target_of
from cas.project import versions
from cas.project.workspace import Project
from cas.provenance.describe import Description, describe
from cas.store import memos
from cas.store.catalogue.transaction import Transaction
from cas.store.memos import Topic
from cas.support.git import git_top
from cas.support.paths import is_within


def target_of_entry(txn: Transaction, entry: Entry) -> Target | None:
    """None if the store lacks its record."""
    if not objects.exists(txn, entry.subject):
        return None
    version = versions.version_of(txn, entry.full_ref, entry.subject)
    whole = target_of(version) if version else names.stored_target(txn, entry.subject)
    return names.part_of(txn, whole, entry.output or "")


def target_at(project: Project, given: str | os.PathLike[str]) -> Target:
    """By its bytes, with the history that `add` would give it. A tracked path that is missing is what the lock says."""
    store, path = project.store, project.path_in(given)
    if path in project.entries and (project.is_clean(path) or project.look(path) is None):
        versions.fetch(project, [(path, project.entries[path])], only_records=True)
        with store.read() as txn:
            if target := target_of_entry(txn, project.entries[path]):
                return target
    file = Input(given)
    digest, index = file.digest() if file.path else None, None if file.path else project.look_at(Path(given))
    with store.read() as txn:
        if digest:
            blob, *datasets = ids_of_bytes(txn, digest)
            datasets += links.targets(links.to(txn, blob, Relation.SAVED_AS))
            ids = [id for id in (*datasets, blob) if objects.exists(txn, id)] or datasets_read_from(txn, digest)
            ids += [memo.owner] if (memo := memos.recall(txn, Topic.WRITTEN, digest)) else []
        else:
            ids = [index.id] if index and objects.exists(txn, index.id) else []
        source = source_path(store, Path(given))
        for id in sorted(ids, key=lambda id: not names.names_of(txn, id)):
            origins = origins_of_added(txn, id, [source], filter(None, [digest]))
            return names.stored_target(txn, id)._replace(origins=origins)
        for outer in project.tracked_at(given) if path else ():
            whole = target_of_entry(txn, project.entries[outer]) if path and is_within(path, outer) else None
            if (
                whole
                and index
                and (part := names.part_of(txn, whole, (path or "")[len(outer) :]))
                and part.id == index.id
            ):
                return part
    if tracked := project.tracked_at(given):
        ref = project.entries[tracked[0]].ref
        raise NotFoundError(f"{given} has changed since it was stored", command("diff", ref, project.top / tracked[0]))
    raise NotFoundError(f"the store has never seen the bytes of {given}", command("add", given))


def describe_outside(project: Project, name: str, brief: bool, unknown: NotFoundError | None) -> Description:
    """For what is no NAME, as `unknown` says: a path, or else a git commit."""
    from cas.project.commits import commit_named, describe_commit

    if unknown is None or os.path.exists(name) or project.path_in(name) in project.entries:
        return describe(project.store, target_at(project, name), brief)
    if "\0" not in name and git_top(project.top) and (commit := commit_named(project, name)):
        return cast(Description, describe_commit(project, commit))
    raise unknown
