"""Taking a step's outputs from an earlier build, here or on a remote."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from cas.derivations import cache, changes
from cas.derivations.request import Request
from cas.derivations.restore import restore
from cas.derivations.step import Derived
from cas.derivations.watching.notes import Sort, load_notes
from cas.derivations.watching.present import in_words
from cas.errors import DamagedError, NotFoundError
from cas.graph import erasures, events, objects, refs
from cas.graph.events import WasBuilt
from cas.graph.kinds.build import BuildRecord, load_build
from cas.graph.kinds.derivation import DerivationRecord
from cas.graph.origins import builds_of
from cas.store.locks.leases import Lease
from cas.store.store import Store

Fetch = Callable[[Lease, Callable[[Store], str | None]], tuple[str, str] | None]
"""Brings the build that a function picks from another store, if there is one. Gives that remote and build."""

_MOST_REASONS = 3


class Reuse:
    def __init__(self, request: Request) -> None:
        self._request, self._store, self._present = request, request.store, request.present()
        self._is_logical = request.options.get("policy") == "logical"
        self._why_not: Sequence[str] = ()
        self._checked: dict[str | None, tuple[list[str], list[str]]] = {}
        """By a build's notes: what has changed, and the versions of libraries among that."""

    def local(self, preferred: str | None = None) -> Derived | None:
        request = self._request
        id, self._why_not = self._look_up(self._store, preferred or self._own_build())
        if id is None:
            return None
        with self._store.write() as txn:
            if not (objects.exists(txn, id) and (record := load_build(txn, id)).is_held(txn)):
                self._why_not = [cache.COLLECTED]
                return None
            request.lease.hold(txn, [id])
            theirs, runs = record.step(txn).engine_versions, events.of(txn, id, WasBuilt)
        self._warn_of(record, theirs)
        pythons = [run.runtime.get("python") or "" for run in runs], request.step.runtime.get("python")
        if pythons[1] and all(old and old.split(".")[:2] != pythons[1].split(".")[:2] for old in pythons[0] or [""]):
            request.warn(
                f"it was built with Python {pythons[0][-1]}, and this is {pythons[1]}; --force builds it again"
            )
        try:
            restore(request, record)
        except DamagedError as error:
            self._why_not = [f"its stored outputs are damaged ({error.message})"]
            return None
        with self._store.write() as txn:
            request.name_build(txn, id)
            if record.notes:
                self._present.digests.remember(txn, record.notes)
            request.lease.end(txn)
        return request.result(record, ())

    def remote(self, fetch: Fetch) -> Derived | None:
        if self._request.volatile or self._request.options.get("force"):
            return None
        own = self._own_build()
        if (fetched := fetch(self._request.lease, lambda mirror: self._look_up_remote(mirror, own))) is None:
            return None
        derived = self.local(fetched[1])
        return derived and replace(derived, remote=fetched[0])

    def peek(self, preferred: str) -> str | None:
        """The build that `local` would take."""
        id, self._why_not = self._look_up(self._store, preferred)
        return id

    def reasons(self, against: str | None = None) -> Sequence[str]:
        """Why there was no hit; or, `against` a derivation, what differs from that."""
        request = self._request
        with self._store.read() as txn:
            last = against or ((version := refs.newest(txn, request.ref)) and version.id)
            old = objects.find_as(txn, last, DerivationRecord) if last else None
            is_known = request.options.get("force") or objects.exists(txn, request.id)
            changed = (
                changes.reasons(txn, old, request.record, request.code_files)
                if old and (against or not is_known)
                else []
            )
        return changed or ((is_known or not request.volatile) and self._why_not) or ["it was never built"]

    def _own_build(self) -> str | None:
        """A ref stays with its build for as long as that fits, whatever was built under other names."""
        with self._store.read() as txn:
            version = refs.current(txn, self._request.ref)
        return version and version.build

    def _look_up(self, store: Store, preferred: str | None) -> cache.Lookup:
        request = self._request
        if request.options.get("force"):
            return cache.Lookup(None, ["--force was given"])
        if request.volatile:
            makers = [id for input in request.inputs.values() for id in builds_of(input.consumed.origins)]
            with store.read() as txn:
                is_erased = any(erasures.is_successor(txn, id) for id in makers)
            return cache.Lookup(None, ["data was erased from an input" if is_erased else cache.NO_PIN])
        found = cache.look_up(store, request.id, request.given, preferred, self._any_change)
        if not found.hit and self._is_logical:
            alike = cache.look_up(store, request.logical_id, request.given, preferred, self._change_but_of_versions)
            return found._replace(hit=alike.hit)
        return found

    def _look_up_remote(self, mirror: Store, preferred: str | None) -> str | None:
        found = self._look_up(mirror, preferred)
        self._why_not = self._why_not or [f"for the remote's build, {cause}" for cause in found.why_not]
        return found.hit

    def _any_change(self, store: Store, record: BuildRecord) -> list[str]:
        others = self._change_but_of_versions(store, record)
        return (others + self._checked.get(record.notes, ([], []))[1])[:_MOST_REASONS]

    def _change_but_of_versions(self, store: Store, record: BuildRecord) -> list[str]:
        if record.notes not in self._checked:
            try:
                notes = load_notes(store, record.notes)
            except (NotFoundError, DamagedError) as error:
                return [f"the list of what it read is lost ({error.message})"]
            versions: list[str] = []

            def others() -> Iterator[str]:
                for note, now in self._present.changes(notes):
                    if note.sort == Sort.DISTRIBUTION:
                        versions.append(in_words(note, now))
                    else:
                        yield in_words(note, now)

            self._checked[record.notes] = list(islice(others(), _MOST_REASONS)), versions
        return self._checked[record.notes][0]

    def _warn_of(self, record: BuildRecord, theirs: Mapping[str, str]) -> None:
        request, ours = self._request, self._request.record.engine_versions
        if record.derivation != request.id:
            request.warn(
                f"ENGINE-DRIFT REUSE: {record.derivation[:12]} was built with {_listed(theirs)}, and this step has "
                f"{_listed(ours)}" + (", but its inputs have other engines" if theirs == ours else "")
            )
        elif versions := self._checked[record.notes][1]:
            request.warn(f"ENGINE-DRIFT REUSE: {'; '.join(versions)}")
        if record.watched is None:
            request.warn("an older cas built this, and did not watch what it read; --force builds it under watch")


def _listed(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in sorted(versions.items())) or "no engines"
