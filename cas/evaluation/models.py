"""The models that went into the steps which wrote a run's rows."""

from cas.files.models import model_in
from cas.graph import names, objects
from cas.graph.forms import JsonLines
from cas.graph.kinds.build import load_build
from cas.graph.origins import Origins, Use, builds_of
from cas.store.catalogue.transaction import Transaction


def models_behind(txn: Transaction, origins: Origins) -> list[Use]:
    """The nearest: a step of that kind, weights, or what a step made that is not rows."""
    found, builds = [], list(builds_of(origins))
    for id in builds:  # it grows meanwhile
        if (build := load_build(txn, id)).step(txn).kind == "model":
            found.append(Use(id))
            continue
        for input in build.inputs.values():
            makers = builds_of(input.origins)
            is_rows = isinstance(objects.load(txn, input.id).form(input.use), JsonLines)
            if not is_rows and (makers or model_in(txn, names.stored_target(txn, input.id))):
                found.append(input.use)
            else:
                builds += [maker for maker in makers if maker not in builds]
        found += map(Use, builds_of(build.code_origins + build.read_origins))
    return found
