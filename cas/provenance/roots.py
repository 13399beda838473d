"""Roots: the objects that are alive for a reason of their own. All that they keep is alive too."""

from typing import Any

from cas.graph import objects, refs
from cas.graph import walk as graph
from cas.graph.objects import Tie
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.locks.leases import live_leases
from cas.store.store import Store


def _predicting_models(txn: Transaction) -> list[str]:
    models: list[str] = []
    while keys := txn.keys(Table.PREDICTIONS, after=bytes.fromhex(models[-1]) + b"\xff" if models else None, limit=1):
        models.append(keys[0][:32].hex())
    return models


def held_by_processes(store: Store, txn: Transaction) -> dict[str, str]:
    leases = live_leases(store, txn).values()
    return {id: "a running command of {user} on {host}".format(**lease) for lease in leases for id in lease["objects"]}


def all_roots(store: Store, txn: Transaction) -> list[str]:
    named = [version.id for version in refs.all_versions(txn) if version.is_live]
    roots = [*named, *_predicting_models(txn), *held_by_processes(store, txn)]
    roots += [key.hex() for key in txn.keys(Table.EVALUATED)]
    # A ref to a step's output keeps that step, as a ref to the step itself would.
    return roots + [maker.id for id in set(roots) for maker in objects.links(txn, id, Tie.BUILT_BY)]


def _reason(txn: Transaction, id: str, held: dict[str, str]) -> str | None:
    for version in reversed(refs.naming(txn, id)):
        if version.is_live:
            return refs.label(txn, version)
    if txn.has(Table.EVALUATED, bytes.fromhex(id)):
        return "its labels or verdicts"
    return "its predictions" if txn.keys(Table.PREDICTIONS, bytes.fromhex(id), limit=1) else held.get(id)


def kept_by(store: Store, ids: list[str]) -> dict[str, Any] | None:
    """The nearest root that keeps one of these objects alive, and the path from it."""
    with store.read() as txn:
        held = held_by_processes(store, txn)
    found: dict[str, str] = {}

    def edges(txn: Transaction, id: str) -> list[objects.Link]:
        if found:
            return []
        for candidate in (id, *(output.id for output in objects.backlinks(txn, id, Tie.BUILT_BY))):
            if reason := _reason(txn, candidate, held):
                found[id] = reason
                return []
        return graph.keepers(txn, id)

    seen: dict[str, str | None] = {}
    for visit in graph.walk(store, ids, edges, seen):
        if visit.id in found:
            return {"root": found[visit.id], "path": graph.path_to(seen, visit.id)[::-1]}
    return None
