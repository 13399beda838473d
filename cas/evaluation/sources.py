"""Where the rows of a run come from, and which model gave them: files, or objects in the store."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from cas.access.intake import Staged
from cas.access.planning import Source, open_source
from cas.access.resolving import SHORT_DIGITS, resolve, resolve_data
from cas.access.writing import write_object
from cas.datasets.read.dataset import Dataset, load_dataset
from cas.datasets.read.scan import stored_blocks
from cas.errors import AmbiguousNameError, NotFoundError
from cas.formats.blocks import Block, RowSource
from cas.formats.input import Input
from cas.graph import names, ref_names, refs
from cas.graph.forms import Bytes, Folder, JsonLines, Weights
from cas.graph.names import Result, as_name
from cas.graph.origins import Origin, Origins, Use, builds_of
from cas.graph.sightings import origins_of_added
from cas.graph.target import Target
from cas.splits.gate import Gate
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store
from cas.support.paths import is_within


class Opened(NamedTuple):
    given: list[Input | RowSource]
    stored: dict[str, Origins]
    """Of each that was given by its NAME."""


@contextlib.contextmanager
def opened(store: Store, sources: Sequence[Source | Result]) -> Iterator[Opened]:
    """A path goes before a NAME."""
    found = Opened([], {})
    with contextlib.ExitStack() as stack:
        for source in sources:
            if (target := _stored(store, source)) is None:
                found.given.append(open_source(source))  # type: ignore[arg-type]
                continue
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=store.scratch_folder())))
            with store.read() as txn:
                found.stored[name := str(as_name(source))] = origins = target.taken(txn).origins
            found.given.append(file := _written(store, name, target, folder, origins))
            file.address = name
        yield found


def _stored(store: Store, source: Source | Result) -> Target | None:
    if hasattr(source, "as_name"):
        return resolve_data(store, as_name(source), locks=True)
    if not isinstance(source, str) or source.startswith("hf://") or os.path.lexists(source):
        return None
    with store.read() as txn:
        is_named = names.is_full_id(source) or any(
            ref_names.lookup(txn, start) for start in (source, source.partition(":")[0].partition("@{")[0])
        )
    return resolve_data(store, source, locks=True) if is_named else None


def _written(store: Store, name: str, target: Target, folder: Path, origins: Origins) -> Input:
    """Under the name that it had, which says its format, and for lm-eval its task."""
    path = folder / (next(filter(None, (PurePath(origin.place).name for origin in origins)), None) or "rows")
    with store.read() as txn:
        form = target.form(txn)
    if isinstance(form, JsonLines):
        with open(path := path.with_suffix(".jsonl"), "wb") as file:
            for id in form.datasets:
                file.writelines(stored_blocks(store, load_dataset(store, id)))
    else:
        write_object(store, Gate(store, "add"), name, target, path)
    written = Input(path)
    written.label = path.name if written.path else name
    return written


def stored_rows(store: Store, name: str, dataset: Dataset) -> RowSource:
    return RowSource(name, lambda: (Block(lines, len(lines)) for lines in stored_blocks(store, dataset)), unit="row")


def digests_to_trace(store: Store, files: Sequence[Input | None]) -> list[str | None]:
    """Only if some step may have made them."""
    with store.read() as txn:
        has_builds = bool(txn.keys(Table.BUILDS, limit=1))
    return [file.digest() if has_builds and file and file.path else None for file in files]


def makers(txn: Transaction, staged: Staged, digests: Sequence[str | None], stored: dict[str, Origins]) -> Origins:
    """Empty if no step made any of the files. Otherwise one that was only added has an origin with no build."""
    found: list[Origin] = []
    for file, digest in zip(staged.files, digests, strict=True):
        path = file.path or ""
        own = next((origins for name, origins in stored.items() if is_within(path, name)), None)
        if own is None:
            own = origins_of_added(txn, staged.added.id, [path] if path else [], [digest]) if digest else ()
        found += [Origin(None, o.build, o.place) for o in own if o.build and not o.is_partial] or [Origin()]
    return tuple(dict.fromkeys(found)) if builds_of(tuple(found)) else ()


def stored_model(store: Store, name: str) -> Use | None:
    """None for a mere label. A date or a small number is not taken for the start of an id."""
    with store.read() as txn:
        if len(name) < SHORT_DIGITS and refs.is_hex(name.lower()) and not ref_names.lookup(txn, name):
            return None
    try:
        target = resolve(store, name)
    except (NotFoundError, AmbiguousNameError):
        if "@{" in name:
            raise
        return None
    with store.read() as txn:
        if not target.has_record(txn) or target.unstored:
            return Use(target.build) if target.build else None
        is_model = target.build is not None or isinstance(target.form(txn), (Bytes, Folder, Weights))
        return target.taken(txn) if is_model else None
