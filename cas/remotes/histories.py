"""Merging the versions of a ref. Nothing is ever taken away: `rm` and `archive` stay on the side where they ran."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, NamedTuple

from cas.errors import DamagedError, NotFoundError, UsageError
from cas.graph import purged, ref_names, refs
from cas.graph.kinds import record_type
from cas.graph.refs import Version
from cas.migrations.twins import find_twins
from cas.store.catalogue.transaction import Transaction
from cas.store.stamp import stamp
from cas.store.store import Store

Status = Literal["new", "updated", "forced", "unchanged", "behind", "beside", "diverged", "refused", "removed", "kept"]
MayPart = Callable[[Version], bool]
"""Whether the two sides may each have a current version of their own of that ref."""


class Move(NamedTuple):
    """What an exchange does to one of the receiver's refs."""

    ref: str
    status: Status
    before: list[Version]
    """The receiver's history, oldest first."""
    arriving: Sequence[Version] = ()
    head: Version | None = None
    """What is current afterwards."""
    wanted: Sequence[Version] = ()
    """Those whose bytes the receiver is to have."""
    known: Sequence[Version] = ()
    """Those whose records it is to have."""
    tip: Version | None = None
    """The sender's newest."""
    mended: Sequence[Version] = ()
    """Versions of the receiver, with a fuller history than its migration could give them."""

    @property
    def old(self) -> Version | None:
        return _current(self.before)


def _current(history: list[Version]) -> Version | None:
    return history[-1] if history and not history[-1].removed else None


def _history(txn: Transaction, ref: str) -> list[Version]:
    return refs.history(txn, ref)[::-1]


def _is_removed(version: Version) -> bool:
    return version.removed is not None


def _partners(sent: list[Version], held: list[Version]) -> dict[int, Version]:
    """For the sender's versions, by number, the receiver's that are the same: made at once, or else equal."""
    if sent == held:
        return {version.number: version for version in held}
    partners: dict[int, Version] = {}
    keys: list[Callable[[Version], Hashable]] = [
        lambda v: (v.content, v.build, v.user, v.host, v.time),
        lambda v: (v.content, v.user, v.host, v.time),
        lambda v: v.content,
    ]
    for key in keys:
        taken, free = {other.number for other in partners.values()}, defaultdict(list)
        for version in sorted(held, key=_is_removed)[::-1]:
            if version.number not in taken:
                free[key(version)].append(version)
        for version in sorted(sent, key=_is_removed):
            if version.number not in partners and free[key(version)]:
                partners[version.number] = free[key(version)].pop()
    return partners


def plan_move(sent: list[Version], held: list[Version], force: bool, named: bool, may_part: bool = False) -> Move:
    """Both histories are oldest first. A ref that the receiver has removed comes back only if it was `named`.

    If the two `may_part`, new versions go into the log of a diverged ref, which stays where it is.
    """
    ref, old, partners = sent[0].ref, _current(held), _partners(sent, held)
    released = {number for number, other in partners.items() if other.removed}
    if named and (old is None or force):
        released = released - {sent[-1].number} if old else set()
    offered = [version for version in sent if not version.removed and version.number not in released]
    if not offered:
        return Move(ref, "removed", held)
    tip = offered[-1]
    is_new = {
        version.number: version.number not in partners or bool(partners[version.number].removed) for version in offered
    }
    ours = next((version for version in sent if old and partners.get(version.number) == old), None)
    has_grown = old is not None and old.id == tip.id and record_type(tip.kind).grows
    status: Status
    if old is None:
        status = "new"
    elif old.content == tip.content:
        status = "unchanged"
    elif is_new[tip.number] and (ours or has_grown):
        status = "updated"
    elif force:
        status = "forced"
    elif not is_new[tip.number] and (ours is None or ours.removed or has_grown):
        status = "behind"
    elif may_part:
        status = "beside"
    else:
        return Move(ref, "diverged", held)
    arriving = [version for version in offered if is_new[version.number]]
    if status == "forced":
        arriving = [version._replace(forced_at=stamp()["time"]) for version in arriving]
    if status == "forced" and not is_new[tip.number]:  # a version of its own, so that other stores follow
        arriving.append(tip._replace(**stamp(), forced_at=None))  # type: ignore[arg-type]
    if old and has_grown and not ours and status == "updated" and not set(old.origins) <= set(tip.origins):
        both = tuple(dict.fromkeys(old.origins + tip.origins))  # each side gave the run a file
        arriving.append(tip._replace(origins=both, size=None, **stamp()))  # type: ignore[arg-type]
    # A ref that went away and came back ends on the sender's version, so that their next one follows from it.
    stays = status in ("behind", "beside") or (status == "unchanged" and not (ours and is_new[tip.number]))
    # Two stores may each have a build of their own with the same outputs. Neither needs the other's.
    known = [v for v in offered if is_new[v.number] or partners[v.number].build == v.build]
    wanted = [version for version in known if is_new[version.number] or partners[version.number].is_live]
    return Move(ref, status, held, arriving, old if stays else arriving[-1], wanted, known, tip)


def plan_version(source: Store, receiver: Store, version: Version, force: bool) -> Move:
    """As if the sender's ref ended there. It brings no bytes."""
    return _plan(source, receiver, version.ref, force, True, lambda _: True, version.number)._replace(wanted=())


def _plan(
    source: Store, receiver: Store, ref: str, force: bool, named: bool, may_part: MayPart, last: float = math.inf
) -> Move:
    """No force moves a tag, or lets one share its name with a root."""
    is_tag = ref.startswith(refs.TAGS)
    with source.read() as theirs, receiver.read() as ours:
        sent, held = [each for each in _history(theirs, ref) if each.number <= last], _history(ours, ref)
        forgotten = purged.versions_of(theirs, ref), purged.versions_of(ours, ref)
        if refs.current(ours, (refs.ROOTS if is_tag else refs.TAGS) + refs.short_name(ref)):
            return Move(ref, "refused", held)
    before, (held, replaced), (sent, outdated) = held, _as_replaced(held, sent), _as_replaced(sent, held)
    if is_tag and held and not refs.is_same(held[-1], sent[-1]):
        return Move(ref, "refused", held)
    twins = find_twins(source, receiver, sent, held)
    # Each side is taken to have the versions that it has gone beyond, ahead of all its own.
    as_sent, as_held = (
        [version._replace(number=-index) for index, version in enumerate(passed, 1)] + own
        for passed, own in (([*twins.overtaken, *forgotten[0]], sent), ([*twins.outdated, *forgotten[1]], held))
    )
    move = plan_move(as_sent, as_held, force, named, may_part(sent[-1]))
    better = [theirs for theirs, _ in twins.better_known]
    return move._replace(
        before=before,
        wanted=[version for version in move.wanted if version.number >= 0 and version not in outdated] + better,
        known=[version for version in move.known if version.number >= 0 and version not in outdated] + better,
        mended=[ours._replace(build=theirs.build, origins=theirs.origins) for theirs, ours in twins.better_known]
        + replaced,
    )


def _as_replaced(own: list[Version], other: list[Version]) -> tuple[list[Version], list[Version]]:
    """A side that lacked a version's bytes could not replace it in an erasure. Also gives those that changed."""
    successors = {(each.replaces, each.user, each.host, each.time): each for each in other if each.replaces}
    fields = ("id", "size", "rows", "build", "outputs_digest", "origins", "replaces")
    changed = {
        each.number: each._replace(**{name: getattr(new, name) for name in fields})
        for each in own
        if not each.replaces and (new := successors.get((each.subject, each.user, each.host, each.time)))
    }
    return [changed.get(each.number, each) for each in own], list(changed.values())


def plan_moves(
    source: Store,
    receiver: Store,
    names: Sequence[str],
    force: bool,
    side: str,
    hint: Callable[[str], str],
    may_part: MayPart,
) -> list[Move]:
    """For the roots that are named, or for all. `side` and `hint` are for a name that the source lacks."""
    with source.read() as theirs, receiver.read() as ours:
        chosen = [ref_names.lookup(theirs, name) for name in names] or refs.all_named_by_users(theirs)
        for name, version in zip(names, chosen, strict=False):
            if version is None:
                raise NotFoundError(f"there is no ref {name!r} {side}", hint(name))
        wanted = dict.fromkeys(version.ref for version in chosen if version and not version.ref.startswith(refs.SPLITS))
        moves = [_plan(source, receiver, ref, force, bool(names), may_part) for ref in wanted]
        for version in () if names else refs.all_named_by_users(ours):
            if (gone := refs.newest(theirs, version.ref)) and gone.removed and gone.content == version.content:
                moves.append(Move(version.ref, "kept", _history(ours, version.ref), head=version))
    return moves


def check_name(move: Move) -> None:
    try:
        refs.root_ref(move.ref, refs.TAGS if move.ref.startswith(refs.TAGS) else refs.ROOTS)
    except UsageError as error:
        raise DamagedError(error.message, None) from None


def is_stale(txn: Transaction, move: Move) -> bool:
    return _history(txn, move.ref) != move.before


def apply(txn: Transaction, move: Move) -> None:
    """A version keeps its number if it can, so that `REF@{N}` means the same on both sides."""
    for version in move.mended:
        refs.replace(txn, version)
    for version in move.arriving:
        number = max(version.number, refs.next_number(txn, move.ref))
        earlier = version.earlier_numbers if number == version.number else ()
        refs.save(txn, version._replace(number=number, earlier_numbers=earlier))
    if move.arriving and move.head is move.old and move.head:
        refs.make_newest(txn, refs.version_at(txn, move.ref, move.head.number) or move.head, move.head.time)
