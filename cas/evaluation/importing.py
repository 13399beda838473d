"""`add --run`: a file of model outputs, or an evaluator's log, becomes traces of a run."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypedDict

import numpy as np

from cas.access.intake import Added, Staged, staging
from cas.access.planning import AddOptions, Item, Source, asked_fields, plan, read_options
from cas.access.resolving import resolve_rows
from cas.datasets.erased import blanker
from cas.datasets.mapping import logged
from cas.datasets.mapping.fields import Mapping as DatasetMapping
from cas.datasets.mapping.recognise import is_whole_row
from cas.datasets.read.dataset import Dataset, load_dataset, mapping_of
from cas.errors import ConflictError, UsageError
from cas.evaluation import sources
from cas.evaluation.conflicts import refuse_corrections, refuse_second_outputs, stored_fillings
from cas.evaluation.logs.examples import Shape
from cas.evaluation.logs.finding import Logs, Wanted, find_logs
from cas.evaluation.models import models_behind
from cas.evaluation.numbering import numbered
from cas.evaluation.row_facts import paths_for
from cas.formats.blocks import RowSource
from cas.formats.detect import spooled
from cas.formats.input import Input
from cas.formats.options import ReadOptions
from cas.formats.rows import peek
from cas.graph import events, links, objects, refs
from cas.graph.events import Stamp, WasImported, WasRunOn, WasScored
from cas.graph.kinds.run import RunRecord, imported_files, model_of, origins_of_files
from cas.graph.links import Link, Relation
from cas.graph.names import Result, as_name
from cas.graph.origins import Origins, Use, builds_of, wholes_of
from cas.identity.config import config_json
from cas.store.catalogue.transaction import Transaction
from cas.store.locks.leases import holding
from cas.store.stamp import now
from cas.store.store import Store


class RunOptions(TypedDict, total=False):
    output: str | None
    contexts: str | None
    repeat: str | None
    number_repeats: bool
    model: str | Result | None
    time: datetime | str | None
    config: Mapping[str, Any] | None
    against: str | Result | None
    salt: str | None


class AddRunOptions(AddOptions, RunOptions, total=False):
    """The flags of `cas add --run`."""


class _OvertakenError(ConflictError):
    """Another process has added to the run meanwhile."""


def import_run(store: Store, given: Sequence[Source | Result], name: str, options: AddRunOptions) -> Added:
    with sources.opened(store, given) as opened:
        importing = _Import(store, opened, refs.root_ref(name), options)
        while True:
            try:
                return importing.attempt()
            except _OvertakenError:
                if not importing.item.repeatable:
                    raise


class _Import:
    def __init__(self, store: Store, opened: sources.Opened, ref: str, options: AddRunOptions) -> None:
        self._store, self._stored, self._ref, self._options = store, opened.stored, ref, options
        self._message = blanker(store)(options.get("message"))
        self._name, options["name"] = refs.short_name(ref), ref
        joined, model = options.get("against"), options.get("model")
        self._against: Dataset | None = None
        if joined:
            self._against = load_dataset(
                store, resolve_rows(store, as_name(joined), options.get("salt"), locks=True).id
            )
        self._label = None if model is None else str(as_name(model))
        self._model = None if model is None else sources.stored_model(store, as_name(model))
        given = opened.given
        if options.get("output") is None:  # a log is known by its first rows
            given = [spooled(x) if isinstance(x, Input) and not (x.path or x.folder) else x for x in given]
        self._logs = self._find_logs(given)
        self.item = self._plan(given)
        self._rows = self.item.rows
        self._digests = sources.digests_to_trace(store, [rows.file for rows in self._rows])

    def _find_logs(self, given: list[Input | RowSource]) -> Logs | None:
        shape, rows = None, None
        if self._against:
            rows, mapping = sources.stored_rows(self._store, "--against", self._against), self._against.mapping
            shape = Shape(mapping, any(isinstance(mapping.example(row).input, str) for row in peek(rows, 1)))
        wanted = Wanted(self._options.get("output"), read_options(self._options), shape, rows, self._notice)
        return find_logs(given, wanted)

    def _plan(self, given: list[Input | RowSource]) -> Item:
        options = self._options
        fields = {role: options.get(role) or None for role in ("output", "contexts", "repeat")}
        if options.get("number_repeats") and (fields["repeat"] or self._logs):
            raise UsageError("--number-repeats is for rows that do not number their repeats")
        if self._logs:
            if fields["repeat"] not in (None, "epoch"):
                raise UsageError("an evaluator's log says itself what its repeats are", "leave out --repeat")
            fields |= {"repeat": logged.REPEAT} | ({} if self._logs.has_own_output else {"output": logged.OUTPUT})
            if list(asked_fields(options).input) in ([], ["input"]):
                options["input"] = logged.INPUT
                if options.get("reference") is None and not self._against and self._has_references():
                    options["reference"] = logged.REFERENCE
            for flag in ReadOptions._fields:
                options.pop(flag, None)  # type: ignore[misc]
        item = plan(self._store, list(self._logs.sources) if self._logs else given, options, must_be_rows=True)
        item.traces = {"run": None, **fields, "against": self._against.id if self._against else None}  # type: ignore[dict-item]
        return item

    def _has_references(self) -> bool:
        assert self._logs
        return any(row[logged.REFERENCE] is not None for rows in self._logs.sources for row in peek(rows, 20))

    def _notice(self, message: str) -> None:
        self._store.reporter.notice(message)

    def attempt(self) -> Added:
        with self._store.read() as txn:
            run = self._run(txn)
            known = imported_files(txn, run.id)
            held = [id for id in known if objects.has_contents(txn, id)]
            rivals = self._sharing_tasks(txn, run.id, held)
            self._prepare(run, mapping_of(txn, known[-1]) if known else None)
            fields = dict.fromkeys(event.field for event in events.of(txn, run.id, WasScored))
            self.item.scored = [path for field in fields for path in paths_for(field)] if rivals else None
        model = [self._model.id, *builds_of(self._model.origins)] if self._model else []
        makers = [build for origins in self._stored.values() for build in builds_of(origins)]
        needed = [*held, *model, *makers, *([self._against.id] if self._against else [])]
        with holding(self._store, needed):
            earlier = stored_fillings(self._store, rivals, self.item.scored)
            with staging(self._store, [self.item], self._options) as (txn, [staged]):
                named = refs.current(txn, self._ref)
                if (named and named.id != run.id) or imported_files(txn, run.id) != known:
                    raise _OvertakenError(f"another process has just added to {self._name}", "run the command again")
                if staged.fillings and staged.added.id not in known:
                    refuse_second_outputs(new := np.concatenate(staged.fillings), staged.files)
                    repeats = "log" if self._logs else "count" if self._options.get("number_repeats") else "field"
                    if rivals:
                        refuse_corrections(self._name, new, earlier, staged.files, repeats)
                self._publish(txn, run, staged, wholes_of(named.origins) if named else held, is_new=not known)
        added = staged.added
        if named is None and (others := set(held) - {added.dataset}):
            self._notice(
                f"warning: an earlier run has the same model, time and config, so {added.ref} is that run, "
                f"and has its {len(others)} file(s) too"
            )
        if self._label and not known:
            self._notice(
                f"linked to the stored model {self._label}"
                if self._model
                else f"{self._label} names no stored model or step, so it is only a label"
            )
        return added

    def _prepare(self, run: RunRecord, last: DatasetMapping | None) -> None:
        item, against = self.item, self._against
        assert item.traces
        item.traces["run"] = run.id
        if last and last.input != ((logged.INPUT,),):
            item.fallback = last
        elif against and not is_whole_row(against.mapping):
            item.fallback = DatasetMapping(against.mapping.input, raw=against.mapping.raw)
        if self._options.get("number_repeats"):
            asked = asked_fields(self._options)._replace(traces={**item.traces, "repeat": None})
            item.rows, item.traces["repeat"] = numbered(self._rows, asked, item.fallback), logged.REPEAT

    def _sharing_tasks(self, txn: Transaction, run: str, files: list[str]) -> list[str]:
        """The others cannot have a slot that this import fills."""
        ours = set(self._logs.header.settings) if self._logs else {""}
        tasks = {event.dataset: event.log["settings"] for event in events.of(txn, run, WasImported) if event.log}
        return [id for id in files if not ours.isdisjoint(tasks.get(id, [""]))]

    def _publish(self, txn: Transaction, run: RunRecord, staged: Staged, others: list[str], is_new: bool) -> None:
        origins = sources.makers(txn, staged, self._digests, self._stored)
        added, file, message = staged.added, staged.added.id, self._message
        ours, theirs = (set(models_behind(txn, each)) for each in (origins, origins_of_files(txn, run.id, others)))
        if ours and theirs and ours.isdisjoint(theirs):
            raise ConflictError(f"another model gave the earlier rows of {self._name}", "give this run another name")
        added.dataset, added.id, added.kind = file, objects.put(txn, run), run.object_kind
        links.add(txn, run.id, [Link(Relation.TRACES, "traces", file), *_history("traces", origins)])
        if self._against:
            links.add(txn, file, [Link(Relation.EXAMPLES, "", self._against.id)])
        if self._model and is_new:
            events.add(txn, run.id, WasRunOn(*self._model, Stamp.now()))
            links.add(
                txn, run.id, [Link(Relation.TOOK, "model", self._model.id), *_history("model", self._model.origins)]
            )
        log = self._logs and self._logs.header.to_json()
        said = [event.log for event in events.of(txn, run.id, WasImported) if event.dataset == file]
        if said[-1:] != [log]:
            events.add(txn, run.id, WasImported(file, Stamp.now(), origins, log))
        staged.note(txn, added.ref, message)
        files = list(dict.fromkeys([*others, file]))
        size = sum(contents.size for id in files if (contents := objects.find_contents(txn, id)))
        use = Use(run.id, origins_of_files(txn, run.id, files))
        version, added.changed = refs.advance(txn, self._ref, use, size=size, message=message, source=self.item.source)
        added.version = version.number
        if self._logs:
            added.tasks = list(filter(None, self._logs.header.settings))

    def _run(self, txn: Transaction) -> RunRecord:
        """A name keeps its run, so what is not given is taken from that."""
        config, logged_model = self._options.get("config"), self._logs and self._logs.header.model
        given = {"target_version": self._label, "time": _time(self._options.get("time"))}
        given["config"] = None if config is None else config_json(config)
        asked: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        if (named := refs.current(txn, self._ref)) is None:
            label = logged_model if self._options.get("output") is None else None
            run = RunRecord.of(**{"target_version": label or self._name, "time": now(), **asked})
        else:
            old = objects.find_as(txn, named.id, RunRecord)
            if self._model and model_of(txn, named.id) == self._model:  # perhaps by another of its names
                del asked["target_version"]
            if not old or RunRecord.of(**{**vars(old), **asked}).id != old.id:
                what = "a run with another model, time or config" if old else f"a {named.kind}"
                raise ConflictError(f"{named.name} is already {what}", "give this run another name")
            run = old
        self._refuse_other_model(txn, run.id, logged_model)
        return run

    def _refuse_other_model(self, txn: Transaction, run: str, logged_model: str | None) -> None:
        imports, linked = events.of(txn, run, WasImported), model_of(txn, run)
        for other in {event.log["model"] for event in imports if event.log and logged_model} - {None, logged_model}:
            raise ConflictError(
                f"{self._name} has logs of {other}, and this is one of {logged_model}", "give this run another name"
            )
        if imports and self._model and linked and linked != self._model:
            raise ConflictError(
                f"{self._label} is not what it was when {self._name} was linked to it",
                "give this run another name and no --time; or leave out --model, if the earlier model gave these too",
            )
        if imports and self._model and not linked:
            self._notice(f"warning: the model of {self._name} stays a label; only a new run can be linked")


def _history(role: str, origins: Origins) -> list[Link]:
    """They keep records, and no bytes: a run that is kept for ever must not keep its checkpoint."""
    wholes = [Link(Relation.THROUGH, role, whole) for whole in wholes_of(origins)]
    return wholes + [Link(Relation.TOOK, role, build) for build in builds_of(origins)]


def _time(given: datetime | str | None) -> datetime | None:
    try:
        time = datetime.fromisoformat(given) if isinstance(given, str) else given
    except ValueError:
        raise UsageError(f"{given!r} is not a time", "--time 2026-10-11T09:30:00+02:00") from None
    return time and (time if time.tzinfo else time.replace(tzinfo=UTC))
