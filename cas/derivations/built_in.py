"""A step that cas itself carries out. It needs no folder, and reads nothing but its inputs."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cas.derivations import cache
from cas.derivations.code import Code
from cas.derivations.interpreter import Interpreter
from cas.derivations.step import Derived, Step
from cas.graph.kinds.build import BuildRecord, Watched
from cas.version import __version__

if TYPE_CHECKING:
    from cas.derivations.request import Request


class BuiltIn(NamedTuple):
    method: str
    """With a version, which rises whenever it would give other rows."""
    engines: dict[str, str]
    make: Callable[["Request"], tuple[str, dict[str, Any]]]
    """Stores the output, and has the request's lease hold it. Gives its id, and what to note of the build."""
    lacks: str | None = None
    """What would differ if it ran again."""

    def as_step(self) -> Step:
        code = Code(Path.cwd(), interpreter := Interpreter())
        code.engines = self.engines
        return Step({"built_in": self.method}, code, interpreter, {}, None, {})


def build(request: "Request", work: BuiltIn, why: Callable[[], Sequence[str]]) -> Derived:
    reasons = [f"it depends on {work.lacks}"] if work.lacks else why()
    request.store.reporter.notice(f"building {request.name}: {'; '.join(reasons)}")
    started, (output, noted) = time.monotonic(), work.make(request)
    watched = Watched("built-in", None, (), work.lacks)
    record = BuildRecord(request.id, request.consumed, dict.fromkeys(request.outputs, output), (), watched)
    facts = {
        "seconds": round(time.monotonic() - started, 3),
        "ref": request.name,
        "runtime": {"cas": __version__, **noted},
    }
    with request.store.write() as txn:
        id = cache.record_build(txn, request.record, record, request.logical_id, request.volatile, folder="", **facts)
        request.name_build(txn, id)
    return request.result(record, reasons)
