"""`repro`: asks again for a step and for all above it, with today's code and data."""

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

from cas.access.planning import AddOptions
from cas.access.replacing import can_give_back
from cas.access.resolving import resolve
from cas.derivations.derive import derive
from cas.derivations.request import Request
from cas.derivations.step import Derived, Shared
from cas.errors import CasError, NotFoundError, UsageError, command
from cas.formats.input import Input
from cas.graph import names, objects, ref_names, refs
from cas.graph.origins import builds_of
from cas.identity.formulas import blob_id_of
from cas.operations.plumbing import hash_object
from cas.project import chain, consent, git_files, staleness, steps, tracking, versions
from cas.project.chain import Needs
from cas.project.checkout import checkout
from cas.project.consent import Consent
from cas.project.steps import CannotRunError, Recorded
from cas.project.workspace import Project
from cas.remotes.hits import fetcher
from cas.store.store import Store


class ReproOptions(TypedDict, total=False):
    config: Mapping[str, Any]
    """New settings, for every step that has the key; or, as "STEP:KEY", for one."""
    dry_run: bool
    consent: Consent
    """For someone else's command: True, or a function that is shown it."""
    overwrite: bool
    remote: str | bool
    environment: Mapping[str, str]


class Reproduced(NamedTuple):
    """One step of the chain."""

    ref: str
    action: Literal["fresh", "reused", "built", "reuse", "build", "unknown"]
    """A dry run says what it would do: "reuse" or "build"."""
    reasons: list[str]
    build: str
    command: list[str] | None
    author: str | None
    remote: str | None = None

    @property
    def hit(self) -> bool:
        return self.action in ("fresh", "reused", "reuse")

    def as_name(self) -> str:
        return names.Pinned.to(refs.ROOTS + self.ref, self.build)


def step_named(project: Project, name: str) -> Recorded:
    """By its NAME, or that of an output, or by a tracked path. One that only the remote has is pulled."""
    store, entry = project.store, project.entries.get(project.path_in(name) or "")
    versions.fetch(project, [each for each in project.entries.items() if each[1].build], only_records=True)
    with store.read() as txn:
        is_ref = ref_names.lookup(txn, name) is not None
    if entry and entry.build and not is_ref:
        name = entry.ref
    elif not (is_ref or os.path.exists(name) or set(name) & set(":@") or names.is_full_id(name)):
        versions.fetch_step(project, name)
    if type(name) is str and (step := steps.named(project, name)):
        return step
    try:
        target = resolve(store, name)
    except NotFoundError:
        if not os.path.exists(name):
            raise
        from cas.project.locating import target_at

        target = target_at(project, name)
    with store.read() as txn:
        if not (builds := [target.build] if target.build else builds_of(target.use(txn).origins)):
            raise UsageError(f"no step made {name}", command("describe", name))
        ref = target.version.name if target.version and target.version.ref.startswith(refs.ROOTS) else None
        return steps.recorded(txn, builds[-1], ref if target.is_step else None)


def repro(project: Project, name: str, options: ReproOptions) -> list[Reproduced]:
    ordered = staleness.in_order(project, [step_named(project, name)])
    ordered = _with_settings(ordered, options.get("config", {}))
    with contextlib.closing(Shared()) as shared:
        if not options.get("dry_run"):
            run = _Run(project, shared, options)
            return [run.step(*each) for each in ordered]
        survey = staleness.Survey(project, shared, options.get("environment", os.environ))
        survey.take(ordered)
    return [_foreseen(step, survey.verdicts[step.ref]) for step, _ in ordered]


def _result(step: Recorded, action: Any, reasons: list[str], derived: Derived | None = None) -> Reproduced:
    recipe, build = step.recipe, derived.build if derived else step.build
    told = (recipe.command, recipe.author) if recipe else (None, None)
    return Reproduced(step.ref, action, reasons, build, told[0], told[1], derived.remote if derived else None)


def _foreseen(step: Recorded, verdict: staleness.Verdict) -> Reproduced:
    action = verdict.state if verdict.state != "stale" else "reuse" if verdict.reusable else "build"
    return _result(step, action, verdict.reasons)


def _with_settings(ordered: list[tuple[Recorded, Needs]], given: Mapping[str, Any]) -> list[tuple[Recorded, Needs]]:
    used, changed = set[str](), []
    for step, needs in ordered:
        own = {key: name for key in step.settings for name in (key, f"{step.ref}:{key}") if name in given}
        settings = step.settings | {key: _like(step.settings[key], given[name]) for key, name in own.items()}
        used.update(name for key in own for name in (key, f"{step.ref}:{key}"))
        changed.append((step.with_settings(settings) if own and step.recipe else step, needs))
    for name in sorted(given.keys() - used):
        known = sorted({key for step, _ in ordered for key in step.settings})
        raise UsageError(f"no step of this chain has the setting {name}", f"they have: {', '.join(known) or 'none'}")
    return changed


def _like(old: Any, new: Any) -> Any:
    """What was set to a number stays one when the command line sets it."""
    if isinstance(new, str) and not isinstance(old, str):
        with contextlib.suppress(ValueError):
            return json.loads(new)
    return new


class _Run:
    def __init__(self, project: Project, shared: Shared, options: ReproOptions) -> None:
        self._project, self._store, self._shared, self._options = project, project.store, shared, options
        self._environment = options.get("environment", os.environ)

    def step(self, step: Recorded, needs: Needs) -> Reproduced:
        self._bring_up_to_date(needs)
        verdict = staleness.own_state(self._project, step, self._shared, self._environment)
        if step.is_function or step.recipe is None:
            return self._left_alone(step, verdict)
        if verdict.state == "fresh" and verdict.reusable and self._is_in_place(step):
            return _result(step, "fresh", [])
        derived = self._derive(step)
        self._project.forget_files()
        return _result(step, "reused" if derived.hit else "built", derived.reasons or verdict.reasons, derived)

    def _bring_up_to_date(self, needs: Needs) -> None:
        project, edited, behind = self._project, [], []
        for path in needs.paths:
            with self._store.read() as txn:
                is_here = versions.version_of(txn, (entry := project.entries[path]).full_ref, entry.id)
            if project.look(path) is None or project.is_left_over(path) or (project.is_clean(path) and not is_here):
                behind.append(project.top / path)
            elif not project.is_clean(path):
                edited.append(path)
        if behind:
            checkout(project, behind, overwrite=False, purpose=None)
        added = tracking.add_again(project, edited) if edited else []
        for ref, source in needs.added.items():
            added += tracking.add(project, [[Input(source)]], AddOptions(name=ref))
        for each in (each for each in added if each.changed):
            self._store.reporter.notice(f"added a new version of {each.ref}")

    def _left_alone(self, step: Recorded, verdict: staleness.Verdict) -> Reproduced:
        if verdict.state == "stale":
            raise CannotRunError(
                f"{step.ref} is stale ({'; '.join(verdict.reasons)}), and cas cannot call its function",
                "run the program that derives it, and then this again",
            )
        if verdict.state == "unknown":
            raise CannotRunError(
                f"cas cannot tell whether {step.ref} is stale: {'; '.join(verdict.reasons)}",
                "derive it again yourself" + (", from a file" if step.is_function else ", which records how"),
            )
        return _result(step, "fresh", [])

    def _is_in_place(self, step: Recorded) -> bool:
        """Its ref, its outputs and their entries. Only the Hub can tell where an address leads."""
        assert step.recipe
        with self._store.read() as txn:
            version = refs.current(txn, refs.ROOTS + step.ref)
            digests = [objects.load(txn, id).bytes_digest() for id in step.record.outputs.values()]
        if (
            not version
            or version.build != step.build
            or any(how == "address" for how, _ in step.recipe.inputs.values())
        ):
            return False
        outputs = zip(steps.places_of(self._project, step), step.record.outputs.values(), digests, strict=False)
        for place, id, digest in outputs:
            index = self._project.look_at(place, None)
            if not index or index.id != (blob_id_of(digest) if digest else id):
                return False
            if not all(map(self._project.is_clean, self._project.tracked_at(place))):
                return False
        return True

    def _derive(self, step: Recorded) -> Derived:
        project, store, agreed = self._project, self._store, list[bool]()

        def ask() -> None:
            if not agreed:
                consent.require(store, step, self._options.get("consent", False))
                agreed.append(True)

        def before_build(request: Request) -> None:
            ask()
            require_secrets(step, self._environment)
            bring(project, request, [input.target.id for input in request.inputs.values()])

        try:
            inputs = chain.inputs_now(project, step, only_looks=False)
        except chain.ChangedError as change:
            raise CasError(str(change), "cas checkout") from None
        if self._options.get("remote", True) is True and project.lock.remote:
            with contextlib.suppress(CasError):  # it then costs a rebuild, as in `derive`
                versions.remote_of(project)
        _store_committed(project, steps.places_of(project, step))
        with steps.asking(project, step, self._environment) as (work, options):
            if steps.brings_its_python(project, step, work, options):
                ask()
            options = staleness.with_inputs(project, step, options, inputs)
            options |= {"before_build": before_build, "overwrite": self._options.get("overwrite", False)}
            fetch = fetcher(store, self._options.get("remote", True))
            derived = derive(store, work, step.derivation.kind, list(step.record.outputs), options, fetch)
            self._shared.close()
            if step.derivation.built_in == "query":
                from cas.curation.query import lock_if_tested

                lock_if_tested(store, derived)
            tracking.after_derive(project, derived)
        return derived


def _store_committed(project: Project, outputs: list[Path]) -> None:
    """An output that git has, such as a file of metrics, may be replaced, though it was built elsewhere."""
    paths = [path for place in outputs if place.is_file() and (path := project.path_in(place))]
    for path in git_files.committed(project.top, paths):
        if not _is_stored(project.store, file := Input(project.top / path)):
            hash_object(project.store, file, "blob", project.store.reporter.notice)


def _is_stored(store: Store, file: Input) -> bool:
    digest = file.digest()
    with store.read() as txn:
        return can_give_back(txn, digest)


def require_secrets(step: Recorded, environment: Mapping[str, str]) -> None:
    for name in step.recipe.options.get("secrets", ()) if step.recipe else ():
        if name not in environment:
            raise UsageError(f"{step.ref} needs the secret {name}", f"export {name}=...")


def bring(project: Project, request: Request, ids: list[str]) -> None:
    """A clone has only the records of most of what lies upstream."""
    with project.store.read() as txn:
        lacking = [id for id in ids if not objects.is_whole(txn, id)]
    if lacking and (remote := versions.remote_of(project)):
        from cas.remotes.commands import pull
        from cas.remotes.exchange import Request as Pull
        from cas.remotes.picking import Pick

        with project.store.write() as txn:
            request.lease.hold(txn, lacking)

        def choose(mirror: Any) -> list[Pick]:
            with mirror.read() as txn:
                return [Pick([id for id in lacking if objects.is_whole(txn, id)])]

        pull(project.store, remote, Pull(shallow=True, choose=choose))
