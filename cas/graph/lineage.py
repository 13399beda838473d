"""What lies upstream of one use of an object, and what was made from it."""

from typing import NamedTuple

from cas.graph import links, objects
from cas.graph.kinds.base import Record
from cas.graph.kinds.build import BuildRecord
from cas.graph.links import Link, Relation
from cas.graph.origins import Use, builds_of, wholes_of
from cas.graph.sightings import first_origins
from cas.store.catalogue.transaction import Transaction


class Above(NamedTuple):
    """An edge upstream."""

    name: str
    target: Use
    is_whole: bool = False
    """Whether only a part of the target was taken."""


def upstream(txn: Transaction, use: Use, unstored: Record | None = None) -> list[Above]:
    """It depends only on `use` and on records, so it never changes."""
    if build := objects.find_as(txn, use.id, BuildRecord):
        return [
            Above(role, source)
            for role, input in build.inputs.items()
            for source in (map(Use, builds_of(input.origins)) if input.how == "output" else [input.use])
        ] + [
            Above(f"{label} {origin.place}", Use(origin.build))
            for label, origins in (("code", build.code_origins), ("read", build.read_origins))
            for origin in origins
            if origin.build
        ]
    sort = type(unstored) if unstored else objects.type_of(txn, use.id)
    makers = (origin for origin in use.origins if not origin.through)
    found = [Above(f"{o.place} built by" if o.is_partial else "built by", Use(o.build)) for o in makers if o.build]
    for whole in wholes_of(use.origins):
        origins = tuple(origin._replace(through=None) for origin in use.origins if origin.through == whole)
        found.append(Above(sort.through_role, Use(whole, origins), is_whole=not sort.grows))
    if sort.made_with is not Record.made_with:
        found += [Above(*each) for each in (unstored or objects.load(txn, use.id)).made_with(txn, use.id).items()]
    about = links.of(txn, use.id, Relation.MADE_FROM)
    return list(dict.fromkeys(found + [Above(name, Use(id, first_origins(txn, id))) for _, name, id in about]))


def downstream(txn: Transaction, id: str, as_output: bool) -> list[Link]:
    """Whatever took an output from its build is linked to that build. Others only took the same bytes."""
    if as_output:
        return []
    own = links.of(txn, id, Relation.OUTPUT, Relation.PILE)
    taking = (Relation.MADE_FROM, Relation.TRACES, Relation.INPUT, Relation.USED, Relation.TOOK)
    return own + links.to(txn, id, *taking, *([] if own else [Relation.THROUGH]))
