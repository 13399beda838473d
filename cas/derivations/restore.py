"""Copying a step's outputs to the user's folder."""

from cas.access.placing import Placing
from cas.access.replacing import is_known, refusal
from cas.derivations.request import Request
from cas.formats.input import Input
from cas.graph.kinds.build import BuildRecord
from cas.graph.names import stored_target


def check_clear(request: Request) -> None:
    """A quick refusal, ahead of a long build. A collected output passes, since the build may give it again."""
    if request.copy_to is not None and not request.options.get("overwrite"):
        for path in (request.copy_to / name for name in request.outputs):
            if path.is_file() and not is_known(request.store, Input(path).digest()):
                raise refusal(request.store, path)


def restore(request: Request, record: BuildRecord) -> None:
    if request.copy_to is None:
        return
    placing = Placing(request.store, request.gate, request.options.get("overwrite", False), request.ref)
    for name, id in record.outputs.items():
        with request.store.read() as txn:
            target = stored_target(txn, id)._replace(output=name)
        placing.plan(name, target, request.copy_to / name, name in record.executables)
    placing.carry_out()
