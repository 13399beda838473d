"""A step's inputs: what each role stands for, and how it enters the id."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from cas.access.intake import add_held
from cas.access.resolving import keepable, resolve_data
from cas.derivations.environment import refuse_secrets_in
from cas.derivations.step import INPUTS_FOLDER, StrPath, check_role
from cas.errors import NotFoundError, UsageError
from cas.graph import events, links, objects
from cas.graph.events import WasAdded
from cas.graph.forms import SUFFIXES, Bytes
from cas.graph.kinds import build, record_type
from cas.graph.kinds.build import Consumed, How
from cas.graph.links import Relation
from cas.graph.names import Result, as_name
from cas.graph.origins import builds_of, wholes_of
from cas.graph.target import Target
from cas.splits.gate import Gate
from cas.store.catalogue.transaction import Transaction
from cas.store.locks.leases import Lease
from cas.store.store import Store


class StepInput(NamedTuple):
    name: str
    """As the user gave it."""
    target: Target
    consumed: Consumed
    parent: str
    logical_id: str
    volatile: bool
    suffix: str
    path: Path | None
    """The user's file, if that is how it was given."""

    def config(self) -> dict[str, Any]:
        """The suffix counts because programs choose a parser by it."""
        return {"id": self.logical_id, "output": self.target.output, "suffix": self.suffix}

    def place(self, role: str) -> str:
        return f"{INPUTS_FOLDER}/{role}{self.suffix}"


def resolve_inputs(
    store: Store,
    lease: Lease,
    gate: Gate,
    given: Mapping[str, StrPath | Result],
    salt: str | None,
    secrets: Mapping[str, str],
) -> dict[str, StepInput]:
    """A string is a NAME, or failing that a path. The lease then holds them all."""
    inputs = {}
    for role, value in given.items():
        check_role(role)
        name, path = os.fspath(value) if isinstance(value, os.PathLike) else as_name(value), None
        try:
            if isinstance(value, os.PathLike):
                raise NotFoundError(f"there is no file {name}")
            target = resolve_data(store, name, salt, locks=gate)
        except NotFoundError:
            if not os.path.exists(name) or not isinstance(value, (str, os.PathLike)):
                raise
            path = Path(name)
            refuse_secrets_in(secrets, path, name, "the input")
            target = add_held(store, lease, path, {})
        if not record_type(target.kind).is_step_input:
            raise UsageError(f"the input {role} is a {target.kind}, which is no file")
        with store.write() as txn:
            if target.unstored:
                keepable(store, target)(txn)
            target = target._replace(origins=target.taken(txn).origins)
            for id in target.needs:
                objects.get_kind(txn, id)  # a gc may have purged it since it was found
            lease.hold(txn, target.needs)
            inputs[role] = _step_input(txn, name, target, path)
    if len({input.place(role) for role, input in inputs.items()}) < len(inputs):
        raise UsageError("two inputs would get the same file name", "rename one of the roles")
    return inputs


def _step_input(txn: Transaction, name: str, target: Target, path: Path | None) -> StepInput:
    origins, suffix = target.origins or (), _suffix(txn, target, path)
    if target.build:
        made, parent = build.state(txn, target.build), build.load_build(txn, target.build).derivation
        consumed = Consumed(target.id, "output", origins)
        return StepInput(name, target, consumed, parent, made.logical_id, made.volatile, suffix, path)
    is_pile = not record_type(target.kind).keeps_makers
    is_cut = is_pile or any(links.of(txn, whole, Relation.PILE) for whole in wholes_of(origins))
    how: How = "part" if is_cut else "object"
    # Volatility passes through a split.
    makers = builds_of(origins) if is_pile and all(origin.build for origin in origins) else []
    volatile = bool(makers) and all(build.state(txn, id).volatile for id in makers)
    return StepInput(name, target, Consumed(target.id, how, origins), target.id, target.id, volatile, suffix, path)


def _suffix(txn: Transaction, target: Target, path: Path | None) -> str:
    if not isinstance(form := target.form(txn), Bytes):
        return SUFFIXES[type(form)]
    added = (file.path for event in events.of(txn, target.id, WasAdded) for file in event.files)
    given = target.output or path or target.inner_path or (target.version and target.version.source)
    suffixes = PurePath(given or next(added, None) or "").suffixes
    return "".join(suffixes[-2:] if suffixes[-1:] in ([".gz"], [".zst"]) else suffixes[-1:])
