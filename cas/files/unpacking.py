"""Any file as blocks of rows or text: tables are read as `add` reads them, and archives are opened."""

import bz2
import codecs
import gzip
import lzma
import tarfile
import tempfile
import zipfile
import zlib
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, NamedTuple

from blake3 import blake3

from cas.datasets.mapping.fields import Mapping
from cas.errors import BadInputError, UsageError
from cas.formats import blocks, detect
from cas.formats.blocks import UnreadableError
from cas.formats.detect import inner_suffix
from cas.formats.input import Input
from cas.formats.media import MEDIA
from cas.formats.options import ReadOptions
from cas.formats.text import COMPRESSIONS, most_expanded, open_text
from cas.identity.formulas import blob_id_of
from cas.matching.pictures import MOST_BYTES

_ROWS, _WORKBOOKS = detect.suffixes_of("jsonl"), detect.suffixes_of("excel")
_TABLES = detect.suffixes_of("json", "csv", "tsv", "parquet", "arrow")
_DATA = (*_ROWS, *_TABLES, *_WORKBOOKS, ".txt", ".md", ".rst", ".html", ".xml", ".tex")
# A file of any other sort can hold data in a form that no search finds.
_PLAIN = (*_DATA, ".yaml", ".yml", ".toml", ".ini", ".cfg", ".py", ".sh", ".sql", ".ipynb", ".jinja", ".j2", ".log")
_STREAMS = {".bz2": bz2.open, ".xz": lzma.open}
_TARS = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
_OVERLAP_BYTES, _MOST_NESTED = 1 << 16, 3


class Block(NamedTuple):
    data: bytes
    are_rows: bool
    """JSON Lines, as opposed to text in which a line's end means nothing."""
    mapping: Mapping | None = None


class Piece(NamedTuple):
    name: str
    """Of the file, inside any archives."""
    block: Block | None
    """None if the file, or the rest of it, cannot be read."""
    first: int = 0
    unit: str = "line"
    media: bytes | None = None
    """The whole of a picture or a sound."""


def is_plain(name: str) -> bool:
    return inner_suffix(name) in _PLAIN


def is_data(name: str) -> bool:
    return inner_suffix(name) in _DATA


def has_structure(name: str) -> bool:
    """Whether it may hold what its bare bytes do not show."""
    return name.lower().endswith((*_ROWS, *_TABLES, *_WORKBOOKS, *COMPRESSIONS, *_STREAMS, *_TARS, ".zip"))


def is_table(name: str) -> bool:
    return detect.format_of(name) not in (None, "json")


def pieces_of(name: str, data: Iterable[bytes], depth: int = 0, members: list[str] | None = None) -> Iterator[Piece]:
    """`members` gets the blob id of each file that was packed."""
    suffix = PurePath(name).suffix.lower()
    if suffix in MEDIA:
        whole = bytearray()
        fits = all(whole.extend(piece) or len(whole) <= MOST_BYTES for piece in data)  # type: ignore[func-returns-value]
        yield Piece(name, None, media=bytes(whole) if fits else None)
        return
    if suffix not in (*_TABLES, *_WORKBOOKS, *COMPRESSIONS, *_STREAMS, *_TARS, ".zip"):
        yield from _text(name, data)
        return
    with tempfile.TemporaryDirectory(prefix="cas-") as folder:
        with open(path := Path(folder, f"file{''.join(PurePath(name).suffixes[-2:])[-40:]}"), "wb") as file:
            file.writelines(data)
        try:
            yield from _unpacked(name, path, depth, members)
        except (*_DAMAGE, UnreadableError):
            yield Piece(name, None)


def _unpacked(name: str, path: Path, depth: int, ids: list[str] | None) -> Iterator[Piece]:
    room = [most_expanded(path.stat().st_size)]

    def inner(member: str, stream: IO[bytes] | None) -> Iterator[Piece]:
        digest = blake3()

        def within_limit() -> Iterator[bytes]:
            for piece in _read(stream) if stream else ():
                room[0] -= len(piece)
                if room[0] < 0 or depth == _MOST_NESTED:
                    raise UnreadableError("it expands past the limit")
                digest.update(piece if ids is not None else b"")
                yield piece

        yield from pieces_of(member, data := within_limit(), depth + 1, ids)
        if ids is not None:
            deque(data, maxlen=0)
            ids.append(blob_id_of(digest.hexdigest()))

    if ids is not None and path.suffix.lower() == ".gz":
        with gzip.open(path) as unzipped:
            deque(inner("", unzipped), maxlen=0)  # type: ignore[arg-type]
    if name.lower().endswith(_TARS):
        with tarfile.open(path) as tar:
            yield from (piece for m in tar if m.isfile() for piece in inner(f"{name}/{m.name}", tar.extractfile(m)))
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = (member for member in archive.infolist() if not member.is_dir())
            yield from (piece for m in members for piece in inner(f"{name}/{m.filename}", archive.open(m)))
    elif opener := _STREAMS.get(path.suffix.lower()):
        with opener(path) as stream:  # type: ignore[operator]
            yield from inner(name[: -len(path.suffix)], stream)
    elif path.suffix.lower() in _WORKBOOKS:
        from cas.formats.excel import all_cells

        for sheet, lines in all_cells(Input(path)):
            yield Piece(f"{name}/{sheet}", Block(lines, True), 0, "row")
    elif not (inner_suffix(name) in _TABLES and (yield from _table(name, path))):
        with open_text(Input(path), None) as stream:
            yield from _text(name, _read(stream))


def _table(name: str, path: Path, header_line: int | None = None) -> Generator[Piece, None, bool]:
    """Gives whether every row could be read. If not, the file is still searched as text."""
    first, is_whole = 0, True
    try:
        if source := detect.row_source(Input(path), ReadOptions(header_line=header_line), False):
            for block in source.blocks():
                lines, problems = block.to_lines()
                yield Piece(name, Block(lines, True), first, source.unit)
                first, is_whole = first + lines.count(b"\n"), is_whole and not problems
            return is_whole and inner_suffix(name) != ".json"  # a document may have more than its rows
    except UnreadableError as error:
        if error.header_line and not header_line and (yield from _table(name, path, error.header_line)):
            with open_text(Input(path), None) as stream:
                yield from _text(name, [b"".join(islice(stream, error.header_line - 1))])
            return True
    except (BadInputError, UsageError):
        pass
    return False


def _read(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, blocks.BLOCK_BYTES), b"")


def _text(name: str, data: Iterable[bytes]) -> Iterator[Piece]:
    """Blocks of plain text overlap, since an item may lie across two."""
    decoder, are_rows, waiting, first = (
        codecs.getincrementaldecoder("utf-8")(),
        inner_suffix(name) in _ROWS,
        bytearray(),
        0,
    )
    for piece in data:
        try:
            if "\0" in decoder.decode(piece):
                raise UnicodeError
        except UnicodeError:
            yield Piece(name, None)
            return
        waiting += piece
        if len(waiting) >= blocks.BLOCK_BYTES + _OVERLAP_BYTES and (not are_rows or b"\n" in piece):
            done = waiting.rfind(b"\n") + 1 if are_rows else len(waiting) - _OVERLAP_BYTES
            while done < len(waiting) and 0x80 <= waiting[done] < 0xC0:
                done += 1
            yield Piece(name, Block(bytes(waiting[:done] if are_rows else waiting), are_rows), first)
            first += waiting.count(b"\n", 0, done)
            del waiting[:done]
    yield Piece(name, Block(bytes(waiting), are_rows), first)
