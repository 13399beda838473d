"""A JSON array of rows, or a document that wraps one. The text is cut between rows without being parsed."""

import codecs
import contextlib
import json
import shlex
from collections.abc import Generator, Iterator
from itertools import dropwhile, pairwise
from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from cas.errors import BadInputError
from cas.formats import blocks
from cas.formats.blocks import MAX_ROW_BYTES, ROW_TOO_LONG, Block, Problem, UnreadableError
from cas.formats.json_layouts import HINT as LAYOUT_HINT
from cas.formats.jsonl import ENCODING_HINT, parse_row
from cas.formats.values import encode_rows

_CUT_SHORT = "broken JSON: the file ends inside a string or an array"


class _Piece(NamedTuple):
    """Some text, and its brackets and commas that lie outside strings."""

    text: bytes
    places: NDArray[np.intp]
    marks: NDArray[np.uint8]


def _pieces(file: BinaryIO) -> Iterator[_Piece]:
    in_string = is_escaped = False
    text = file.read(blocks.BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
    while text:
        octets = np.frombuffer(text, np.uint8)
        is_quote = np.append(octets == ord('"'), False)
        if is_escaped or b"\\" in text:
            slashes = np.flatnonzero(octets == ord("\\"))
            slashes = np.append(-1, slashes) if is_escaped else slashes
            run_starts = np.maximum.accumulate(np.where(np.diff(slashes, prepend=-3) != 1, slashes, -1))
            escaped = slashes[(slashes - run_starts) % 2 == 0] + 1
            is_quote[escaped], is_escaped = False, bool(escaped[-1] == len(text))
        quotes, folded = np.flatnonzero(is_quote), octets | 0x20
        places = np.flatnonzero((folded == ord("{")) | (folded == ord("}")) | (octets == ord(",")))
        places = places[np.searchsorted(quotes, places) % 2 == in_string]
        in_string ^= len(quotes) % 2 == 1
        yield _Piece(text, places, octets[places])
        text = file.read(blocks.BLOCK_BYTES)


def _parts(file: BinaryIO) -> Iterator[tuple[int | None, _Piece]]:
    """The text in order, with the number of the outermost array that each part lies inside, if any."""
    depth, count = 0, 0
    for text, places, marks in _pieces(file):
        steps = (marks == ord("[")).astype(np.intp) - (marks == ord("]"))
        depths = depth + np.cumsum(steps)
        edges = np.flatnonzero(((steps == 1) & (depths == 1)) | ((steps == -1) & (depths == 0))).tolist()
        inside, start, first = depth > 0, 0, 0
        for edge in (*edges, len(places)):
            stop = len(text) if edge == len(places) else int(places[edge]) + (not inside)
            yield count - 1 if inside else None, _Piece(text[start:stop], places[first:edge] - start, marks[first:edge])
            count += not inside and edge < len(places)
            inside, start, first = not inside, stop, edge + 1
        depth = int(depths[-1]) if len(depths) else depth
    if depth > 0:
        raise UnreadableError(_CUT_SHORT)


class Outline(NamedTuple):
    arrays: dict[str, int]
    """The number of each array that object keys alone lead to, by those keys."""
    candidates: list[str]
    """The arrays that begin with an object, largest first."""
    is_uniform: bool
    """Whether the document is an object of only objects, or of only arrays that are not all candidates."""


def outline(file: BinaryIO) -> Outline:
    """Parses the document with each outermost array replaced by its number."""
    skeleton, sizes, starts = bytearray(), list[int](), list[bytes]()
    for number, (text, _, _) in _parts(file):
        if number is None:
            skeleton += text
            if len(skeleton) > MAX_ROW_BYTES:
                raise UnreadableError(
                    f"more than {MAX_ROW_BYTES >> 20} MiB of the document lie outside its arrays",
                    f"{LAYOUT_HINT}; or store it as it is, with --blob",
                )
            continue
        if number == len(sizes):
            skeleton += b"%d" % number
            sizes.append(0)
            starts.append(b"")
        sizes[number] += len(text)
        starts[number] = starts[number] or text.lstrip()[:1]
    try:
        waiting = [("", json.loads(skeleton.decode()))]
    except UnicodeDecodeError:
        raise UnreadableError("invalid UTF-8", ENCODING_HINT) from None
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error) if skeleton.strip() else "the file is empty"
        hint = ENCODING_HINT if b"\0" in skeleton else "for one object a line, pass --format jsonl; for bytes, --blob"
        raise UnreadableError(f"broken JSON outside the rows: {cause}", hint) from None
    arrays = {}
    for path, value in waiting:
        if isinstance(value, list):
            arrays[path] = value[0]
        elif isinstance(value, dict):
            waiting += [(f"{path}.{key}" if path else key, item) for key, item in value.items()]
    candidates = [path for path, number in arrays.items() if starts[number] == b"{"]
    types = set(map(type, top.values())) if isinstance(top := waiting[0][1], dict) else set()
    is_uniform = types == {dict} or (types == {list} and len(candidates) < len(top))
    return Outline(arrays, sorted(candidates, key=lambda path: -sizes[arrays[path]]), is_uniform)


def without_array(file: BinaryIO, left_out: int | None) -> bytes:
    """The document's text, with one of its outermost arrays emptied."""
    return b"".join(piece.text for number, piece in _parts(file) if number is None or number != left_out)


def choose_array(found: Outline, wanted: str | None) -> int:
    if wanted in found.arrays or (wanted is None and len(found.candidates) == 1):
        return found.arrays[found.candidates[0] if wanted is None else wanted]
    hint = " or ".join(f"--rows {shlex.quote(path)}" for path in found.candidates[:8])
    cause = f"no array at {wanted!r}" if wanted else "several arrays of objects" if hint else "no array of objects"
    otherwise = f"{LAYOUT_HINT}; or " * found.is_uniform + "store it as it is, with --blob"
    raise UnreadableError(f"the document has {cause}", hint or otherwise)


def read_array(file: BinaryIO, wanted: int, is_document: bool) -> Generator[Block, None, None]:
    """The rows in one of the outermost arrays. If that `is_document`, nothing may follow it."""
    waiting, depth, has_rows = b"", 0, False
    parts = dropwhile(lambda part: part[0] != wanted, _parts(file))
    for number, (text, places, marks) in parts:
        if number != wanted:
            break
        folded = marks | 0x20
        depths = depth + np.cumsum((folded == ord("{")).astype(np.intp) - (folded == ord("}")))
        cuts = (places[(marks == ord(",")) & (depths == 0)] + len(waiting)).tolist()
        waiting, depth = waiting + text, int(depths[-1]) if len(depths) else depth
        if cuts:
            yield Block((waiting[: cuts[-1]], cuts), cuts[-1], _to_lines)
            waiting, has_rows = waiting[cuts[-1] + 1 :], True
        if len(waiting) > MAX_ROW_BYTES:
            raise UnreadableError(ROW_TOO_LONG)
    if has_rows or waiting.strip():
        yield Block((waiting, [len(waiting)]), len(waiting), _to_lines)
    if is_document and (text[1:].strip() or any(part.text.strip() for _, part in parts)):
        raise UnreadableError("broken JSON: more text follows the array")


def _to_lines(payload: tuple[bytes, list[int]]) -> tuple[bytes, list[Problem]]:
    text, cuts = payload
    with contextlib.suppress(ValueError, RecursionError, msgspec.MsgspecError):
        if len(rows := msgspec.json.decode(b"[%s]" % text)) == len(cuts):
            return encode_rows(rows)
    lines, problems = [], []
    for index, (start, stop) in enumerate(pairwise([-1, *cuts])):
        try:
            line, found = encode_rows([parse_row(text[start + 1 : stop].strip())])
        except BadInputError as error:
            line, found = b"\n", [Problem(0, error.message, error.hint)]
        lines.append(line)
        problems += [problem._replace(line=index) for problem in found]
    return b"".join(lines), problems
