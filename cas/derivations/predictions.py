"""Predictions: events that name their model and inputs. They are appended, and never merged or removed."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cas.access.names import keepable, resolve
from cas.access.staging import add_held
from cas.derivations.step import StrPath, check_role
from cas.errors import UsageError
from cas.graph import objects
from cas.graph.objects import Link, Tie
from cas.identity.canonical import canonical_json
from cas.identity.config import config_json
from cas.store.catalogue.tables import Table, event_key
from cas.store.catalogue.transaction import Transaction
from cas.store.locks.leases import Lease
from cas.store.stamp import stamp
from cas.store.store import Store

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
    targets = {role: resolve(store, name, salt) for role, name in inputs.items()}
    maker = resolve(store, model)
    model_id, key = maker.derivation or maker.id, event_key()
    with Lease(store, [model_id, *(target.id for target in targets.values())]) as lease:
        stored = None if file is None else add_held(store, lease, Path(file), {}, os.fspath(file)).id
        ids = {role: target.id for role, target in targets.items()}
        prediction = Prediction(key.hex(), model_id, ids, value, stored, message, **stamp())
        kept = [keepable(store, target) for target in (maker, *targets.values())]
        with store.write() as txn:
            for keep in kept:
                keep(txn)
            for role, target in targets.items():
                objects.link(txn, model_id, Link(target.derivation or target.id, f"prediction input {role}", Tie.HOLDS))
            if stored is not None:
                objects.link(txn, model_id, Link(stored, "prediction", Tie.HOLDS))
            txn.save(Table.PREDICTIONS, bytes.fromhex(model_id) + key, prediction)
            lease.end(txn)
    return prediction


def made_by(txn: Transaction, model: str | None) -> list[Prediction]:
    """Oldest first; of all models if none is given."""
    found = txn.load_all(Table.PREDICTIONS, bytes.fromhex(model or ""))
    return sorted((Prediction(*fields) for _, fields in found), key=lambda prediction: prediction.event)
