"""Keeps a split set's assignments to a few layers, however often it is split into."""

import contextlib

from cas.errors import CasError
from cas.splits import assignments
from cas.splits.assigner import searchable
from cas.splits.assignments import Layer
from cas.store import sorting
from cas.store.segments import remove_segment
from cas.store.store import Store
from cas.store.writer import Writer

MOST_LAYERS = 8


def tidy_layers(store: Store, split_set: str) -> None:
    """Called after a write has succeeded, so a failure here only leaves the work for the next."""
    with contextlib.suppress(CasError, OSError):
        with store.read() as txn:
            crowded = _crowded(assignments.layers_of(txn, split_set))
        if len(crowded) > 1:
            _merge(store, split_set, crowded)


def _crowded(layers: list[Layer]) -> list[Layer]:
    """All from the first that is not much larger than the later ones together, so each entry is copied seldom."""
    later = sum(layer.count for layer in layers)
    for index, layer in enumerate(layers if len(layers) > MOST_LAYERS else ()):
        later -= layer.count
        if layer.count <= 2 * later:
            return layers[index:]
    return []


def _merge(store: Store, split_set: str, layers: list[Layer]) -> None:
    with Writer(store, keeps_reserve=False) as writer:
        with store.read() as txn:
            old = assignments.open_assignments(store, txn, split_set, layers)
        examples, marks = (
            sorting.write_sorted(writer, sorting.merge(searchable(files))) for files in (old.examples, old.marks)
        )
        with writer.publish() as txn:
            assignments.replace_layers(txn, split_set, layers, Layer(layers[0].first, layers[-1].last, examples, marks))
    # Another host may still be reading them, so on a network they are left to gc.
    for layer in () if store.catalogue.filesystem.network else layers:
        for segment in layer.segments:
            remove_segment(store, segment)
