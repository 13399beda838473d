"""`add --run`: a file of model outputs becomes traces of a run."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypedDict

from cas.access.names import files_of, held_files_of, resolve_data
from cas.access.staging import Added, AddOptions, note_add, plan, staging
from cas.datasets.mapping.fields import Mapping as DatasetMapping
from cas.datasets.mapping.recognise import is_whole_row
from cas.datasets.read.dataset import load_dataset
from cas.errors import ConflictError, UsageError
from cas.formats.blocks import RowSource
from cas.formats.input import Input
from cas.graph import objects, refs
from cas.graph.objects import Link, Tie
from cas.identity.config import config_json
from cas.records.evaluation import RunRecord
from cas.store.catalogue.transaction import Transaction
from cas.store.locks.leases import holding
from cas.store.stamp import now
from cas.store.store import Store


class RunOptions(TypedDict, total=False):
    contexts: str | None
    repeat: str | None
    model: str | None
    time: datetime | str | None
    config: Mapping[str, Any] | None
    against: str | None
    salt: str | None


class AddRunOptions(AddOptions, RunOptions, total=False):
    """The flags of `cas add --run`."""


def import_run(
    store: Store, given: Sequence[Input | RowSource], name: str, output: str, options: AddRunOptions
) -> Added:
    ref = refs.root_ref(name)
    with store.read() as txn:
        run = _run(txn, ref, options)
    joined = options.get("against")
    against = load_dataset(store, resolve_data(store, joined, options.get("salt")).id) if joined else None
    options["name"] = ref
    item = plan(store, list(given), options, must_be_rows=True)
    item.traces = {
        "run": run.id,
        "output": output,
        "contexts": options.get("contexts") or None,
        "repeat": options.get("repeat") or None,
        "against": against.id if against else None,
    }
    if earlier := files_of(store, run.id):
        with store.read() as txn:
            item.fallback = DatasetMapping.from_json(objects.get(txn, earlier[-1]).value[2])
    elif against and not is_whole_row(against.mapping):
        item.fallback = DatasetMapping(against.mapping.input, raw=against.mapping.raw)
    with holding(store, [against.id] if against else []), staging(store, [item], options) as (txn, [(added, event)]):
        if (named := refs.current(txn, ref)) and named.id != run.id:
            raise ConflictError(f"another process has just made the run {named.name}", "run the command again")
        added.dataset, added.id, added.kind = added.id, objects.put(txn, run), "run"
        added.changed = added.dataset not in earlier
        objects.link(txn, run.id, Link(added.dataset, "traces", Tie.MADE_FROM))
        if against:
            objects.link(txn, added.dataset, Link(against.id, "examples", Tie.HOLDS))
        if added.changed:
            objects.add_event(txn, run.id, {"type": "import", "dataset": added.dataset})
        message = options.get("message")
        note_add(txn, added.dataset, {"ref": added.ref, "message": message, **event}, again=False)
        refs.advance(txn, ref, run.id, "run", added.size, message=message, source=item.source)
    if named is None and (others := set(held_files_of(store, run.id)) - {added.dataset}):
        store.reporter.notice(
            f"warning: an earlier run has the same model, time and config, so {added.ref} is that run, "
            f"and has its {len(others)} file(s) too"
        )
    return added


def _run(txn: Transaction, ref: str, options: RunOptions) -> RunRecord:
    """A name keeps its run, so what is not given is taken from that."""
    time, config = options.get("time"), options.get("config")
    if isinstance(time, str):
        try:
            time = datetime.fromisoformat(time)
        except ValueError:
            raise UsageError(f"{time!r} is not a time", "--time 2026-10-11T09:30:00+02:00") from None
    asked = {
        "target_version": options.get("model"),
        "time": time and (time if time.tzinfo else time.replace(tzinfo=UTC)),
        "config": None if config is None else config_json(config),
    }
    asked = {key: value for key, value in asked.items() if value is not None}
    if (named := refs.current(txn, ref)) is None:
        return RunRecord.of(**{"target_version": refs.short_name(ref), "time": now(), **asked})
    if named.kind == "run":
        old = RunRecord.from_hashed(objects.get(txn, named.id).value)
        if RunRecord.of(**{**dict(old), **asked}).id == old.id:
            return old
    what = "a run with another model, time or config" if named.kind == "run" else f"a {named.kind}"
    raise ConflictError(f"{named.name} is already {what}", "give this run another name")
