"""Where to look first for the base of some weights, or where alone."""

from collections.abc import Iterable

from cas.errors import UsageError
from cas.files.bases import Likely, holders_in
from cas.files.models import model_in
from cas.graph import objects, refs
from cas.graph.names import Result, as_name
from cas.store.store import Store


def likely_bases(store: Store, base: "str | Result | None", ref: str, inputs: Iterable[str] = ()) -> Likely:
    """An empty `base` allows none."""
    if base is None:
        with store.read() as txn:
            earlier = refs.current(txn, ref) if ref else None
        return Likely([*inputs, *([earlier.subject] if earlier else ())])
    if not (name := as_name(base)):
        return Likely((), True)
    from cas.access.resolving import resolve

    target = resolve(store, name)
    with store.read() as txn:
        inner = target.subfolder_of and model_in(txn, target)
    holders = holders_in(store, ids := [inner or target.subject])
    if not any(
        store.read_each(lambda txn, id: objects.kind_of(txn, id) == "tensor" and objects.has_contents(txn, id), holders)
    ):
        raise UsageError(f"the store has no weights of {name}", "give --base a model, or a step that made one")
    return Likely(ids, True)
