"""`grep`: the rows and lines that match. Only those pass the gate."""

import codecs
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import PurePath
from typing import NamedTuple, TypedDict

import numpy as np

from cas.access.resolving import resolve
from cas.access.writing import log_tables, readable_files
from cas.curation.patterns import Pattern
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.spreading import map_rows, on_cluster
from cas.errors import BadInputError, NotFoundError, UsageError
from cas.files.blobs import read_blob, with_small_bytes
from cas.formats import detect
from cas.formats.checkpoints import is_checkpoint
from cas.graph import names, objects, ref_names, refs
from cas.graph.forms import Bytes, Folder, JsonLines
from cas.graph.target import Target, target_of
from cas.identity.bulk import split_lines
from cas.splits.gate import Gate
from cas.store.locks.leases import holding
from cas.store.rows.lines import Indexes
from cas.store.rows.row_reader import load_numbers, read_blocks
from cas.store.rows.row_sets import RowValues
from cas.store.sorting import distinct
from cas.store.store import Store
from cas.support.parallel import Workers

_UNSEEN, _NO, _YES = range(3)
_PACKED = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".zip", ".tar", ".tgz")
_LONGEST_LINE = 8 << 20


class GrepOptions(TypedDict, total=False):
    ignore_case: bool
    fixed: bool
    all: bool
    """Every version of every ref, and files too."""
    salt: str | None
    purpose: str | None
    scheduler: str | None


class Line(NamedTuple):
    number: int
    """Counts from 1."""
    text: str | None
    """A row as JSON. None in a binary file."""


class Matches(NamedTuple):
    """In one dataset or file."""

    name: str
    count: int  # type: ignore[assignment]
    lines: Iterable[Line]
    """Those of a dataset are read as they are asked for, until the next `Matches` is."""


def grep(store: Store, text: str, given: Sequence[str], options: GrepOptions) -> Iterator[Matches]:
    pattern = Pattern(text, options.get("ignore_case", False), options.get("fixed", False))
    gate, everything = Gate(store, "grep", options.get("purpose")), options.get("all", False)
    targets = _targets(store, gate, given, everything, options.get("salt"))

    def search() -> Iterator[Matches]:
        with Workers(Pattern.__module__) as workers, on_cluster(store, options.get("scheduler")) as spread:
            searching = _Searching(spread, gate, pattern, workers, with_files=everything or bool(given))
            for name, target in targets.items():
                with holding(store, target.needs):
                    yield from searching.within(name, target, is_named=bool(given) and not everything)

    return search()


def _targets(store: Store, gate: Gate, given: Sequence[str], everything: bool, salt: str | None) -> dict[str, Target]:
    found: dict[str, Target] = {}
    with store.read() as txn:
        chosen = [ref_names.lookup(txn, name) for name in given] if given else refs.all_named_by_users(txn)
        versions = [v for ref in chosen if ref for v in (refs.newest_first(txn, ref.ref) if everything else [ref])]
        found |= {
            ref_names.label(txn, v): target_of(v) for v in versions if not v.removed and (everything or not given)
        }
    for name in (name for name in given if name not in found):
        found[name] = resolve(store, name, salt, locks=gate)
        gate.require_purpose(name, found[name].id)
    return found


class _Searching:
    """Versions share most of their rows, and each row is searched once."""

    def __init__(self, store: Store, gate: Gate, pattern: Pattern, workers: Workers, with_files: bool) -> None:
        self._store, self._gate, self._pattern, self._workers = store, gate, pattern, workers
        self._with_files, self._rows, self._work = with_files, RowValues(np.uint8), pattern.rows_in
        self._clean = set[tuple[str, str]]()

    def within(self, name: str, target: Target, is_named: bool, path: str = "") -> Iterator[Matches]:
        with self._store.read() as txn:
            target = names.sole_output(txn, target) if not path else target
            form = target.form_if_any(txn)
        file_name = path or target.output or target.inner_path or (target.version and target.version.source) or ""
        try:
            if isinstance(form, JsonLines):
                yield from self._in_rows(name, form)
            elif isinstance(form, Folder) and (self._with_files or not form.has_only_blobs):
                yield from self._in_folder(name + ("/" if path or target.output else ":"), form)
            elif isinstance(form, Bytes) and self._with_files:
                yield from self._in_file(name, form.id, file_name)
            elif is_named:
                raise UsageError(f"{name} is a {target.kind}, which has neither rows nor files")
        except NotFoundError:
            if is_named:
                raise
            self._store.reporter.notice(f"warning: {name} is not searched, since the store lacks its bytes")

    def _in_folder(self, prefix: str, form: Folder) -> Iterator[Matches]:
        small = with_small_bytes(self._store, (id for id, _ in form.entries.values()))
        for (inner, (id, _)), data in zip(form.entries.items(), small, strict=True):
            if data is not None and self._with_files:
                yield from self._in_file(prefix + inner, id, inner, data)
                continue
            with self._store.read() as txn:
                part = Target(id, objects.kind_of(txn, id) or "")
            yield from self.within(prefix + inner, part, False, inner)

    def _in_rows(self, name: str, form: JsonLines) -> Iterator[Matches]:
        ids = readable_files(self._store, name, list(form.datasets)) if form.are_traces else form.datasets
        if not self._gate.has_purpose and any(map(self._gate.is_test_pile, ids)):
            self._store.reporter.notice(f"warning: {name} is not searched, since a test pile needs --purpose")
            return
        wanted, starts, start = [], [], 0
        for id in ids:
            dataset = load_dataset(self._store, id)
            if len(positions := self._matching(load_numbers(self._store, dataset.contents), dataset.contents.size)):
                wanted.append((id, positions))
                starts.append(start)
            start += dataset.rows
        if not wanted:
            return
        self._gate.apart.add(name)
        parts = self._gate.parts(name, wanted)
        numbers = (
            number for (_, at), start in zip(wanted, starts, strict=True) for number in (at + start + 1).tolist()
        )
        texts = (
            line[:-1].decode(errors="replace")
            for part in parts
            for lines in part.blocks()
            for line in split_lines(lines)
        )
        yield Matches(name, sum(map(len, parts)), map(Line, numbers, texts))

    def _matching(self, numbers: np.ndarray, size: int) -> Indexes:
        fresh, start = distinct(numbers[self._rows.get(numbers) == _UNSEEN]), 0
        found = np.full(len(fresh), _NO, np.uint8)
        is_quick = self._store.cluster or self._pattern.is_quick(next(read_blocks(self._store, fresh[:1000]), b""))
        size, workers = size * len(fresh) // max(len(numbers), 1), None if is_quick else self._workers
        with contextlib.closing(map_rows(self._store, fresh, self._work, workers, size)) as results:
            for count, rows in results:
                found[start + np.array(rows, np.intp)] = _YES
                self._store.reporter.progress("searching", start := start + count, len(fresh))
        self._rows.set(fresh, found)
        return np.flatnonzero(self._rows.get(numbers) == _YES)

    def _in_file(self, name: str, blob: str, path: str, data: bytes | None = None) -> Iterator[Matches]:
        if (key := (blob, "".join(PurePath(path).suffixes))) in self._clean or is_checkpoint(path):
            return
        is_packed = path.lower().endswith(_PACKED) or detect.format_of(path) in ("parquet", "arrow", "excel")
        is_plain = not is_packed and detect.format_of(path) != "jsonl"
        pieces = read_blob(self._store, blob) if data is None else iter([data])
        if is_plain and (head := next(pieces, b"")):
            pieces = chain([head], pieces)
            if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                pieces = (text.encode() for text in codecs.iterdecode(pieces, "utf-16", "replace"))
        found = {"": self._in_text(pieces)} if is_plain else self._unpacked(name, pieces, path)
        if not any(found.values()):
            self._clean.add(key)
            return
        log_tables(self._store, self._gate, name, blob)
        yield from (Matches(name + inner, len(lines), lines) for inner, lines in found.items() if lines)

    def _unpacked(self, name: str, pieces: Iterator[bytes], path: str) -> dict[str, list[Line]]:
        from cas.files.unpacking import pieces_of

        found: dict[str, dict[int, Line]] = {}
        for inner, block, first, *_ in pieces_of(path, pieces):
            lines = found.setdefault(inner.removeprefix(path), {})
            if block is None:
                self._store.reporter.notice(
                    f"warning: {name}{inner.removeprefix(path)} is not text, and is not searched"
                )
                continue
            own = self._in_json(block.data) if block.are_rows else self._in_text([block.data])
            lines |= {
                first + line.number: line._replace(number=first + line.number)
                for line in own
                if first + line.number not in lines
            }
        return {inner: list(lines.values()) for inner, lines in found.items()}

    def _in_json(self, data: bytes) -> list[Line]:
        rows = [(at, line) for at, line in enumerate(data.split(b"\n"), 1) if line.strip()]
        try:
            matching = self._work(b"".join(line + b"\n" for _, line in rows))
        except BadInputError:  # it is only named as rows
            return self._in_text([data])
        return [Line(rows[at][0], rows[at][1].decode(errors="replace").rstrip("\r")) for at in matching]

    def _in_text(self, pieces: Iterable[bytes]) -> list[Line]:
        found, rest, number, is_binary, search = [], b"", 0, False, self._pattern.regex.search
        for piece in chain(pieces, [None]):
            is_binary |= b"\0" in (piece or b"")
            data, end, rest = (rest + piece).rpartition(b"\n") if piece is not None else (rest, rest, b"")
            if len(rest) > _LONGEST_LINE:
                data, end, rest = data + end + rest, b"\n", rest[-1000:]
            text = data.decode(errors="replace").removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\r")
            if end and search(text):
                found += [Line(number + at, line) for at, line in enumerate(text.split("\n"), 1) if search(line)]
            number += text.count("\n") + 1 if end else 0
        return [line._replace(text=None) for line in found] if is_binary else found
