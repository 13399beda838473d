"""A run has one output for each example and repeat."""

from collections.abc import Collection
from functools import partial

import numpy as np

from cas.datasets.ingest.slots import FILLING, Fillings, Scored, fillings_of, row_keys
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.scan import scan_lines
from cas.errors import ConflictError
from cas.graph.events import SourceFile
from cas.graph.trace_table import FIELDS
from cas.store.chunks.extents import read_chunks
from cas.store.sorting import among, firsts
from cas.store.store import Store
from cas.support.parallel import Workers

_ANEW = "to keep both, give another --run name; to replace the run, `cas rm` it first, and give no --time"
_AT_ONCE = "add all the files in one command, under another --run name"


def stored_fillings(store: Store, files: Collection[str], scored: Scored) -> Fillings:
    found = [np.empty(0, FILLING)]
    with Workers(row_keys.__module__) as workers:
        for dataset in (load_dataset(store, id) for id in files):
            keys = np.concatenate(list(scan_lines(store, dataset, partial(row_keys, dataset.mapping, scored), workers)))
            chunks = read_chunks(store, dataset.contents.trace_chunks)
            found += [fillings_of(np.frombuffer(chunk, FIELDS), keys) for chunk in chunks]
    return np.concatenate(found)


def refuse_second_outputs(new: Fillings, files: list[SourceFile]) -> None:
    """An evaluator may list an example twice, as two items."""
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


def refuse_corrections(run: str, new: Fillings, earlier: Fillings, files: list[SourceFile], repeats: str) -> None:
    """`repeats` says what numbers them: a "field", a "log" or a "count". Items are not trusted beyond one log."""

    def refuse(rows: Fillings, what: str, hint: str) -> None:
        if len(rows):
            more = f", and for {len(rows) - 1:,} more" if len(rows) > 1 else ""
            raise ConflictError(f"{run} already has {what} {_place(files, int(rows['position'].min()))}{more}", hint)

    def differing(rows: Fillings, others: Fillings, same: str, other: str) -> Fillings:
        ours, theirs = (each[same] + each[other] * np.uint64(3) for each in (rows, others))
        return rows[~among(ours, theirs) & among(rows[same], others[same][~among(theirs, ours)])]

    again = {"field": "give --repeat FIELD", "count": _AT_ONCE}.get(repeats)
    hint = _ANEW + (f"; if they are further repeats, {again}" if again else "")
    refuse(differing(new, earlier, "slot", "content"), "another output for the example and repeat of", hint)
    with_scores = (each[each["scores"] != 0] for each in (new, earlier))
    refuse(differing(next(with_scores), next(with_scores), "slot", "scores"), "another score for the trace of", _ANEW)
    hint = f"{_ANEW}; if both references are meant, {_AT_ONCE}"
    refuse(differing(new, earlier, "said", "slot"), "another reference for the input and output of", hint)
    if repeats == "count" and not among(earlier["slot"], new["slot"]).all():  # so it is not the old rows and more
        refuse(new[among(new["slot"], earlier["slot"])], "counted repeats for the example of", _AT_ONCE)


def _place(files: list[SourceFile], position: int) -> str:
    for file in files:
        if position < file.rows:
            break
        position -= file.rows
    return f"row {position + 1:,}" + (f" of {file.path}" if file.path else "")
