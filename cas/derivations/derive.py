"""`derive`: names a step by all that goes into it, then reuses its outputs or builds them."""

from collections.abc import Sequence

from cas.derivations import built_in, metrics, recipes
from cas.derivations.request import Request, Work
from cas.derivations.reuse import Fetch, Reuse
from cas.derivations.step import Asking, Derived
from cas.derivations.watching.agent.python import hooks
from cas.errors import ConflictError, UsageError
from cas.graph import ref_names, refs
from cas.store.locks.claims import claim
from cas.store.locks.leases import Lease
from cas.store.stamp import current_user
from cas.store.store import Store
from cas.support.paths import StrPath


def derive(
    store: Store, work: Work, kind: str, outputs: Sequence[StrPath], options: Asking, fetch: Fetch | None
) -> Derived:
    if options.get("policy", "exact") not in ("exact", "logical"):
        raise UsageError(f"there is no policy {options['policy']!r}", "use exact or logical")
    names, measured = metrics.with_metrics(outputs, options.get("metrics", ()))
    options = {**options, "metrics": measured}
    with store.read() as txn:
        old = refs.current(txn, ref := ref_names.ref_to_move(txn, options.get("name") or kind, not options.get("name")))
        refs.refuse_move(txn, ref)
    if old is not None and old.build is None and not options.get("name"):
        raise ConflictError(f"the ref {old.name} names a {old.kind}", "give the step another --name")
    with hooks.aside(), Lease(store) as lease:
        request = Request(store, lease, work, kind, ref, names, options)
        with claim(store, request.id, "waiting for another process that is building the same derivation"):
            reuse = Reuse(request)
            if not (derived := reuse.local() or (fetch and reuse.remote(fetch))):
                derived = _build(request, work, reuse)
        metrics.record(store, derived.build, measured)
        words = work if isinstance(work, Sequence) and not isinstance(work, built_in.BuiltIn) else None
        recipe = options.get("recipe") or recipes.recipe_of(request, words)
        recipes.remember(store, derived.build, recipe if derived.hit else recipe._replace(author=current_user()))
    return derived


def _build(request: Request, work: Work, reuse: Reuse) -> Derived:
    if prepare := request.options.get("before_build"):
        prepare(request)
    if isinstance(work, built_in.BuiltIn):
        return built_in.build(request, work, reuse.reasons)
    from cas.derivations.building import build

    return build(request, reuse.reasons)
