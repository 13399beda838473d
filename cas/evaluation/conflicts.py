"""A run has one output for each example and repeat."""

from collections.abc import Collection, Sequence

import numpy as np

from cas.datasets.ingest.slots import FILLING, Fillings, fillings_of, tasks_and_items
from cas.datasets.mapping.logged import is_logged
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.scan import scan_lines
from cas.errors import ConflictError
from cas.graph.events import SourceFile
from cas.graph.trace_table import FIELDS
from cas.store.chunks.extents import read_chunks
from cas.store.sorting import among, firsts
from cas.store.store import Store
from cas.support.parallel import Workers


def stored_fillings(store: Store, files: Collection[str]) -> Fillings:
    found = [np.empty(0, FILLING)]
    with Workers(tasks_and_items.__module__) as workers:
        for dataset in (load_dataset(store, id) for id in files):
            keys = None
            if is_logged(dataset.mapping):
                tasks, items = zip(*scan_lines(store, dataset, tasks_and_items, workers), strict=True)
                keys = np.concatenate(tasks), np.concatenate(items)
            chunks = read_chunks(store, dataset.contents.trace_chunks)
            found += [fillings_of(np.frombuffer(chunk, FIELDS), keys) for chunk in chunks]
    return np.concatenate(found)


def refuse_second_outputs(run: str, blocks: Sequence[Fillings], earlier: Fillings, files: list[SourceFile]) -> None:
    """An evaluator may list an example twice, as two items. Its items are trusted within one log, and no further."""
    new = np.concatenate(blocks)
    if not firsts(np.sort(keys := new["slot"] ^ new["item"])).all():
        ordered = new[order := np.argsort(keys, kind="stable")]
        clashes = np.flatnonzero(~firsts(keys[order]) & firsts(ordered["content"]))
        if len(clashes):
            second = clashes[np.argmin(ordered["position"][clashes])]
            rows = (_place(files, int(ordered["position"][at])) for at in (second - 1, second))
            raise ConflictError(
                f"{' and '.join(rows)} have different outputs for one example and repeat"
                + (f"; so have {len(clashes) - 1:,} more rows" if len(clashes) > 1 else ""),
                "if they are repeats, give --repeat FIELD or --number-repeats; if they are different examples, "
                "give --input for each field that tells them apart; if they are of two models, make two runs",
            )
    if len(earlier):
        ours, theirs = (each["slot"] ^ each["content"] for each in (new, earlier))
        changed = ~among(ours, theirs) & among(new["slot"], earlier["slot"][~among(theirs, ours)])
        if count := np.count_nonzero(changed):
            raise ConflictError(
                f"{run} already has another output for the example and repeat of "
                f"{_place(files, int(new['position'][changed].min()))}"
                + (f", and for {count - 1:,} more" if count > 1 else ""),
                f"to keep both, give another --run name; to replace the run, `cas rm` it first, and give no --time; "
                f"to add them to {run} as further repeats, give --repeat FIELD",
            )


def _place(files: list[SourceFile], position: int) -> str:
    for file in files:
        if position < file.rows:
            break
        position -= file.rows
    return f"row {position + 1:,}" + (f" of {file.path}" if file.path else "")
