"""Roots: the objects that are alive for a reason of their own. All that they keep is alive too."""

from typing import TypedDict

from cas.graph import links, locked, ref_names, refs
from cas.graph.links import Link
from cas.graph.walk import path_to, walk
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.locks.leases import live_leases
from cas.store.store import Store


class KeptBy(TypedDict):
    root: str
    path: list[str]
    """The ids from that root to the object."""


def _predicting_models(txn: Transaction) -> list[str]:
    models: list[str] = []
    while keys := txn.keys(Table.PREDICTIONS, after=bytes.fromhex(models[-1]) + b"\xff" if models else None, limit=1):
        models.append(keys[0][:32].hex())
    return models


def held_by_processes(store: Store, txn: Transaction) -> dict[str, str]:
    leases = live_leases(store, txn).values()
    return {id: "a running command of {user} on {host}".format(**lease) for lease in leases for id in lease["objects"]}


def all_roots(store: Store, txn: Transaction) -> list[str]:
    named = [id for version in refs.all_versions(txn) if version.is_live for id in version.keeps]
    evaluated = [key.hex() for key in txn.keys(Table.EVALUATED)]
    return [*named, *_predicting_models(txn), *held_by_processes(store, txn), *evaluated]


def _reason(txn: Transaction, id: str, held: dict[str, str]) -> str | None:
    keeping = [version for version in refs.mentioning(txn, id) if version.is_live and id in version.keeps]
    if keeping:
        return ref_names.label(txn, max(reversed(keeping), key=lambda version: version.subject == id))
    if txn.has(Table.EVALUATED, bytes.fromhex(id)):
        return "its labels or verdicts"
    return "its predictions" if txn.keys(Table.PREDICTIONS, bytes.fromhex(id), limit=1) else held.get(id)


def kept_by(store: Store, ids: list[str]) -> KeptBy | None:
    """The nearest root that keeps one of these objects alive."""
    with store.read() as txn:
        held = held_by_processes(store, txn)
    return _kept_by(store, ids, held) or ((locks := locked.keeping(store)) and _kept_by(store, ids, locks)) or None


def _kept_by(store: Store, ids: list[str], held: dict[str, str]) -> KeptBy | None:
    found: dict[str, str] = {}

    def edges(txn: Transaction, id: str) -> list[Link]:
        if not found and (reason := _reason(txn, id, held)):
            found[id] = reason
        return [] if found else links.keepers(txn, id)

    seen: dict[str, str | None] = {}
    for visit in walk(store, ids, edges, seen):
        if visit.node in found:
            return KeptBy(root=found[visit.node], path=path_to(seen, visit.node)[::-1])
    return None
