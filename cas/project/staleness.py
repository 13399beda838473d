"""Whether a recorded step would be built again today. It stores nothing, and runs no command."""

import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cas.derivations import cache, metrics
from cas.derivations.request import Request
from cas.derivations.reuse import Reuse
from cas.derivations.step import Asking, Shared
from cas.errors import CasError
from cas.graph import objects, refs
from cas.graph.kinds.build import load_build
from cas.project import chain, steps
from cas.project.steps import Recorded
from cas.project.workspace import Project


class Verdict(NamedTuple):
    state: Literal["fresh", "stale", "unknown"]
    reasons: list[str]
    reusable: bool = False
    """Whether the store has a build that fits."""


def with_inputs(project: Project, step: Recorded, options: Asking, inputs: Mapping[str, Any]) -> Asking:
    filters = steps.filters_of(project, step)
    own = {role: input for role, input in inputs.items() if role not in filters}
    return {**options, "inputs": own, "filter_by": {role: inputs[role] for role in filters if role in inputs}}


def own_state(project: Project, step: Recorded, shared: Shared, environment: Mapping[str, str]) -> Verdict:
    """With its inputs as they are now, whatever becomes of the steps above it."""
    try:
        if reasons := _changed_definitions(project, step):
            return Verdict("stale", reasons)
        inputs = chain.inputs_now(project, step, only_looks=True)
        with steps.asking(project, step, environment) as (work, options):
            if steps.brings_its_python(project, step, work, options):
                return Verdict("unknown", ["it is someone else's, and so is its Python"])
            options = with_inputs(project, step, {**options, "shared": shared}, inputs)
            outputs = metrics.with_metrics(list(step.record.outputs), options.get("metrics", ()))[0]
            request = Request(project.store, None, work, step.derivation.kind, refs.ROOTS + step.ref, outputs, options)
            return _verdict(project, step, request)
    except chain.ChangedError as change:
        return Verdict("stale", [str(change)])
    except CasError as error:
        return Verdict("unknown", [error.message])


def _verdict(project: Project, step: Recorded, request: Request) -> Verdict:
    reuse = Reuse(request)
    if (hit := reuse.peek(step.build)) == step.build:
        is_blind = step.is_function and not (step.recipe and step.recipe.files)
        return Verdict("unknown" if is_blind else "fresh", ["its function lay in no file"] * is_blind, True)
    with project.store.read() as txn:
        is_same = hit and load_build(txn, hit).derivation == step.record.derivation
    reasons = ["another of its builds fits"] if is_same else list(reuse.reasons(step.record.derivation))
    if request.options.get("force"):
        reasons = ["it is not deterministic"]
    with project.store.read() as txn:
        is_absent = not objects.is_whole(txn, step.build)
        is_unread = step.record.notes and not objects.has_contents(txn, step.record.notes)
    if is_unread and request.id == step.record.derivation and reasons[0].startswith("the list of what it read"):
        return Verdict("unknown", ["the store lacks the list of what it read"])
    return Verdict("fresh", []) if is_absent and reasons == [cache.COLLECTED] else Verdict("stale", reasons, bool(hit))


def _changed_definitions(project: Project, step: Recorded) -> list[str]:
    def id_of(path: str) -> str | None:
        index = project.look_at(Path(os.path.normpath(steps.folder_of(project, step) / path)))
        return index.id if index else None

    files = step.recipe.files if step.recipe and step.recipe.files else {}
    return [f"code {path} changed" for path, blob in files.items() if id_of(path) != blob]


class Survey:
    """A step is stale, too, if a step or a tracked file above it is."""

    def __init__(self, project: Project, shared: Shared, environment: Mapping[str, str]) -> None:
        self._project, self._shared, self._environment = project, shared, environment
        self.verdicts: dict[str, Verdict] = {}

    def take(self, ordered: list[tuple[Recorded, chain.Needs]]) -> None:
        for step, needs in (each for each in ordered if each[0].ref not in self.verdicts):
            project, own = self._project, own_state(self._project, step, self._shared, self._environment)
            edited = [
                f"{p} has changed"
                for p in needs.paths
                if project.look(p) and not (project.is_clean(p) or project.is_left_over(p))
            ]
            above = [
                f"{each.ref} is stale"
                for each in needs.steps
                if self.verdicts.get(each.ref, own).state == "stale" and each.ref in self.verdicts
            ]
            if edited or above:
                known = own.reasons if own.state == "stale" else []
                own = Verdict(
                    "stale", [*(x for x in edited if not any(x.split()[0] in r for r in known)), *known, *above]
                )
            self.verdicts[step.ref] = own


def in_order(
    project: Project, starts: list[Recorded], but_for: Container[str] = ()
) -> list[tuple[Recorded, chain.Needs]]:
    """These and all steps above them, each after those that it needs."""
    done: dict[str, tuple[Recorded, chain.Needs]] = {}
    entered: dict[str, chain.Needs] = {}
    waiting = [(step, False) for step in reversed(starts)]
    while waiting:
        step, is_ready = waiting.pop()
        if is_ready:
            done[step.ref] = step, entered[step.ref]
        elif step.ref not in entered and step.ref not in but_for:
            entered[step.ref] = chain.needs_of(project, step)
            waiting += [(step, True), *((above, False) for above in reversed(entered[step.ref].steps))]
    return list(done.values())
