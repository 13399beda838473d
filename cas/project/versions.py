"""The stored versions that a lock names: getting them from the remote, and pointing their refs at them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from cas.derivations import recipes
from cas.errors import NotFoundError, command
from cas.formats.lockfile import Entry
from cas.graph import erasures, links, names, objects, ref_names, refs
from cas.graph.links import Link, Relation
from cas.graph.origins import Use
from cas.graph.refs import Version
from cas.graph.target import Target
from cas.graph.walk import walk
from cas.identity.formulas import blob_id_of
from cas.project.workspace import Project
from cas.store.catalogue.transaction import Transaction
from cas.store.project import LOCK_NAME
from cas.store.stamp import current_user, now
from cas.store.store import Store

if TYPE_CHECKING:
    from cas.remotes.exchange import Exchanged, Request
    from cas.remotes.picking import Pick


def bytes_of(txn: Transaction, entry: Entry) -> Target | None:
    """What gives the file's very bytes, if the store has that."""
    if objects.has_contents(txn, entry.bytes_id) and objects.kind_of(txn, entry.bytes_id) in ("blob", "tree"):
        return names.stored_target(txn, entry.bytes_id)._replace(output=entry.output)
    if objects.has_contents(txn, entry.id) and (digest := objects.load(txn, entry.id).bytes_digest()):
        return names.stored_target(txn, entry.id) if are_its_rows(entry, digest) else None
    if entry.build and entry.output and "/" in entry.output and objects.exists(txn, entry.build):
        part = names.part_of(txn, names.stored_target(txn, entry.build), entry.output)
        is_held = part and part.subfolder_of and objects.has_contents(txn, part.subfolder_of[0])
        return part if part and is_held and part.id == entry.id else None
    return None


def are_its_rows(entry: Entry, digest: str) -> bool:
    return blob_id_of(digest) == entry.file


def version_of(txn: Transaction, ref: str, subject: str) -> Version | None:
    return next((v for v in reversed(refs.naming(txn, subject)) if v.ref == ref and not v.removed), None)


def is_erased(txn: Transaction, entry: Entry) -> bool:
    return any(erasures.fate_of(txn, id) for id in (entry.id, entry.bytes_id))


def is_here(txn: Transaction, entry: Entry) -> bool:
    is_whole = not entry.rows or objects.has_contents(txn, entry.id)
    return is_whole and objects.exists(txn, entry.subject) and bytes_of(txn, entry) is not None


def builds_above(store: Store, builds: Iterable[str]) -> list[str]:
    """With themselves, the nearest first."""

    def makers(txn: Transaction, id: str) -> list[Link]:
        found = links.of(txn, id, Relation.USED, Relation.TOOK)
        return [link for link in found if objects.kind_of(txn, link.target) == "build"]

    return [visit.node for visit in walk(store, builds, makers)]


def remote_of(project: Project) -> str | None:
    """The name of the lock's remote, which is added if the store has none."""
    from cas.remotes import config

    known, url = config.all_remotes(project.store), project.lock.remote
    if not known and url:
        from cas.remotes.commands import refuse_empty

        refuse_empty(config.normal_url(url))
        project.store.reporter.notice(f"the remote {config.DEFAULT_NAME} is {url}, as {LOCK_NAME} says")
        return config.add(project.store, config.DEFAULT_NAME, url).name
    return next((each.name for each in known if each.url == url), None) or (
        config.find(project.store, None).name if known else None
    )


def fetch(project: Project, entries: Sequence[tuple[str, Entry]], only_records: bool = False) -> "Exchanged | None":
    """Just these versions, with the records of their history."""
    with project.store.read() as txn:
        lacking = [
            (path, entry)
            for path, entry in entries
            if not (
                objects.exists(txn, entry.subject) if only_records else is_here(txn, entry) or is_erased(txn, entry)
            )
        ]
    if not lacking:
        return None
    if (remote := remote_of(project)) is None:
        raise NotFoundError(
            f"the store lacks the version of {lacking[0][0]} that {LOCK_NAME} names, and has no remote",
            "cas remote add origin URL",
        )
    from cas.remotes.commands import pull
    from cas.remotes.exchange import Request

    def choose(mirror: Store) -> "list[Pick]":
        return [_pick(mirror, remote, path, entry, only_records) for path, entry in lacking]

    return pull(project.store, remote, Request(shallow=True, choose=choose))


def _pick(mirror: Store, remote: str, path: str, entry: Entry, only_record: bool) -> "Pick":
    from cas.remotes.picking import Pick, version_with

    with mirror.read() as txn:
        if is_erased(txn, entry):  # the pull brings word of that
            return Pick([], None, [])
        if not objects.exists(txn, entry.subject) or not (only_record or is_here(txn, entry)):
            raise NotFoundError(
                f"neither this store nor {remote} has the version of {path} that {LOCK_NAME} names, {entry.id[:12]}",
                f"whoever committed it must run `{command('push')}`",
            )
        version, found = version_with(txn, entry.subject, entry.full_ref), bytes_of(txn, entry)
        wanted = [] if only_record or not found else [(found.subfolder_of or [entry.id])[0]]
    return Pick(wanted + _reads(mirror, [entry.build] if entry.build else []), version, [entry.subject])


def _reads(mirror: Store, builds: list[str]) -> list[str]:
    """What these and the steps above them read is a short list, and tells whether they are stale."""
    above = builds_above(mirror, builds)
    with mirror.read() as txn:
        return [link.target for id in above for link in links.of(txn, id, Relation.READS)]


def fetch_step(project: Project, ref: str) -> None:
    """The records of all its versions, if the remote has that ref."""
    from cas.remotes.commands import pull
    from cas.remotes.exchange import Request
    from cas.remotes.picking import Pick

    def choose(mirror: Store) -> list[Pick]:
        with mirror.read() as txn:
            version = ref_names.lookup(txn, ref)
            builds = [each.build for each in (refs.history(txn, version.ref) if version else ()) if each.build]
        return [Pick(_reads(mirror, builds), version)] if builds else []

    if remote := remote_of(project):
        pull(project.store, remote, Request(shallow=True, choose=choose))


def align(project: Project, entries: Iterable[Entry]) -> None:
    """Each ref comes to name its entry's version. If that is a step's, so do the refs of the steps above it."""
    store, wanted = project.store, {entry.full_ref: entry.subject for entry in entries}
    with store.read() as txn:
        moving = {ref: id for ref, id in wanted.items() if _is_to_move(store, txn, ref, id)}
        builds = [id for id in moving.values() if objects.kind_of(txn, id) == "build"]
    tracked = {entry.full_ref for entry in project.entries.values()}
    for build in builds_above(store, builds):
        with store.read() as txn:
            ref = (recipe := recipes.recall(txn, build)) and refs.ROOTS + recipe.ref
            if ref and ref not in tracked and (old := refs.current(txn, ref)) and old.build:
                wanted.setdefault(ref, build)
                moving |= {ref: build} if wanted[ref] == build and _is_to_move(store, txn, ref, build) else {}
    if moving:
        with store.write() as txn:
            for ref, id in moving.items():
                _point(txn, ref, id)


def _is_to_move(store: Store, txn: Transaction, ref: str, id: str) -> bool:
    """In a shared store, a colleague's ref stays where they put it."""
    old = refs.current(txn, ref)
    if (
        (old and old.subject == id)
        or not objects.exists(txn, id)
        or erasures.fate_of(txn, id)
        or refs.current(txn, refs.TAGS + refs.short_name(ref))
    ):
        return False
    return not (old and store.shared and old.user != current_user())


def _point(txn: Transaction, ref: str, id: str) -> None:
    if version := version_of(txn, ref, id):
        refs.make_newest(txn, version, now().isoformat(timespec="seconds"))
    else:
        target = names.stored_target(txn, id)
        refs.advance(txn, ref, Use(id) if target.is_step else target.taken(txn), message=f"from {LOCK_NAME}")


def with_branches(project: Project, request: "Request") -> "Request":
    """Git branches may each have a version of their own of a tracked ref, and of any step."""
    tracked = {entry.full_ref for entry in project.entries.values()}
    return request._replace(may_part=lambda version: version.ref in tracked or bool(tracked and version.build))


def after_pull(project: Project, result: "Exchanged") -> "Exchanged":
    """A tracked ref stays with the lock, or goes to it if that version has just come."""
    pulled = {change.ref for change in result.refs if change.status in ("new", "updated", "beside")}
    with project.store.read() as txn:
        entries = {
            e.ref: e for e in project.entries.values() if e.ref in pulled and version_of(txn, e.full_ref, e.subject)
        }
    align(project, entries.values())
    changes = []
    for change in result.refs:
        with project.store.read() as txn:
            current = refs.current(txn, refs.ROOTS + change.ref) if change.ref in entries else None
        if current and change.new not in (current.id, current.build):
            change = change._replace(status="beside", old=current.id)
        changes.append(
            change._replace(status="updated") if current and change[1:4:2] == ("beside", current.id) else change
        )
    return replace(result, refs=changes)
