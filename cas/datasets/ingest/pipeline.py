"""The one path by which rows enter a store."""

import contextlib
import shlex
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from blake3 import blake3

from cas.datasets.erased import matcher_of
from cas.datasets.ingest.identify import ERASED, Identified, identify
from cas.datasets.ingest.known_rows import KnownRows, identified
from cas.datasets.ingest.named_files import NamedFiles
from cas.datasets.ingest.staged import FileRows, Late, LateFieldsError, Skipped, StagedDataset
from cas.datasets.ingest.tracing import Tracer, TraceTableWriter
from cas.datasets.mapping.fields import Mapping, lacking_input
from cas.datasets.mapping.paths import FieldPath, Operation, dotted_name, follow
from cas.datasets.mapping.recognise import Choice, Fields, choose, is_whole_row, misspellings, suggestion
from cas.errors import BadInputError, DamagedError, ErasedError
from cas.formats.blocks import Block, Problem, RowSource, UnreadableError
from cas.formats.jsonl import first_rows
from cas.graph import erasures
from cas.store import sorting
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.rows.index_entry import KEY_BYTES
from cas.store.rows.row_reader import Numbers
from cas.store.rows.row_writer import RowBlock, RowListWriter, RowWriter, row_seed
from cas.store.sorting import Entries
from cas.store.store import Store
from cas.support.parallel import Workers

_SAMPLE_ROWS = 1000
_SAMPLE_BYTES = 8 << 20
_LEAST_BYTES_TO_RECOGNISE = 4 << 20

Attach = Callable[[Choice, list[dict[str, Any]], Iterator[tuple[int, Block]]], Iterator[tuple[int, Block]]]
"""Given the first rows, it stores the files that blocks name. Each block comes with the number of its source."""


def _raise(error: UnreadableError) -> tuple[bytes, list[Problem]]:
    raise error


class Ingest:
    """Reads one dataset from its sources. `late` is what an earlier attempt came across."""

    def __init__(
        self,
        store: Store,
        sources: Sequence[RowSource],
        asked: Fields,
        last: Mapping | None,
        skip_invalid: bool,
        late: Late,
    ) -> None:
        self._store, self._sources, self._skip_invalid = store, sources, skip_invalid
        self._reader, self._scored, self._last = self._blocks(), asked.scored, last
        self._head: list[tuple[int, Block]] = []
        self._sample = self._read_sample()
        self._fields = list(dict.fromkeys(chain(chain.from_iterable(self._sample), late.fields)))
        self._sparse = list(late.sparse)
        self._choose = partial(choose, asked, last, sample=self._sample, sparse=self._sparse)
        self.choice: Choice = self._choose(self._fields)
        self._misspellings = misspellings(self.choice.mapping, self._fields, self._sample)
        self._files = [FileRows(source.unit) for source in sources]
        self._last_gap, self._gap_lines = [0] * len(sources), [0] * len(sources)
        self._skipped: list[Skipped] = []
        self._unmatched: list[Skipped] = []
        self._present: set[FieldPath] = set()

    def run(self, workers: Workers, rows: RowWriter, chunks: ChunkWriter, attach: Attach | None) -> StagedDataset:
        try:
            head = (self._head.pop(0) for _ in range(len(self._head)))
            blocks: Iterator[tuple[int, Block]] = chain(head, self._reader)
            return self._run(workers, rows, chunks, attach(self.choice, self._sample, blocks) if attach else blocks)
        finally:
            self._reader.close()
            for source in self._sources:  # this also explains a row that was only half written
                if source.file is not None:
                    source.file.check_unchanged()

    def _run(
        self, workers: Workers, rows: RowWriter, chunks: ChunkWriter, blocks: Iterator[tuple[int, Block]]
    ) -> StagedDataset:
        mapping = self.choice.mapping
        named = NamedFiles(mapping.files)
        as_json = mapping.to_json()
        watched = self.choice.telling_fields().difference(self._fields).union(self._misspellings)
        tracer = Tracer(self._store, mapping, new=True, scored=self._scored) if mapping.traces else None
        traces = TraceTableWriter(self._store)
        erased = matcher_of(self._store)
        work = partial(identify, mapping, watched, seed := row_seed(self._store, as_json), tracer, True, erased)
        first, known = list(islice(blocks, 2)), None  # one may be just the first line
        size = sum(source.file.size or 0 for source in self._sources if source.file)
        if first and size >= _LEAST_BYTES_TO_RECOGNISE and not tracer and self._may_skip_rows():

            def first_keys() -> Entries:
                return np.empty(0, "S1") if isinstance(found := work(first[-1]), Problem) else found.arrays()[1]

            known = KnownRows.if_worthwhile(
                self._store, rows, as_json, seed, watched, size, None if mapping == self._last else first_keys
            )
        workers.expect(0 if known else size)
        digest, listed, id_heads = blake3(), RowListWriter(chunks.put), bytearray()
        size = normalized = new_rows = new_examples = 0
        verbatim = len(self._sources) == 1 and self._sources[0].reading == "jsonl" and not mapping.files
        with (
            ThreadPoolExecutor(1) as hasher,
            contextlib.closing(identified(workers, work, chain(first, blocks), known)) as results,
        ):
            hashing = hasher.submit(digest.update, b"")
            for index, block, outcome, numbers in results:
                result = self._account(index, outcome)
                lines = block.payload if result.lines is None else result.lines
                verbatim &= lines is block.payload
                hashing.result()
                hashing = hasher.submit(digest.update, lines)
                named.add(lines)
                size += len(lines)
                normalized += int(np.count_nonzero(result.normalized))
                if result.traced:
                    traces.add(result.traced, first_row=len(id_heads) // 8)
                if lines:
                    own = RowBlock(lines, *result.arrays(), result.normalized, watched - result.unexpected)
                    stored = rows.put(own, as_json) if numbers is None else rows.put_others(own, numbers, as_json)
                    listed.extend(stored.numbers)
                    id_heads += sorting.heads(own.keys).data
                    new_rows += stored.new_rows
                    new_examples += stored.new_examples
                self._report_progress(index, size)
        self._check_complete()
        ids = np.frombuffer(id_heads, np.uint64)
        ids.sort()
        contents = listed.finish(size=size, examples=int(np.count_nonzero(sorting.firsts(ids))))
        if tracer is not None:
            contents = traces.finish(chunks, contents)
            if not contents.traces:
                file, line, unit, cause = self._unmatched[0]
                raise BadInputError(f"no row joins the dataset; {file}, {unit} {line}: {cause}", "check --input")
        verbatim &= self._sources[0].file is not None and self._sources[0].file.size == size
        return StagedDataset(
            self.choice,
            digest.hexdigest(),
            contents,
            self._files,
            normalized,
            new_rows,
            new_examples,
            self._skipped,
            self._unmatched,
            verbatim,
            self._fields,
            suggestion(self._fields, self._sample) if is_whole_row(mapping) else [],
            fillings=traces.fillings,
            named=named,
        )

    def _may_skip_rows(self) -> bool:
        """Not if one might be the first with some field, or an erasure has yet to take it."""
        with self._store.read() as txn:
            is_erasing = erasures.ids(txn) != erasures.ids(txn, erasures.Stage.WIPED)
        return not is_erasing and all(
            self._in_sample(path) for role, path in self.choice.mapping.roles() if role != "input"
        )

    def _blocks(self) -> Generator[tuple[int, Block], None, None]:
        for index, source in enumerate(self._sources):
            try:
                with contextlib.closing(source.blocks()) as blocks:
                    yield from ((index, block) for block in blocks)
            except UnreadableError as error:
                yield index, Block(error, 0, _raise)  # in its turn, when we know the line
                return

    def _read_sample(self) -> list[dict[str, Any]]:
        sample: list[dict[str, Any]] = []
        for item in self._reader:
            self._head.append(item)
            with contextlib.suppress(UnreadableError):
                sample += first_rows(item[1], 2 * _SAMPLE_ROWS)
            if len(sample) >= _SAMPLE_ROWS or sum(block.size for _, block in self._head) >= _SAMPLE_BYTES:
                break
        return sample

    def _account(self, index: int, result: Identified | Problem) -> Identified:
        """Follow the lines of a source, and stop at the first reason to."""
        source, read = self._sources[index], self._files[index]
        first_line = read.rows + self._gap_lines[index] + 1

        def failure(problem: Problem, hint: str | None) -> BadInputError:
            place = f"{source.label}, {source.unit} {first_line + problem.line}"
            return BadInputError(f"{place}: {problem.cause}", problem.hint or hint)

        if isinstance(result, Problem):
            raise failure(result, None)
        self._check_unexpected(source, result.unexpected)
        self._check_lacking(source, result.problems)
        for problem in result.problems:
            if problem.cause.startswith(ERASED) and not self._skip_invalid:
                raise ErasedError(failure(problem, None).message, "take it out, or leave it out with --skip-invalid")
            if not (self._skip_invalid or problem.is_expected):
                raise failure(problem, self._hint(problem))
            self._skipped.append(Skipped(source.label, first_line + problem.line, source.unit, problem.cause))
        for line, cause, *_ in result.traced.unmatched if result.traced else ():
            self._unmatched.append(Skipped(source.label, first_line + line, source.unit, cause))
        for before, length in result.gaps():
            read.gaps += (read.rows + before - self._last_gap[index], length)
            self._last_gap[index] = read.rows + before
            self._gap_lines[index] += length
        read.rows += len(result.keys) // KEY_BYTES
        self._present |= result.present
        return result

    def _hint(self, problem: Problem) -> str:
        inputs = self.choice.mapping.input
        if problem.cause.startswith("the input field") and not all(map(self._in_sample, inputs)):
            return f"name the input with --input; {self._list_fields()}"
        if len(inputs) > 1 and (name := lacking_input(problem.cause)) in list(map(dotted_name, inputs[1:])):
            blank = Operation("else", "" if name == "input" else None)
            looser = tuple((*path, blank) if dotted_name(path) == name else path for path in inputs)
            flags = shlex.join(self.choice.mapping._replace(input=looser, traces=None).flags())
            return f"if a row may lack that field, give {flags}; or leave out bad rows with --skip-invalid"
        if role := next((flag for flag in ("group", "tag") if f" {flag} " in problem.cause), None):
            return f"mend that row, or take no such field: --{role.replace('tag', 'tags')} ''"
        return "mend that row, or leave out bad rows with --skip-invalid"

    def _in_sample(self, path: FieldPath) -> bool:
        return (len(path) == 1 and path[0] in self._fields) or any(
            follow(row, path) is not None for row in self._sample
        )

    def _list_fields(self) -> str:
        return f"the rows have {', '.join(map(shlex.quote, self._fields[:30]))}"

    def _check_unexpected(self, source: RowSource, unexpected: set[str]) -> None:
        for field in sorted(unexpected & self._misspellings.keys()):
            raise BadInputError(
                f"{source.label}: some rows have {field!r} where others have {self._misspellings[field]!r}",
                "spell it the same way in every row and shard",
            )
        if late := sorted(unexpected.difference(self._fields)):
            self._fields += late
            self._choose_again(
                f"{source.label}: later rows have {', '.join(map(repr, late))}, which the first rows lack"
            )

    def _check_lacking(self, source: RowSource, problems: list[Problem]) -> None:
        lacking = {lacking_input(problem.cause) for problem in problems} if self.choice.origin == "recognised" else ()
        if late := sorted(name for name in lacking if name and name not in self._sparse):
            self._sparse += late
            self._choose_again(
                f"{source.label}: later rows lack {', '.join(map(repr, late))}, which the first rows have"
            )

    def _choose_again(self, cause: str) -> None:
        if (better := self._choose(self._fields).mapping) != self.choice.mapping:
            hint = f"give the mapping yourself: {shlex.join(better.flags())}"
            raise LateFieldsError(cause, hint, Late(self._fields, self._sparse))

    def _check_complete(self) -> None:
        labels = ", ".join(source.label for source in self._sources)
        if not any(read.rows for read in self._files):
            if not self._skipped:
                raise BadInputError(f"{labels}, line 1: the file is empty: it has no rows")
            file, line, unit, cause = self._skipped[0]
            raise BadInputError(f"{labels}: every row is bad; the first is {file}, {unit} {line}: {cause}")
        for role, path in self.choice.mapping.roles():
            if role != "input" and path not in self._present and not self._in_sample(path):
                raise BadInputError(
                    f"{labels}: no row has the {role} field {dotted_name(path)!r}",
                    f"name another with --{role}, or none with --{role} ''; {self._list_fields()}",
                )

    def _report_progress(self, index: int, size: int) -> None:
        sizes = [source.file.size if source.file else None for source in self._sources]
        file = self._sources[index].file
        if file is None or None in sizes:
            self._store.reporter.progress("adding", size, None)
        else:
            done = sum(filter(None, sizes[:index])) + (file.position() or 0)
            self._store.reporter.progress("adding", done, sum(filter(None, sizes)))


def ingest_clean(
    store: Store, workers: Workers, rows: RowWriter, blocks: Iterable[bytes], mapping: Mapping
) -> Iterator[Numbers]:
    """For blocks in which every line must be a row, just as it stands."""
    as_json = mapping.to_json()
    watched = frozenset(misspellings(mapping, (), ()))
    work = partial(identify, mapping, watched, row_seed(store, as_json), None, False, None)
    items = ((0, Block(lines, len(lines))) for lines in blocks)
    with contextlib.closing(workers.map(work, items, lambda item: item[1].size)) as results:
        for (_, block), result in results:
            if isinstance(result, Problem) or result.lines is not None:
                raise DamagedError("some rows are not rows of their dataset")
            yield rows.put(
                RowBlock(block.payload, *result.arrays(), result.normalized, watched - result.unexpected), as_json
            ).numbers
