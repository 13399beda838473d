"""What differs between two datasets. Rows that both share cancel out by number, without being read."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from cas.datasets.dataset import Dataset
from cas.datasets.extract import Examples
from cas.datasets.mapping import Mapping, clean_tags
from cas.datasets.scan import scan
from cas.formats.jsonl import parse_row
from cas.identity import bulk
from cas.store.lines import Indexes
from cas.store.row_reader import Numbers, load_numbers
from cas.store.sorting import firsts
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


def compare(store: Store, old: Dataset, new: Dataset) -> RowChanges:
    old_numbers, new_numbers = load_numbers(store, old.contents), load_numbers(store, new.contents)
    partners = np.full(old.rows, -1)
    same = match(old_numbers, new_numbers)
    partners[same.old] = same.new
    left = Pairs(_unpaired(old.rows, same.old), _unpaired(new.rows, same.new))
    del same

    stages = [Pairs(left.old[:0], left.new[:0])] * 3
    inputs_gone = len(left.old)
    if len(left.old) and len(left.new):
        old_prints = _fingerprints(store, old, old_numbers[left.old])
        new_prints = _fingerprints(store, new, new_numbers[left.new])
        for stage in range(3):
            pairs = match(old_prints[stage], new_prints[stage])
            stages[stage] = Pairs(left.old[pairs.old], left.new[pairs.new])
            rest = Pairs(_unpaired(len(left.old), pairs.old), _unpaired(len(left.new), pairs.new))
            old_prints, new_prints = old_prints[:, rest.old], new_prints[:, rest.new]
            left = Pairs(left.old[rest.old], left.new[rest.new])
        inputs_gone = len(np.unique(old_prints[2]))
    respelled, changed_metadata, changed_reference = map(_in_new_order, stages)
    partners[respelled.old] = respelled.new
    partners = partners[partners >= 0]
    reordered = bool((np.diff(partners) < 0).any())
    return RowChanges(left.new, left.old, changed_reference, changed_metadata, len(partners), reordered, inputs_gone)


def match(old: NDArray[np.integer], new: NDArray[np.integer]) -> Pairs:
    """Pair equal values: the first copy of a repeated one with the first, and so on."""
    if not len(old) or not len(new):
        return Pairs(np.empty(0, np.intp), np.empty(0, np.intp))
    old_order, new_order = np.argsort(old, kind="stable"), np.argsort(new, kind="stable")
    old, new = old[old_order], new[new_order]
    partners = np.searchsorted(old, new)
    if not (is_first := firsts(new)).all():
        places = np.arange(len(new))
        partners += places - np.maximum.accumulate(places * is_first)
    found = (partners < len(old)) & (old.take(partners, mode="clip") == new)
    return Pairs(old_order[partners[found]], new_order[found])


def _unpaired(count: int, paired: Indexes) -> Indexes:
    left = np.ones(count, bool)
    left[paired] = False
    return np.flatnonzero(left)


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
    of_examples = list(map(xxh3_64_intdigest, examples.canonical))
    of_inputs = list(map(xxh3_64_intdigest, bulk.encode_all(examples.inputs)))
    return np.array([list(map(xxh3_64_intdigest, rest, of_examples)), of_examples, of_inputs], np.uint64)


def _metadata_text(metadata_of: Callable[[Any], Any], line: bytes) -> bytes:
    try:
        return bulk.encode(metadata_of(bulk.decode(line)))
    except (ValueError, msgspec.MsgspecError):  # NaN, or a lone surrogate
        return json.dumps(metadata_of(parse_row(line)), sort_keys=True).encode()
