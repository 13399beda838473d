"""`diff NAME PATH`. The working file enters no store but a scratch one, so it counts as stored nowhere."""

import contextlib
import os
import tempfile
import weakref
from pathlib import Path
from typing import cast

from cas.access.finding_rows import as_before
from cas.access.planning import AddOptions, plan
from cas.access.resolving import as_data, resolve
from cas.datasets.read.dataset import load_dataset
from cas.errors import UsageError
from cas.files.models import model_in
from cas.formats.input import Input
from cas.formats.options import ReadOptions
from cas.graph import events
from cas.graph.events import WasAdded
from cas.graph.forms import JsonLines
from cas.graph.kinds.blob import BlobRecord
from cas.graph.origins import wholes_of
from cas.graph.target import Target
from cas.operations.add import add_items
from cas.operations.diff import Difference, Side, compare_sides
from cas.project.workspace import Project
from cas.splits.gate import Gate
from cas.store import folder
from cas.store.store import Store
from cas.support.reporting import Reporter


def diff_with_path(
    project: Project, name: str, given: str | os.PathLike[str], rows: bool, salt: str | None, purpose: str | None
) -> Difference:
    store, gate, file = project.store, Gate(project.store, "diff", purpose), Input(given)
    target = resolve(store, name, salt, locks=gate if rows else True)
    entry = project.entries.get(project.path_in(given) or "")
    if target.is_step and entry and entry.output:
        target = resolve(store, f"{target.build}:{entry.output}")
    target = as_data(store, name, target)
    with store.read() as txn:
        has_rows, has_model = isinstance(target.form(txn), JsonLines), model_in(txn, target)
    if not (has_rows or has_model):
        index = project.look_at(Path(given), None if target.output else entry.exclude if entry else ())
        if index is None:
            raise UsageError(f"{given} is neither a file nor a folder", "save it, and compare that")
        record = index.record() if file.folder else BlobRecord(file.digest())
        working = Target(index.id, record.object_kind, origins=(), unstored=record)
        return compare_sides(gate, Side(store, name, target), Side(store, str(given), working), rows)
    scratch = tempfile.TemporaryDirectory(dir=store.scratch_folder())
    folder.create(place := Path(scratch.name, "store"))
    other = Store(place, Reporter())
    options = AddOptions(name="working", exclude=entry.exclude if entry else ())
    item = plan(other, [file], options | _read_as(store, target, file), must_be_rows=has_rows)
    item.fallback = load_dataset(store, target.id).mapping if has_rows else None
    item.sources = [str(given) if len(item.sources) == 1 else each for each in item.sources]
    [staged] = add_items(other, [item], options)
    working = Target(staged.added.id, staged.added.kind, origins=())
    difference = compare_sides(gate, Side(store, name, target), Side(other, str(given), working), rows)
    weakref.finalize(difference.changes if rows and has_rows else difference, _discard, other, scratch)
    return difference


def _read_as(store: Store, target: Target, file: Input) -> AddOptions:
    """The flags by which that version's file was read, as far as they still hold."""
    with store.read() as txn:
        added = [e for id in (*wholes_of(target.origins or ()), target.id) for e in events.of(txn, id, WasAdded)]
    fitting = (e.reading for e in reversed(added) if e.path and Path(e.path).suffix == Path(file.label).suffix)
    reading = as_before(file, ReadOptions(), next(fitting, None))
    return cast(AddOptions, {key: value for key, value in reading._asdict().items() if value})


def _discard(store: Store, scratch: tempfile.TemporaryDirectory[str]) -> None:
    with contextlib.closing(store.catalogue):
        scratch.cleanup()
