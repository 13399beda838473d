"""A step's inputs: what each role stands for, and how it enters the id."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from cas.access.names import resolve_data
from cas.access.staging import add_held
from cas.derivations.environment import refuse_secrets_in
from cas.derivations.step import INPUTS_FOLDER, Derived, StrPath, check_role
from cas.errors import NotFoundError, UsageError
from cas.graph import objects
from cas.graph.objects import Tie
from cas.graph.target import Target
from cas.store.locks.leases import Lease
from cas.store.store import Store

_FILELESS = ("split-set", "example", "tensor")


class StepInput(NamedTuple):
    name: str
    """As the user gave it."""
    target: Target
    logical_id: str
    volatile: bool
    suffix: str
    path: Path | None
    """The user's file, if that is how it was given."""

    @property
    def parent(self) -> str:
        return self.target.derivation or self.target.id

    def config(self) -> dict[str, Any]:
        """The suffix counts because programs choose a parser by it."""
        return {"id": self.logical_id, "output": self.target.output, "suffix": self.suffix}

    def place(self, role: str) -> str:
        return f"{INPUTS_FOLDER}/{role}{self.suffix}"


def resolve_inputs(
    store: Store, lease: Lease, given: Mapping[str, StrPath | Derived], salt: str | None, secrets: Mapping[str, str]
) -> dict[str, StepInput]:
    """A string is a NAME, or failing that a path. The lease then holds them all."""
    inputs = {}
    for role, value in given.items():
        check_role(role)
        name, path = value.id if isinstance(value, Derived) else os.fspath(value), None
        try:
            if isinstance(value, os.PathLike):
                raise NotFoundError(f"there is no file {name}")
            target = resolve_data(store, name, salt)
        except NotFoundError:
            if not os.path.exists(name):
                raise
            path = Path(name)
            refuse_secrets_in(secrets, path, name, "the input")
            target = add_held(store, lease, path, {})
        if target.kind in _FILELESS:
            raise UsageError(f"the input {role} is a {target.kind}, which is no file")
        with store.write() as txn:
            lease.hold(txn, [target.derivation or target.id, target.id])
            built = objects.contents(txn, target.derivation) if target.derivation else {}
            if target.kind == "pile":  # volatility passes through a split
                wholes = [link.id for link in objects.backlinks(txn, target.id, Tie.HOLDS)]
                makers = [link.id for whole in wholes for link in objects.links(txn, whole, Tie.BUILT_BY)]
                built = {"volatile": makers and all(objects.contents(txn, id)["volatile"] for id in makers)}
            added = [file["path"] for event in objects.events(txn, target.id, "add") for file in event["files"]]
        file_name = target.output or path or (target.version and target.version.source) or next(iter(added), None)
        logical_id = built.get("logical_id", target.id)
        inputs[role] = StepInput(
            name, target, logical_id, bool(built.get("volatile")), _suffix(target.kind, file_name), path
        )
    if len({input.place(role) for role, input in inputs.items()}) < len(inputs):
        raise UsageError("two inputs would get the same file name", "rename one of the roles")
    return inputs


def _suffix(kind: str, file_name: StrPath | None) -> str:
    if kind == "blob":
        suffixes = PurePath(file_name or "").suffixes
        return "".join(suffixes[-2:] if suffixes[-1:] in ([".gz"], [".zst"]) else suffixes[-1:])
    return {"dataset": ".jsonl", "pile": ".jsonl", "tree": "", "model": ".safetensors"}.get(kind, ".json")
