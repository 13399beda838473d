"""Working out a file's traces as it is added."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from cas.datasets.ingest.slots import Fillings, Scored, fillings_of, row_keys
from cas.datasets.mapping.extract import Examples
from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.paths import dotted_name
from cas.datasets.read.dataset import load_joined
from cas.datasets.read.scan import scan
from cas.errors import BadInputError
from cas.formats.blocks import Problem
from cas.graph.trace_table import ENTRIES_PER_CHUNK, ENTRY
from cas.identity import bulk
from cas.identity.text import normalize_value
from cas.store import sorting
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.contents import RowList
from cas.store.rows.row_reader import load_numbers
from cas.store.sorting import Entries, Sorter, field, firsts, prefixes
from cas.store.store import Store
from cas.support.parallel import on_threads

_INPUT_BYTES = 16
_PART_TYPES = ("text", "output_text", "reasoning", "thinking", "tool_use", "function_call")


def _inputs(examples: Examples) -> Entries:
    return np.frombuffer(b"".join(bulk.input_keys(examples.inputs)), f"S{_INPUT_BYTES}")


def _inputs_and_ids(examples: Examples) -> Entries:
    return sorting.join_fields(_inputs(examples), np.frombuffer(examples.ids(), "S32"))


class Traced(NamedTuple):
    entries: Entries
    """With positions that count from the start of their block."""
    unmatched: list[Problem]
    fillings: Fillings | None


def _are_parts(outputs: list[Any]) -> bool:
    """Whether a list is one answer in pieces: blocks of content, turns of a chat, or a likelihood for each choice."""
    if len(outputs) < 2 or type(outputs[0]) is str:
        return False
    if all(type(each) is dict for each in outputs):
        roles = {str(each.get("role")) for each in outputs}
        return len(roles) > 1 or any(each.get("type") in _PART_TYPES for each in outputs)
    pairs = (each[0] if type(each) is list and len(each) == 1 else each for each in outputs)
    return all(type(pair) is list and len(pair) == 2 and str(pair[1]) in ("True", "False") for pair in pairs)


class Tracer:
    """Goes to the workers. With `against`, it carries that dataset's inputs and example ids.

    Rows that are not `new` were accepted by some release, so nothing in them is questioned.
    """

    def __init__(self, store: Store, mapping: Mapping, *, new: bool, scored: Scored = None) -> None:
        assert mapping.traces is not None
        self._mapping, self._is_new, self._scored = mapping, new, scored
        self._run = mapping.traces["run"].encode()
        self._known: Entries | None = None
        if against := mapping.traces["against"]:
            rows = load_joined(store, against)
            blocks = scan(store, rows, np.sort(load_numbers(store, rows.contents)), _inputs_and_ids, "reading")
            self._known = sorting.sort_distinct(np.concatenate([np.empty(0, "S48"), *(found for _, found in blocks)]))

    def __call__(self, examples: Examples) -> Traced:
        ids, rows, unmatched = self._join(examples)
        outputs, contexts, repeats = (
            [column[row] for row in rows] if unmatched else column for column in examples.traces
        )
        if list in set(map(type, outputs)):
            listed = [output if type(output) is list else [output] for output in outputs]
            if self._is_new and any(map(_are_parts, listed)):
                field_name = dotted_name(self._mapping.trace_paths()["output"], quote=True)
                raise BadInputError(
                    f"the output field {field_name!r} lists the parts of one answer, which would count as repeats",
                    f"name one part, as in --output '{field_name}[-1]'; or, for an evaluator's log, give no --output",
                )
            which = [index for index, output in enumerate(listed) for _ in output]
            repeats = [first + n for first, output in zip(repeats, listed, strict=True) for n in range(len(output))]
            outputs, contexts = [one for output in listed for one in output], [contexts[index] for index in which]
            ids, rows = ids[which], [rows[index] for index in which]
        tails = bulk.encode_all(zip(outputs, contexts, strict=True))
        for index in () if examples.is_normal else bulk.maybe_not_normal(tails):
            tails[index] = bulk.encode(normalize_value((outputs[index], contexts[index])))
        names = bulk.hex_texts(ids)
        texts = bulk.trace_texts(names, self._run, repeats, tails)
        entries = sorting.join_fields(
            np.frombuffer(bulk.digests(texts), "S32"),
            ids,
            np.frombuffer(b"".join(map(xxh3_128_digest, map(bytes.__add__, names, tails))), "S16"),
            np.array(repeats, ">u4"),
            np.array(rows, ">u8"),
        )
        keys = row_keys(self._mapping, self._scored, b"".join(examples.lines)) if self._is_new else None
        return Traced(sorting.sort_distinct(entries), unmatched, None if keys is None else fillings_of(entries, keys))

    def _join(self, examples: Examples) -> tuple[Entries, Sequence[int], list[Problem]]:
        """The example of each row that has just one, those rows, and the others."""
        if self._known is None:
            return np.frombuffer(examples.ids(), "S32"), range(len(examples.lines)), []
        inputs = _inputs(examples)
        low = np.searchsorted(self._known, inputs.astype(self._known.dtype))
        counts = np.searchsorted(self._known, sorting.join_fields(inputs, np.full(len(inputs), b"\xff" * 32))) - low
        unmatched = [
            Problem(examples.kept[row], f"its input matches {counts[row] or 'none'} of the examples")
            for row in np.flatnonzero(counts != 1).tolist()
        ]
        return (
            field(self._known[low[counts == 1]], _INPUT_BYTES, "S32"),
            np.flatnonzero(counts == 1).tolist(),
            unmatched,
        )


class TraceTableWriter:
    def __init__(self, store: Store) -> None:
        self._sorter, self._count = Sorter(store), 0
        self._lasts: list[str] = []
        self.fillings: list[Fillings] = []

    def add(self, traced: Traced, first_row: int) -> None:
        if traced.fillings is not None:
            traced.fillings["position"] += first_row
            self.fillings.append(traced.fillings)
        entries = traced.entries.copy()
        field(entries, ENTRY.size - 8, ">u8")[:] += np.uint64(first_row)
        self._sorter.add(entries)

    def finish(self, chunks: ChunkWriter, rows: RowList) -> RowList:
        stored = list(chain.from_iterable(on_threads(chunks.put_all, self._pieces())))
        return rows._replace(traces=self._count, trace_chunks=stored, trace_lasts=self._lasts)

    def _pieces(self) -> Iterator[list[bytes]]:
        for entries in sorting.merge(self._sorter.parts):
            are_distinct = firsts(sorting.heads(entries)).all()
            self._count += len(entries) if are_distinct else int(np.count_nonzero(firsts(prefixes(entries, 32))))
            starts = range(0, len(entries), ENTRIES_PER_CHUNK)
            pieces = [entries[start : start + ENTRIES_PER_CHUNK].tobytes() for start in starts]
            self._lasts += [piece[-ENTRY.size :][:8].hex() for piece in pieces]
            yield pieces
