"""Searching datasets and files for all that a pass wants. Each is searched once."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from cas.auditing.wanted import Hit, Looked, Probe
from cas.auditing.wanted_files import WantedFiles
from cas.datasets.mapping.fields import Mapping
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.places import Places
from cas.datasets.read.spreading import map_rows, shared
from cas.errors import NotFoundError
from cas.files.blobs import read_blob
from cas.files.unpacking import Block, Piece, pieces_of
from cas.formats.blocks import BLOCK_BYTES
from cas.formats.media import is_media
from cas.graph import erasures, objects
from cas.identity.files import FILE_IN_ROW
from cas.matching.paraphrases import LEAST_COSINE, Embedder
from cas.store.rows.row_reader import load_numbers, read_blocks
from cas.store.store import Store
from cas.support.parallel import Workers
from cas.support.sharing import Shared

R = TypeVar("R")


class Source(NamedTuple):
    sort: Literal["rows", "blob", "outside", "record"]
    key: str
    """An id, a path, or the record's JSON."""
    name: str = ""


class Located(NamedTuple):
    hit: Hit
    place: str
    row: int
    """In a dataset, its position."""


@dataclass
class Found:
    hits: list[dict[int, Located]]
    """For each `Wanted`, by item."""
    read: set[str] = field(default_factory=set)
    unread: list[str] = field(default_factory=list)
    """The names of files."""
    media: list[str] = field(default_factory=list)
    """Those in which only files were sought, and no text."""
    is_gone: bool = False
    has_prose: bool = False
    has_unreadable_rows: bool = False


def _of_rows(work: Callable[[Piece], R], mapping: Mapping, lines: bytes) -> R:
    return work(Piece("", Block(lines, True, mapping)))


def _look(probe: Shared[Probe], piece: Piece) -> Looked | None:
    return piece.block and probe.value.look(piece.block)


class Searcher:
    def __init__(
        self, store: Store, probe: Probe, files: list[WantedFiles], workers: Workers, embedder: Embedder | None
    ) -> None:
        self.files = files
        self._store, self._workers, self._embedder = store, workers, embedder
        self.probe = shared(store, probe)
        self._look = partial(_look, self.probe)
        self._found: dict[Source, Found] = {}
        self.rows_checked = self.files_checked = 0

    def look_at_media(self, sources: Iterable[Source]) -> None:
        """Stored pictures and sounds go by the thousand, and most need no reading."""
        fresh = [x for x in dict.fromkeys(sources) if x.sort == "blob" and is_media(x.name) and x not in self._found]
        held = self._store.read_each(lambda txn, source: objects.has_contents(txn, source.key), fresh)
        for source, is_held in zip(fresh, held, strict=True):
            self._found[source] = Found([{} for _ in self.files], media=[source.name] * is_held, is_gone=not is_held)
        for number, files in ((number, files) for number, files in enumerate(self.files) if files.count):
            for hit in files.in_blobs([source.key for source in fresh]):
                _keep(self._found[source := fresh[hit.line]].hits[number], Located(hit, source.name, 0))
            for source in (source for source in fresh if source.key in files.too_large):
                self._found[source].unread = [source.name]
        self.files_checked += len(fresh) * any(files.count for files in self.files)

    def is_erased(self, source: Source) -> bool:
        with self._store.read() as txn:
            return erasures.fate_of(txn, source.key) is not None

    def search(self, source: Source) -> Found:
        if source not in self._found:
            self._found[source] = found = Found([{} for _ in self.probe.value.wanted])
            try:
                self._search(source, found)
            except NotFoundError:
                found.is_gone = True
        return self._found[source]

    def map(self, work: Callable[[Piece], R], source: Source) -> Iterator[tuple[Piece, R]]:
        """A piece of a dataset comes without its rows, unless files must be sought in them here."""
        done = 0
        if source.sort == "rows" and not any(files.count for files in self.files):
            dataset = load_dataset(self._store, source.key)
            numbers, own = (
                np.sort(load_numbers(self._store, dataset.contents)),
                partial(_of_rows, work, dataset.mapping),
            )
            with contextlib.closing(
                map_rows(self._store, numbers, own, self._workers, dataset.contents.size)
            ) as blocks:
                for count, result in blocks:
                    yield Piece("", None, done), result
                    if (done := done + count) < len(numbers):
                        self._store.reporter.progress("auditing", done, len(numbers))
            return
        with contextlib.closing(self._workers.map(work, self._pieces(source), _size)) as results:
            for piece, result in results:
                if (done := done + _size(piece)) > BLOCK_BYTES:
                    self._store.reporter.progress("auditing", done, None)
                yield piece, result

    def _search(self, source: Source, found: Found) -> None:
        order = places = None
        if source.sort == "rows":
            dataset = load_dataset(self._store, source.key)
            order = np.argsort(load_numbers(self._store, dataset.contents), kind="stable")
            places = Places.newest(self._store, dataset.id)
            self.rows_checked += dataset.rows
        for best, files in zip(found.hits, self.files, strict=True):
            for hit in files.is_item(source.key) if source.sort == "blob" else ():
                _keep(best, Located(hit, source.name, 0))
        for piece, looked in self.map(self._look, source):
            if looked is None:
                (found.unread if piece.media is None else found.media).append(piece.name)
                for best, files in zip(found.hits, self.files, strict=True):
                    for hit in files.in_bytes([piece.media] if piece.media else []):
                        _keep(best, Located(hit, piece.name, 0))
                continue
            found.read.add(piece.name)
            found.has_prose |= looked.has_prose
            found.has_unreadable_rows |= looked.has_unreadable_rows
            for number, (best, hits) in enumerate(zip(found.hits, looked.hits, strict=True)):
                for hit in (*hits, *self.files[number].in_text(piece.block.data if piece.block else b"")):
                    if (old := best.get(hit.item)) and old.hit.rank[:2] <= hit.rank[:2] and old.hit.by != "paraphrase":
                        continue
                    if (sure := self._confirmed(number, hit)) and not (old and old.hit.rank[:2] <= sure.rank[:2]):
                        row = piece.first + hit.line if order is None else int(order[piece.first + hit.line])
                        place = piece.name if source.sort == "record" else f"{piece.name}, {piece.unit} {row + 1}"
                        best[hit.item] = Located(sure, str(places.of(row)) if places else place, row)
        if source.sort == "rows" and any(files.too_large for files in self.files):
            found.unread += ["a picture"] * self._has_too_large(source)
        self.files_checked += len(found.read) if source.sort in ("blob", "outside") else 0

    def _has_too_large(self, source: Source) -> bool:
        blobs = {blob.encode() for files in self.files for blob in files.too_large}
        return any(
            blob in blobs
            for each in self._pieces(source)
            if each.block
            for blob, _ in FILE_IN_ROW.findall(each.block.data)
        )

    def _confirmed(self, number: int, hit: Hit) -> Hit | None:
        if hit.by != "paraphrase" or self._embedder is None:
            return hit
        item = self.probe.value.wanted[number].questions[hit.item]
        cosine = self._embedder.cosine(item, hit.text or "")
        return hit._replace(score=round(cosine, 3)) if cosine >= LEAST_COSINE else None

    def _pieces(self, source: Source) -> Iterator[Piece]:
        match source.sort:
            case "rows":
                dataset, first = load_dataset(self._store, source.key), 0
                self._workers.expect(dataset.contents.size)
                for lines in read_blocks(self._store, np.sort(load_numbers(self._store, dataset.contents))):
                    yield Piece("", Block(lines, True, dataset.mapping), first)
                    first += lines.count(b"\n")
            case "blob":
                yield from pieces_of(source.name, read_blob(self._store, source.key))
            case "outside":
                with open(source.key, "rb") as file:
                    yield from pieces_of(source.key, iter(partial(file.read, BLOCK_BYTES), b""))
            case "record":
                yield Piece(source.name, Block(source.key.encode() + b"\n", True))


def _keep(best: dict[int, Located], new: Located) -> None:
    if new.hit.item not in best or new.hit.rank < best[new.hit.item].hit.rank:
        best[new.hit.item] = new


def _size(piece: Piece) -> int:
    return len(piece.block.data if piece.block else piece.media or b"")
