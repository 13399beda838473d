"""What differs between two datasets. Rows that both share cancel out by number, without being read."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from cas.datasets.mapping.extract import Examples
from cas.datasets.mapping.fields import Mapping, clean_tags
from cas.datasets.read.dataset import Dataset
from cas.datasets.read.scan import scan
from cas.formats.jsonl import parse_row
from cas.identity import bulk
from cas.identity.files import FILE_IN_ROW
from cas.store import sorting
from cas.store.rows.lines import Indexes
from cas.store.rows.row_reader import Numbers, load_numbers, read_blocks
from cas.store.store import Store


class Pairs(NamedTuple):
    """Positions, from 0, in the old and the new dataset."""

    old: Indexes
    new: Indexes


@dataclass
class RowChanges:
    added: Indexes
    removed: Indexes
    changed_reference: Pairs
    changed_metadata: Pairs
    unchanged: int
    reordered: bool
    """Whether the unchanged rows are in another order."""
    inputs_gone: int
    """Distinct inputs among the removed rows."""
    moved: Pairs | None = None
    """Where rows name files: the same example, under another path."""
    replaced: Pairs | None = None
    """And other bytes under the same paths."""

    def counts(self) -> dict[str, int]:
        return {
            "added": len(self.added),
            "removed": len(self.removed),
            "changed_reference": len(self.changed_reference.new),
            "changed_metadata": len(self.changed_metadata.new),
            **(
                {"moved": len(self.moved.new), "replaced": len(self.replaced.new)}
                if self.moved and self.replaced
                else {}
            ),
            "unchanged": self.unchanged,
        }


def compare(store: Store, old: Dataset, new: Dataset, new_store: Store | None = None) -> RowChanges:
    """`new_store` is for a dataset that lies in another."""
    new_store = new_store or store
    old_numbers, new_numbers = load_numbers(store, old.contents), load_numbers(new_store, new.contents)
    keys = (
        (old_numbers, new_numbers)
        if new_store is store
        else (_texts(store, old_numbers), _texts(new_store, new_numbers))
    )
    partners = partners_of(*keys)
    left = _unpaired(partners, new.rows)
    old_numbers, new_numbers = old_numbers[left.old], new_numbers[left.new]

    stages = [Pairs(left.old[:0], left.new[:0])] * 3
    inputs_gone = len(left.old)
    if len(left.old) and len(left.new):
        old_prints, new_prints = _fingerprints(store, old, old_numbers), _fingerprints(new_store, new, new_numbers)
        for stage in range(3):
            found = partners_of(old_prints[stage], new_prints[stage])
            stages[stage] = Pairs(left.old[found >= 0], left.new[found[found >= 0]])
            rest = _unpaired(found, len(left.new))
            old_prints, new_prints = old_prints[:, rest.old], new_prints[:, rest.new]
            left = Pairs(left.old[rest.old], left.new[rest.new])
        inputs_gone = len(np.unique(old_prints[2]))
    respelled, changed_metadata, changed_reference = map(_in_new_order, stages)
    partners[respelled.old] = respelled.new
    partners = partners[partners >= 0]
    reordered = bool((partners[1:] < partners[:-1]).any())
    changes = RowChanges(left.new, left.old, changed_reference, changed_metadata, len(partners), reordered, inputs_gone)
    return _of_files(changes, (store, old), (new_store, new)) if old.mapping.files and new.mapping.files else changes


def _of_files(changes: RowChanges, *sides: tuple[Store, Dataset]) -> RowChanges:
    def named(pairs: Pairs, part: int) -> list[NDArray[np.uint64]]:
        """For each side's rows, a hash of their blobs, or of their paths."""
        blocks = (read_blocks(s, load_numbers(s, d.contents)[at]) for (s, d), at in zip(sides, pairs, strict=True))
        rows = ([line for lines in each for line in bulk.split_lines(lines)] for each in blocks)
        return [
            np.array(
                [xxh3_64_intdigest(b"".join(file[part] for file in FILE_IN_ROW.findall(x))) for x in each], np.uint64
            )
            for each in rows
        ]

    same, apart = changes.changed_metadata, Pairs(changes.removed, changes.added)
    is_moved = np.not_equal(*named(same, 1))
    changes.moved, changes.changed_metadata = (Pairs(same.old[at], same.new[at]) for at in (is_moved, ~is_moved))
    found, (old_blobs, new_blobs) = partners_of(*named(apart, 1)), named(apart, 0)
    found[(found >= 0) & (old_blobs == np.append(new_blobs, np.uint64(0))[found])] = -1
    changes.replaced, rest = (
        _in_new_order(Pairs(apart.old[found >= 0], apart.new[found[found >= 0]])),
        _unpaired(found, len(apart.new)),
    )
    changes.removed, changes.added = apart.old[rest.old], apart.new[rest.new]
    return changes


def _texts(store: Store, numbers: Numbers) -> NDArray[np.uint64]:
    hashes = (
        np.fromiter(map(xxh3_64_intdigest, bulk.split_lines(lines)), np.uint64) for lines in read_blocks(store, numbers)
    )
    return np.concatenate([np.empty(0, np.uint64), *hashes])


def partners_of(old: NDArray[np.integer], new: NDArray[np.integer]) -> Indexes:
    """For each old value, the position of an equal new one, or -1. Copies of a value pair up in their order."""
    partners, run_start = np.full(len(old), -1), 0
    old_order, new_order = np.argsort(old, kind="stable"), np.argsort(new, kind="stable")
    old = old[old_order]
    for start in range(0, len(new) if len(old) else 0, sorting.SLICE_ENTRIES):
        positions = new_order[start : start + sorting.SLICE_ENTRIES]
        values, places = new[positions], np.arange(start, start + len(positions))
        is_first = sorting.firsts(values)
        is_first[0] = not start or values[0] != new[new_order[start - 1]]
        run_starts = np.maximum.accumulate(np.where(is_first, places, run_start))
        at, run_start = np.searchsorted(old, values) + places - run_starts, run_starts[-1]
        found = (at < len(old)) & (old.take(at, mode="clip") == values)
        partners[old_order[at[found]]] = positions[found]
    return partners


def _unpaired(partners: Indexes, new_count: int) -> Pairs:
    is_left = np.ones(new_count + 1, bool)  # the last takes the marks of -1
    is_left[partners] = False
    return Pairs(np.flatnonzero(partners < 0), np.flatnonzero(is_left[:-1]))


def _in_new_order(pairs: Pairs) -> Pairs:
    order = np.argsort(pairs.new)
    return Pairs(pairs.old[order], pairs.new[order])


def _fingerprints(store: Store, dataset: Dataset, numbers: Numbers) -> NDArray[np.uint64]:
    order = np.argsort(numbers)  # the order in which they lie on disk
    results = scan(store, dataset, numbers[order], partial(_fingerprint_block, dataset.mapping), "comparing")
    prints = np.empty((3, len(numbers)), np.uint64)
    prints[:, order] = np.hstack([block for _, block in results])
    return prints


def _fingerprint_block(mapping: Mapping, examples: Examples) -> NDArray[np.uint64]:
    """For each row, 64 bits each of all that it says, of its example, and of its input."""
    tags = map(clean_tags, examples.tags) if mapping.tags else examples.tags
    labels = bulk.encode_all(zip(examples.groups, tags, strict=True))
    rest = map(bytes.__add__, map(partial(_metadata_text, mapping.metadata_reader()), examples.lines), labels)
    if mapping.files:
        rest = map(bytes.__add__, rest, (b"".join(chain(*FILE_IN_ROW.findall(line))) for line in examples.lines))
    of_examples = list(map(xxh3_64_intdigest, examples.canonical))
    of_inputs = np.frombuffer(b"".join(bulk.input_keys(examples.inputs)), np.uint64)[::2]
    return np.array([list(map(xxh3_64_intdigest, rest, of_examples)), of_examples, of_inputs], np.uint64)


def _metadata_text(metadata_of: Callable[[Any], Any], line: bytes) -> bytes:
    try:
        return bulk.encode(metadata_of(bulk.decode(line)))
    except (ValueError, msgspec.MsgspecError):  # NaN, or a lone surrogate
        return json.dumps(metadata_of(parse_row(line)), sort_keys=True).encode()
