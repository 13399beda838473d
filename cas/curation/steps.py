"""What `filter` and `query` share: each is a derivation with one output."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict, cast

from cas.access.step_tables import as_table
from cas.derivations.built_in import BuiltIn
from cas.derivations.derive import derive
from cas.derivations.inputs import InStore, StepInput
from cas.derivations.reuse import Fetch
from cas.derivations.step import Asking, Derived
from cas.graph import events, objects
from cas.graph.events import WasBuilt
from cas.graph.target import Target
from cas.store.contents import RowList
from cas.store.store import Store

OUTPUT = "rows.jsonl"


class StepOptions(TypedDict, total=False):
    message: str | None
    force: bool
    salt: str | None
    purpose: str | None
    remote: str | bool


@dataclass
class Curated(Derived):
    """What `filter` or a stored `query` did."""

    rows: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    """For a filter: how many rows each rule took, in their order."""


def roles_for(names: Sequence[str], prefix: str = "") -> dict[str, str]:
    """Each name, by a role that reads like it."""
    roles: dict[str, str] = {}
    for name in names:
        role = re.sub(r"^(?![A-Za-z])", "_", prefix + re.sub(r"\W+", "_", name, flags=re.ASCII))
        while role in roles:
            role += "_"
        roles[role] = name
    return roles


def rows_of(store: Store, input: StepInput) -> Target:
    return as_table(store, input.name, input.target, reads=True)


def carry_out(
    store: Store,
    work: BuiltIn,
    name: str,
    inputs: Mapping[str, str],
    options: StepOptions,
    fetch: Fetch | None,
    **more: Any,
) -> Curated:
    """`more` are options of `derive`. Its `filter_by` has NAMEs, as `inputs` does."""
    common = {key: value for key, value in options.items() if key in StepOptions.__annotations__}
    named = {"inputs": inputs, "filter_by": more.get("filter_by", {})}
    more |= {key: {role: InStore(name) for role, name in each.items()} for key, each in named.items()}
    more |= {"name": name, "copy_to": None, "force": bool(options.get("force") or work.lacks)}
    derived = derive(store, work, work.method.partition("-")[0], [OUTPUT], cast(Asking, common | more), fetch)
    with store.read() as txn:
        rows = objects.contents_as(txn, derived.outputs[OUTPUT], RowList).rows
        dropped = events.of(txn, derived.build, WasBuilt)[-1].runtime.get("dropped", {})
    return Curated(**vars(derived), rows=rows, dropped=dict(dropped))
