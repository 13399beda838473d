"""`add --run`: a file of model outputs becomes traces of a run."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypedDict

from cas.access.intake import Added, AddOptions, plan, staging
from cas.access.resolving import resolve_rows
from cas.datasets.mapping.fields import Mapping as DatasetMapping
from cas.datasets.mapping.recognise import is_whole_row
from cas.datasets.read.dataset import load_dataset, mapping_of
from cas.errors import ConflictError, UsageError
from cas.formats.blocks import RowSource
from cas.formats.input import Input
from cas.graph import events, links, objects, refs
from cas.graph.events import Stamp, WasImported
from cas.graph.kinds.run import RunRecord, imported_files
from cas.graph.links import Link, Relation
from cas.graph.names import Result, as_name
from cas.graph.origins import Origin, Use, wholes_of
from cas.identity.config import config_json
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
    against: str | Result | None
    salt: str | None


class AddRunOptions(AddOptions, RunOptions, total=False):
    """The flags of `cas add --run`."""


def import_run(
    store: Store, given: Sequence[Input | RowSource], name: str, output: str, options: AddRunOptions
) -> Added:
    ref = refs.root_ref(name)
    with store.read() as txn:
        run = _run(txn, ref, options)
        last = mapping_of(txn, earlier[-1]) if (earlier := imported_files(txn, run.id)) else None
    joined = options.get("against")
    against = (
        load_dataset(store, resolve_rows(store, as_name(joined), options.get("salt"), locks=True).id)
        if joined
        else None
    )
    options["name"] = ref
    item = plan(store, list(given), options, must_be_rows=True)
    item.traces = {
        "run": run.id,
        "output": output,
        "contexts": options.get("contexts") or None,
        "repeat": options.get("repeat") or None,
        "against": against.id if against else None,
    }
    if last:
        item.fallback = last
    elif against and not is_whole_row(against.mapping):
        item.fallback = DatasetMapping(against.mapping.input, raw=against.mapping.raw)
    with holding(store, [against.id] if against else []), staging(store, [item], options) as (txn, [staged]):
        if (named := refs.current(txn, ref)) and named.id != run.id:
            raise ConflictError(f"another process has just made the run {named.name}", "run the command again")
        added, file, message = staged.added, staged.added.id, options.get("message")
        added.dataset, added.id, added.kind = file, objects.put(txn, run), run.object_kind
        known = imported_files(txn, run.id)
        others = wholes_of(named.origins) if named else [id for id in known if objects.has_contents(txn, id)]
        links.add(txn, run.id, [Link(Relation.TRACES, "traces", file)])
        if against:
            links.add(txn, file, [Link(Relation.EXAMPLES, "", against.id)])
        if file not in known:
            events.add(txn, run.id, WasImported(file, Stamp.now()))
        staged.note(txn, added.ref, message)
        files = list(dict.fromkeys([*others, file]))
        size = sum(contents.size for id in files if (contents := objects.find_contents(txn, id)))
        use = Use(run.id, tuple(Origin(through=id) for id in files))
        version, added.changed = refs.advance(txn, ref, use, size=size, message=message, source=item.source)
        added.version = version.number
    if named is None and (others := [id for id in files if id != file]):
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
    old = objects.find_as(txn, named.id, RunRecord)
    if old and RunRecord.of(**{**vars(old), **asked}).id == old.id:
        return old
    what = "a run with another model, time or config" if old else f"a {named.kind}"
    raise ConflictError(f"{named.name} is already {what}", "give this run another name")
