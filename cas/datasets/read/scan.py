"""A pass over a stored dataset's examples, on all cores."""

import contextlib
import json
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np

from cas.datasets.mapping.extract import Examples, extract
from cas.datasets.mapping.fields import Mapping
from cas.datasets.read.dataset import Dataset
from cas.datasets.read.lookup import unicode_mismatch
from cas.datasets.read.spreading import map_rows
from cas.errors import DamagedError
from cas.identity.text import UNICODE_VERSION
from cas.store import sorting
from cas.store.catalogue.tables import Table, number_key
from cas.store.rows import row_index
from cas.store.rows.index_entry import ENTRY_BYTES, ID_BYTES
from cas.store.rows.row_reader import Numbers, batches_of, load_numbers, read_blocks
from cas.store.store import Store
from cas.support.parallel import Workers

R = TypeVar("R")


def examples_of(lines: bytes, mapping: Mapping) -> Examples:
    examples = extract(lines, mapping)
    if len(examples.kept) < examples.total:
        cause = examples.problems[0].cause if examples.problems else "it is blank"
        raise DamagedError(f"a stored row cannot be read: {cause}")
    return examples


def _work(function: Callable[[Examples], R], mapping: Mapping, with_ids: bool, lines: bytes) -> tuple[R, bytes]:
    examples = examples_of(lines, mapping)
    return function(examples), examples.ids() if with_ids else b""


def scan(
    store: Store, dataset: Dataset, numbers: Numbers, function: Callable[[Examples], R], label: str
) -> Generator[tuple[bytes, R], None, None]:
    """Blocks of the given rows, in order, each with what `function` makes of its examples in a worker."""
    foreign, total = _foreign_unicode(store, numbers), dataset.contents.size * len(numbers) // max(dataset.rows, 1)
    with Workers(__name__) as workers:
        workers.expect(total)
        blocks = read_blocks(store, numbers)
        work, done = partial(_work, function, dataset.mapping, bool(foreign)), 0
        with contextlib.closing(workers.map(work, blocks, len)) as results:
            for lines, (result, ids) in results:
                _check_ids(store, foreign, ids)
                store.reporter.progress(label, done := done + len(lines), total)
                yield lines, result


def scan_results(
    store: Store, dataset: Dataset, numbers: Numbers, function: Callable[[Examples], R], label: str
) -> Iterator[R]:
    """`scan` for a caller that needs no rows, so that it can run on a cluster."""
    foreign, total = _foreign_unicode(store, numbers), dataset.contents.size * len(numbers) // max(dataset.rows, 1)
    work, done = partial(_work, function, dataset.mapping, bool(foreign)), 0
    with Workers(__name__) as workers, contextlib.closing(map_rows(store, numbers, work, workers, total)) as results:
        for count, (result, ids) in results:
            _check_ids(store, foreign, ids)
            store.reporter.progress(label, done := done + count, len(numbers))
            yield result


def _foreign_unicode(store: Store, numbers: Numbers) -> str | None:
    batches = batches_of(numbers)
    with store.read() as txn:
        versions = {known["unicode"] for batch in batches if (known := txn.load(Table.BATCHES, number_key(batch)))}
    return min(versions - {UNICODE_VERSION}, default=None)


def scan_lines(store: Store, dataset: Dataset, function: Callable[[bytes], R], workers: Workers) -> Iterator[R]:
    """What `function` makes of each block of all the rows, in order. It must give away none of their text."""
    workers.expect(dataset.contents.size)
    done = 0
    with contextlib.closing(workers.map(function, stored_blocks(store, dataset), len)) as results:
        for lines, result in results:
            store.reporter.progress("reading", done := done + len(lines), dataset.contents.size)
            yield result


def stored_blocks(store: Store, dataset: Dataset) -> Iterator[bytes]:
    """For rows that stay in the store. Any others pass the gate."""
    return read_blocks(store, load_numbers(store, dataset.contents))


def _check_ids(store: Store, foreign: str | None, ids: bytes) -> None:
    """Under other Unicode tables, ours must be those that were stored."""
    if foreign is None:
        return
    with store.read() as txn:
        files = [sorting.Sorted.of_file(file) for file in row_index.open_parts(store, txn)]
    starts = sorting.prefixes(np.frombuffer(ids, "S32"), ID_BYTES)
    if not sorting.find_last(files, starts, ENTRY_BYTES)[0].all():
        raise unicode_mismatch(foreign)


def plain_examples(examples: Examples) -> list[dict[str, Any]]:
    return [dict(zip(("input", "reference"), json.loads(text)[1:], strict=True)) for text in examples.canonical]
