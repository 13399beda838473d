"""The rules of `filter` that go by inputs. Each takes some rows of a dataset, and says which of them stay."""

import functools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from cas.auditing.audit import passes
from cas.auditing.wanted import Modes, Probe
from cas.auditing.wanted_files import WantedFiles
from cas.datasets.mapping.extract import Examples
from cas.datasets.mapping.fields import Mapping
from cas.datasets.read.dataset import Dataset
from cas.datasets.read.scan import plain_examples, scan, scan_results
from cas.datasets.read.spellings import as_keys, own_keys
from cas.datasets.read.spreading import map_rows, shared
from cas.files.prints import first_alike
from cas.files.unpacking import Block
from cas.identity import bulk
from cas.identity.files import blobs_in
from cas.matching.clusters import Pairs, gists_of, join, near_duplicates, pairs_of, prose_of
from cas.matching.spelling import spelled
from cas.matching.texts import is_prose, texts_of
from cas.store import sorting
from cas.store.rows.lines import Indexes
from cas.store.rows.row_reader import Numbers
from cas.store.sorting import Entries, Mask
from cas.store.store import Store
from cas.support.parallel import Workers
from cas.support.sharing import Shared

_FEWEST_WORDS = 10


def _holders(probe: Shared[Probe], files: list[WantedFiles], mapping: Mapping, lines: bytes) -> list[list[int]]:
    by_text = probe.value.holders(Block(lines, True, mapping))
    return [[*rows, *(hit.line for hit in own.in_text(lines))] for rows, own in zip(by_text, files, strict=True)]


def holding_any(store: Store, dataset: Dataset, numbers: Numbers, tests: list[Dataset]) -> Indexes:
    """For each row, the first of the test sets of which `audit` would find something in it, or their count."""
    found, order = np.full(len(numbers), len(tests)), np.argsort(numbers, kind="stable")
    for slices in passes(store, tests, Modes()):
        probe, start = shared(store, Probe([each.wanted for each in slices], Modes())), 0
        work = partial(_holders, probe, [each.files for each in slices], dataset.mapping)
        size = dataset.contents.size * len(numbers) // max(dataset.rows, 1)
        with Workers(__name__) as workers:
            for count, holders in map_rows(store, numbers[order], work, workers, size):
                for at, rows in enumerate(holders):
                    np.minimum.at(found, order[start + np.array(rows, np.intp)], slices[at].of)
                store.reporter.progress("searching", start := start + count, len(numbers))
        slices.clear()
        del work, probe
    return found


def _input_keys(examples: Examples) -> Entries:
    return np.frombuffer(b"".join(bulk.input_keys(examples.plain_inputs())), "S16")


def input_keys(store: Store, dataset: Dataset, numbers: Numbers) -> Entries:
    return np.concatenate([np.empty(0, "S16"), *scan_results(store, dataset, numbers, _input_keys, "reading")])


def _first_with(keys: Entries) -> Indexes:
    """For each key, where it comes first."""
    order = sorting.sort_order(keys)
    starts, first = np.flatnonzero(sorting.firsts(keys[order])), np.empty(len(keys), np.intp)
    first[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(keys)))
    return first


def first_of_equals(keys: Entries) -> Mask:
    return np.asarray(_first_with(keys) == np.arange(len(keys)))


def _pairs(examples: Examples) -> tuple[Pairs, Entries]:
    inputs = examples.plain_inputs()
    if set(map(type, inputs)) == {str}:
        return _but_short(pairs_of([text if is_prose(text) else "" for text in inputs])), own_keys(examples)
    items = list(map(texts_of, inputs))
    return _but_short(pairs_of(list(map(prose_of, items))))._replace(gists=gists_of(items)), own_keys(examples)


def _but_short(pairs: Pairs) -> Pairs:
    """In a short question, the one word that differs is what it asks."""
    is_long = pairs.counts >= _FEWEST_WORDS - 1
    return pairs if is_long.all() else Pairs(pairs.hashes[np.repeat(is_long, pairs.counts)], pairs.counts * is_long)


def clusters_of(store: Store, dataset: Dataset, numbers: Numbers) -> Indexes:
    """For each row, the first of its cluster, which has the copies of an input in any spelling and its near copies."""

    def blocks() -> Iterator[Pairs]:
        for pairs, keys in scan_results(store, dataset, numbers, _pairs, "finding near copies"):
            spellings.write(keys.data)
            yield pairs

    with store.scratch_file() as spill, store.scratch_file() as spellings:
        lowest = near_duplicates(blocks(), spill)
        spellings.seek(0)
        copies = _first_with(np.frombuffer(spellings.read(), "S16"))
    linked = np.flatnonzero(lowest[copies] != lowest)
    join(lowest, linked, copies[linked])
    if dataset.mapping.files:
        join(lowest, np.arange(len(lowest)), _first_alike(store, dataset, numbers))
    return lowest


def _first_alike(store: Store, dataset: Dataset, numbers: Numbers) -> Indexes:
    """For each row, the first whose example is the same but for copies of its pictures.

    Two scans of one form look alike, and only their references tell them apart.
    """
    examples = [each for _, block in scan(store, dataset, numbers, plain_examples, "reading") for each in block]
    first = first_alike(store, (blob for each in examples for blob in blobs_in(each)))

    def key(example: Any) -> str:
        return functools.reduce(lambda text, blob: text.replace(blob, first[blob]), blobs_in(example), spelled(example))

    return _first_with(as_keys(list(map(key, examples))))


def lowest_hashes(keys: Entries, count: int) -> Mask:
    """A row's chance depends on its input alone, so new rows displace old ones, and change nothing else."""
    kept = np.zeros(len(keys), bool)
    kept[np.argsort(sorting.heads(keys), kind="stable")[:count]] = True
    return kept
