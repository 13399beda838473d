"""`repro --exact`: runs a step's stored code on its stored inputs, and compares the bytes. No ref or file changes."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from cas.derivations import building, environment
from cas.derivations.built_in import BuiltIn
from cas.derivations.command import Command
from cas.derivations.inputs import as_consumed
from cas.derivations.request import Request, Work
from cas.derivations.step import Asking
from cas.derivations.watching.notes import load_notes
from cas.derivations.watching.present import in_words
from cas.errors import CasError
from cas.graph import events, refs
from cas.graph.events import Stamp, WasUnsteady, WasWritten
from cas.project import consent, steps
from cas.project.consent import Consent
from cas.project.repro import bring, require_secrets, step_named
from cas.project.steps import CannotRunError, Recorded
from cas.project.workspace import Project
from cas.store.locks.leases import Lease

_MOST_CHANGES = 5


@dataclass
class Replayed:
    ref: str
    build: str
    same: bool
    outputs: dict[str, dict[str, str]]
    """For each, the id that it had "then", and the one that it has "now"."""
    changes: list[str]
    """What the store does not hold, and is not as it was."""


def replay(project: Project, name: str, agreed: Consent, variables: Mapping[str, str] | None) -> Replayed:
    store, step, variables = project.store, step_named(project, name), variables or os.environ
    if step.is_function:
        raise CannotRunError(f"{step.ref} is a function, which cas cannot call", "derive it with force=True")
    consent.require(store, step, agreed)
    require_secrets(step, variables)
    with store.read() as txn:
        inputs = {role: as_consumed(txn, step.record, role) for role in step.record.inputs}
    with _asking(project, step, variables) as (work, options), Lease(store, [step.build]) as lease:
        filters = {role: inputs.pop(role) for role in step.derivation.filter_roles}
        options |= {"inputs": inputs, "filter_by": filters, "sources": (), "copy_to": None}
        request = Request(
            store, lease, work, step.derivation.kind, refs.ROOTS + step.ref, list(step.record.outputs), options
        )
        needed = [step.derivation.code, step.record.notes, *(input.id for input in step.record.inputs.values())]
        bring(project, request, list(filter(None, needed)))
        changes = _changes(step, request, variables)
        made = (
            dict.fromkeys(step.record.outputs, work.make(request)[0])
            if isinstance(work, BuiltIn)
            else building.replay(request)
        )
        with store.write() as txn:
            for id in set(made.values()).difference(step.record.outputs.values()):
                events.add(txn, id, WasWritten(Stamp.now()))  # so that it can be looked at, for the grace period
            if made != step.record.outputs:  # and gc no longer counts on building it again
                events.add_once(txn, step.record.derivation, WasUnsteady(Stamp.now()))
    outputs = {name: {"then": id, "now": made[name]} for name, id in step.record.outputs.items()}
    return Replayed(step.ref, step.build, made == step.record.outputs, outputs, changes)


@contextlib.contextmanager
def _asking(project: Project, step: Recorded, variables: Mapping[str, str]) -> Iterator[tuple[Work, Asking]]:
    config = step.derivation.config
    if step.recipe is None:
        own = Asking(environment=variables, env=list(config.get("env", ())), untracked=step.derivation.untracked)
        asked = contextlib.nullcontext((config["command"], own | {"fields": config.get("fields", {})}))
    else:
        asked = steps.asking(project, step._replace(recipe=step.recipe._replace(without=None)), variables)  # type: ignore[assignment]
    with asked as (work, options):
        if isinstance(work, BuiltIn):
            yield work, options
            return
        command = Command(work, list(step.record.outputs), {}, options)
        command.take_as_stored(config["command"])
        stored = steps.stored_step(step, step.derivation.engine_versions)
        run = partial(command.run, project.store.reporter.notice, alone=True)
        with contextlib.closing(command.interpreter):
            yield replace(stored, interpreter=command.interpreter, variables=command.variables, run=run), options


def _changes(step: Recorded, request: Request, variables: Mapping[str, str]) -> list[str]:
    present, found = request.present(), []
    for name, then in step.derivation.engine_versions.items():
        now = engine.version if (engine := present.installation.named(name)) else "absent"
        found += [f"engine {name} changed from {then} to {now}"] * (now != then)
    hashed = step.derivation.config.get("env", {})
    digests = environment.value_digests({name: variables.get(name, "") for name in hashed})
    found += [f"variable {name} changed" for name in hashed if digests[name] != hashed[name]]
    with contextlib.suppress(CasError):
        notes = present.changes(load_notes(request.store, step.record.notes))
        found += [in_words(*each) for each in islice(notes, _MOST_CHANGES)]
    return found
