"""What a push and a pull have in common: which refs move, what goes along, and how its catalogue entries land."""

import json
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from cas.derivations import sources
from cas.errors import ConflictError, command
from cas.graph import erasures, objects, ref_names, refs
from cas.graph.kinds.derivation import DerivationRecord
from cas.graph.kinds.pile import PileRecord
from cas.graph.kinds.split_set import SplitSetRecord
from cas.graph.names import name_hint
from cas.remotes import assignments, histories, merging, pins
from cas.remotes.closure import C, Closure
from cas.remotes.erasing import Consent
from cas.remotes.histories import MayPart, Move, Status
from cas.remotes.mirror import Mirror, OvertakenError
from cas.remotes.picking import Pick, expanded, is_pick, pick_named
from cas.splits import sets
from cas.splits.access_log import Access
from cas.splits.sets import SplitSet
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import Chunked, Contents, Listing, RowList
from cas.store.store import Store

if TYPE_CHECKING:
    from cas.erasing.report import Erased


class Request(NamedTuple):
    names: Sequence[str] = ()
    """Of refs, or patterns; none means all. A pull also takes those of versions and their parts."""
    force: bool = False
    shallow: bool = False
    dry_run: bool = False
    objects: Sequence[str] = ()
    """To be sent under no ref, in place of the refs."""
    choose: Callable[[Store], list[Pick]] | None = None
    """Says what to take from the source, in place of the refs."""
    may_part: MayPart = lambda _: False
    consent: Consent = False
    """To someone else's erasure."""

    @property
    def is_for_everything(self) -> bool:
        return not (self.names or self.objects or self.choose)


class RefChange(NamedTuple):
    ref: str
    status: Status
    old: str | None
    new: str | None


@dataclass
class Exchanged:
    """What a push or a pull did."""

    remote: str
    url: str
    refs: list[RefChange] = field(default_factory=list)
    objects: int = 0
    """Those whose bytes the receiver lacked."""
    rows: int = 0
    upstream: list[str] = field(default_factory=list)
    """The earlier versions and inputs whose rows a push sent along."""
    sent: int = 0
    received: int = 0
    """Bytes."""
    warnings: list[str] = field(default_factory=list)
    dry_run: bool = False
    erased: "dict[str, Erased]" = field(default_factory=dict)
    """What erasures took "here" and "there"."""


class DivergedError(ConflictError):
    """Some refs have moved on both sides, or are tags that differ. `result` tells of those that were exchanged."""

    def __init__(self, result: Exchanged) -> None:
        diverged, refused = ([c.ref for c in result.refs if c.status == status] for status in ("diverged", "refused"))
        if diverged:
            super().__init__(
                f"{', '.join(diverged)} {'have' if diverged[1:] else 'has'} diverged: this store and {result.remote} "
                "each have a version that the other lacks",
                f"keep theirs with `{command('pull', '--force', result.remote, *diverged)}`, or yours with "
                f"`{command('push', '--force', result.remote, *diverged)}`; the other stays in the ref's log. "
                f"`{command('diff', diverged[0], f'{result.remote}/{diverged[0]}')}` compares them",
            )
        else:
            super().__init__(
                f"{', '.join(refused)}: this store and {result.remote} differ, and a tag never moves",
                f"give yours another name, as in `{command('tag', f'{refused[0]}-2', refused[0])}`, and remove it",
            )
        self.result, self.args = result, (result,)  # so that it can be pickled


def _change(move: Move) -> RefChange:
    """Two versions of one step are told apart by their builds."""
    old, new = move.old, move.tip if move.status == "beside" else move.head or move.old
    if move.status == "beside" and not move.arriving:
        return RefChange(refs.short_name(move.ref), "unchanged", old and old.id, old and old.id)
    if old and new and old.id == new.id and old.build != new.build:
        return RefChange(old.name, move.status, old.build, new.build)
    return RefChange(refs.short_name(move.ref), move.status, old and old.id, new and new.id)


def refuse_diverged(result: Exchanged) -> Exchanged:
    if any(change.status in ("diverged", "refused") for change in result.refs):
        raise DivergedError(result)
    return result


class Exchange:
    """One attempt. `has_bytes` says whether the receiver holds an object whole."""

    def __init__(
        self, source: Store, receiver: Store, mirror: Mirror, request: Request, has_bytes: Callable[[str], bool]
    ) -> None:
        self._source, self._receiver, self._request, self._remote = source, receiver, request, mirror.remote
        there = f"on {mirror.remote.name}"
        self._sides = (there, "here") if source is mirror else ("here", there)
        self.moves: list[Move] = []
        self._names, self.picks = expanded(source, request.names, self._sides[0]), list[Pick]()
        if source is mirror:
            with source.read() as txn:
                parts = [name for name in self._names if is_pick(txn, name)]
            self._names = [name for name in self._names if name not in parts]
            self.picks += request.choose(source) if request.choose else ()
            self.picks += [pick_named(source, name, mirror.remote.name) for name in parts]
        if self._names or request.is_for_everything:
            self.moves = histories.plan_moves(
                source, receiver, self._names, request.force, self._sides[0], self._hint, request.may_part
            )
        picked = sorted((pick.version for pick in self.picks if pick.version), key=lambda version: version.number)
        for version in {v.ref: v for v in picked if all(move.ref != v.ref for move in self.moves)}.values():
            self.moves.append(histories.plan_version(source, receiver, version, request.force))
        for move in self.moves:
            histories.check_name(move)
        self.roots = [v.subject for m in self.moves for v in m.wanted if not request.shallow or v == m.tip]
        self.roots += [*request.objects, *(id for pick in self.picks for id in pick.objects)]
        self.closure = Closure(source, receiver, has_bytes, request.shallow)
        self._has_bytes = has_bytes
        self.sets: dict[str, SplitSet] = {}
        self.wanted: dict[str, Contents] = {}
        """Where the bytes that the receiver lacks lie at the source."""

    def _hint(self, name: str) -> str:
        if self._sides[0] != "here":
            return command("ls", "--remote", self._remote.name)
        if ":" in name:
            own = name.replace(":", "-")
            return f"give that part a ref of its own: {command('update-ref', own, name)}, and push {shlex.quote(own)}"
        with self._receiver.read() as txn:
            if ref_names.lookup(txn, name):
                return f"to remove it there: {command('rm', '--remote', self._remote.name, name)}"
        with self._source.read() as txn:
            return name_hint(txn, name)

    def gather(self) -> None:
        known = [id for move in self.moves for version in move.known for id in version.mentions]
        self.closure.add(self.roots, known + [id for pick in self.picks for id in pick.known])
        with self._source.read() as txn:
            salts = refs.all_current(txn, refs.SPLITS)
            named = [ref_names.lookup(txn, name) for name in self._names]
        self.add_sets(version.id for version in salts if self._request.is_for_everything or version in named)
        self.add_sets(self.closure.records(SplitSetRecord))
        self.add_sets({pile.split_set for pile in self.closure.records(PileRecord).values()})
        held: dict[str, Contents] = {
            **self.closure.held(RowList),
            **self.closure.held(Chunked),
            **self.closure.held(Listing),
        }
        has = self._receiver.read_each(lambda _, id: self._has_bytes(id), held)
        self.wanted = {id: contents for (id, contents), is_there in zip(held.items(), has, strict=True) if not is_there}

    def add_sets(self, ids: Iterable[str]) -> None:
        for id in list(ids):
            with self._source.read() as txn:
                split_set = sets.load_set(txn, id)
                if sets.set_named(txn, split_set.salt) == split_set:  # or else it is only a record
                    self.sets[id] = split_set
        self.closure.add(self.sets)
        with self._receiver.read() as txn:
            self._check_salts(txn)

    def wanted_of(self, sort: type[C]) -> dict[str, C]:
        return {id: contents for id, contents in self.wanted.items() if isinstance(contents, sort)}

    def is_stale(self, txn: Transaction) -> bool:
        return any(histories.is_stale(txn, move) for move in self.moves if move.arriving or move.mended)

    def write_sets(self, txn: Transaction) -> None:
        self._check_salts(txn)
        for id, split_set in self.sets.items():
            if sets.set_named(txn, split_set.salt) is None:
                with self._source.read() as theirs:
                    version = refs.current(theirs, refs.SPLITS + split_set.salt)
                assert version is not None
                objects.put_all(txn, [self.closure.facts[id].stored])
                refs.save(txn, version)

    def write(self, txn: Transaction, arrived: dict[str, Contents]) -> list[str]:
        """Everything but bytes, assignments and verdicts. Gives warnings."""
        if self.is_stale(txn):
            raise OvertakenError
        self.write_sets(txn)
        used = {name for step in self.closure.records(DerivationRecord).values() for name in step.source_pins}
        with self._source.read() as theirs:
            erasures.copy_fates(txn, theirs)
            offered = [pin for pin in sources.history(theirs) if self._request.is_for_everything or pin.source in used]
            shared = {
                v.ref.removeprefix(refs.SPLITS)
                for v in refs.all_current(theirs, refs.SPLITS)
                if objects.exists(txn, v.id)
            }
            log = [
                (k, v) for k, v in theirs.items(Table.ACCESS_LOG) if shared & Access(*json.loads(v)).test_rows.keys()
            ]
        doubtful = pins.doubtful(txn, offered)
        if not self._request.objects:  # a step that is running must not see its pins move
            pins.merge(txn, offered)
        merging.merge(txn, self.closure, arrived, doubtful)
        txn.put_missing(Table.ACCESS_LOG, dict(log))
        for move in self.moves:
            histories.apply(txn, move)
        return [
            f"both sides have pinned {source} as {version}, perhaps for different data, so neither reuses the "
            f"other's builds of it: {command('source', 'bump', source)}"
            for source, version in sorted(doubtful)
            if source in used
        ] + [
            f"{id[:12]} was purged {self._sides[1]}, so a step that read it comes without it"
            for id in sorted(self.closure.withheld - self.closure.with_bytes.keys())
            if self._request.is_for_everything or any(move.arriving for move in self.moves)
        ]

    def result(self) -> Exchanged:
        return Exchanged(*self._remote, list(map(_change, self.moves)), len(self.wanted), dry_run=self._request.dry_run)

    def _check_salts(self, txn: Transaction) -> None:
        for split_set in self.sets.values():
            assignments.refuse_other_salt(txn, split_set, self._sides)
