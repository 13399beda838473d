"""Predictions: events that name their model and inputs. They are appended, and never merged or removed."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from cas.access.intake import add_held
from cas.access.resolving import keepable, resolve
from cas.derivations.step import check_role
from cas.errors import UsageError
from cas.formats.input import Input
from cas.graph import links
from cas.graph.kinds import build, record_type
from cas.graph.links import Link, Relation
from cas.graph.origins import builds_of
from cas.graph.target import Target
from cas.identity.canonical import canonical_json
from cas.identity.config import config_json
from cas.store.catalogue.tables import Table, event_key
from cas.store.catalogue.transaction import Transaction
from cas.store.locks.leases import Lease
from cas.store.stamp import stamp
from cas.store.store import Store
from cas.support.paths import StrPath

MAX_VALUE_BYTES = 1 << 20


class Prediction(NamedTuple):
    event: str
    """Unique, and ordered by time. It is not a hash."""
    model: str
    inputs: dict[str, str]
    value: Any
    file: str | None
    """The id of the stored file of results, if there is one."""
    message: str | None
    user: str
    host: str
    time: str
    build: str | None = None
    """If the model is a step, the build that made the prediction."""


def record(
    store: Store,
    model: str,
    inputs: Mapping[str, str],
    value: Any,
    file: StrPath | None,
    message: str | None,
    salt: str | None,
) -> Prediction:
    if not inputs or (value is None and file is None):
        raise UsageError("a prediction needs an input, and a value or a file", "--in data=NAME --value 0.93")
    for role in inputs:
        check_role(role)
    value = config_json(value)
    if len(canonical_json(value)) > MAX_VALUE_BYTES:
        raise UsageError(f"a value must be at most {MAX_VALUE_BYTES >> 20} MiB", "store it as a file, with --file")
    targets = {role: resolve(store, name, salt, locks=True) for role, name in inputs.items()}
    maker, key = resolve(store, model, salt, locks=True), event_key()
    with Lease(store, [id for target in (maker, *targets.values()) for id in target.needs]) as lease:
        stored = None if file is None else add_held(store, lease, Input(file), {}, os.fspath(file)).id
        ids, kept = (
            {role: each.id for role, each in targets.items()},
            [keepable(store, t) for t in (maker, *targets.values())],
        )
        with store.write() as txn:
            for keep in kept:
                keep(txn)
            holder = maker.build or maker.id
            named = build.load_build(txn, holder).derivation if maker.build else holder
            prediction = Prediction(key.hex(), named, ids, value, stored, message, **stamp(), build=maker.build)
            needed = [
                *_kept_with(txn, maker),
                *(id for each in targets.values() for id in _kept_with(txn, each)),
                stored,
            ]
            links.add(txn, holder, [Link(Relation.PREDICTION, "", id) for id in needed if id and id != holder])
            txn.save(Table.PREDICTIONS, bytes.fromhex(holder) + key, prediction)
            lease.end(txn)
    return prediction


def _kept_with(txn: Transaction, target: Target) -> list[str]:
    makers = builds_of(target.taken(txn).origins) if record_type(target.kind).keeps_makers else []
    return [target.subject, *makers]


def made_by(txn: Transaction, model: Target | None) -> list[Prediction]:
    """Oldest first; of all models if none is given. A derivation's bare id stands here for all its builds."""
    if model is None:
        holders = [""]
    elif model.is_step and model.version is None and model.id != model.build:
        holders = build.newest_first(txn, model.id)
    else:
        holders = [model.build or model.id]
    found = (entry for holder in holders for entry in txn.load_all(Table.PREDICTIONS, bytes.fromhex(holder)))
    return sorted((Prediction(*fields) for _, fields in found), key=lambda prediction: prediction.event)
