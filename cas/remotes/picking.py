"""What the names of a push or a pull stand for: whole refs, or single versions and parts of them."""

from collections.abc import Sequence
from typing import NamedTuple

from cas.access.resolving import resolve
from cas.derivations.recipes import split_name
from cas.errors import NotFoundError, UsageError, command
from cas.graph import links, names, objects, ref_names, refs
from cas.graph.links import Relation
from cas.graph.origins import builds_of, wholes_of
from cas.graph.refs import Version
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store


class Pick(NamedTuple):
    objects: Sequence[str]
    """Those whose bytes are to come."""
    version: Version | None = None
    """Its ref comes as far as this version, with only the records of the others."""
    known: Sequence[str] = ()
    """Further objects whose records are to come."""


def expanded(source: Store, given: Sequence[str], side: str) -> list[str]:
    """With the refs that fit in place of each pattern."""
    found = []
    with source.read() as txn:
        for name in given:
            head, part = split_name(name)
            if (fitting := ref_names.fitting(txn, head)) is None:
                found.append(name)
            elif fitting:
                found += [each.name + part for each in fitting]
            else:
                raise NotFoundError(f"no ref {side} fits {head}")
    return found


def is_pick(txn: Transaction, name: str) -> bool:
    """Whether it names less than a ref."""
    return not ref_names.lookup(txn, name) and (":" in name or "@{" in name or refs.is_hex(name.lower()))


def pick_named(mirror: Store, name: str, remote: str) -> Pick:
    try:
        target = resolve(mirror, name)
    except NotFoundError as error:
        raise NotFoundError(f"on {remote}, {error.message}", command("ls", "--remote", remote)) from None
    with mirror.read() as txn:
        if target.unstored and not target.within:
            raise NotFoundError(
                f"{name} was not locked before it was pushed",
                f"whoever has its rows must run `{command('split', split_name(name)[0])}`, and push again",
            )
        if not target.has_record(txn):
            raise UsageError(f"{name} is only one {target.kind}", "pull a dataset that has it")
        wanted = target.within[0] if target.within else target.subject  # a folder comes whole
        if not objects.is_whole(txn, wanted):
            raise NotFoundError(f"{remote} has only the record of {name}, and not its bytes")
        origins = target.use(txn).origins
        version = names.find_version(txn, split_name(name)[0]) or version_with(txn, wanted)
        return Pick([wanted], version, [*builds_of(origins), *wholes_of(origins)])


def version_with(txn: Transaction, id: str, ref: str | None = None) -> Version | None:
    """The last that names it, or else has it as a pile or an output. One of `ref` goes first."""
    holders = [id]
    for holder in holders:  # it grows meanwhile
        fitting = [v for v in refs.naming(txn, holder) if not v.removed and not v.ref.startswith(refs.SPLITS)]
        if fitting:
            return max(reversed(fitting), key=lambda version: (version.ref == ref, version.ref.startswith(refs.ROOTS)))
        holders += set(links.targets(links.to(txn, holder, Relation.PILE, Relation.OUTPUT))).difference(holders)
    return None
