"""A JSON object that has its rows under their ids, or its columns under their names."""

import json
import re
from collections.abc import Collection, Generator, Iterator
from itertools import chain
from typing import Any, BinaryIO

from cas.formats.blocks import Block, UnreadableError
from cas.formats.jsonl import ENCODING_HINT
from cas.formats.objects import batched_blocks
from cas.formats.options import Layout

MAX_DOCUMENT_BYTES = 512 << 20
HINT = "if its keys are the rows' ids, pass --layout by-id; if they name columns, --layout by-column"

Document = dict[str, Any]


def load(file: BinaryIO) -> Document:
    if len(text := file.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
        raise UnreadableError(f"it is past the limit of {MAX_DOCUMENT_BYTES >> 20} MiB for this layout", "--blob")
    try:
        document = json.loads(text.decode("utf-8-sig"), object_pairs_hook=_keeping_pairs)
    except UnicodeDecodeError:
        raise UnreadableError("invalid UTF-8", ENCODING_HINT) from None
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"broken JSON: {error}") from None
    if not isinstance(document, dict):
        raise UnreadableError("the document is no object", "leave out --layout")
    return document


class _Repeated(dict[str, Any]):
    """An object that had a key twice. Among ids, that would lose a row."""


def _keeping_pairs(pairs: list[tuple[str, Any]]) -> Document:
    return found if len(found := dict(pairs)) == len(pairs) else _Repeated(found)


def _is_pandas_split(document: Document) -> bool:
    return {"columns", "data"} <= document.keys() <= {"columns", "index", "data"} and all(
        isinstance(row, list) for row in chain([document["columns"], document["data"]], document["data"] or ())
    )


def _as_ids(keys: Collection[str]) -> int:
    """How much these look like ids."""
    return all(key.isdecimal() for key in keys) + all(re.search(r"\d", key) for key in keys)


def fitting(document: Document) -> list[Layout]:
    """Both, if the keys do not show which it has."""
    values = list(document.values())
    if _is_pandas_split(document):
        return ["by-column"]
    if values and all(isinstance(value, list) and len(value) == len(values[0]) > 1 for value in values):
        return [] if all(map(str.isdecimal, document)) else ["by-column"]
    if not (values and all(isinstance(value, dict) and value for value in values)):
        return []
    if (lead := _as_ids(document) - _as_ids(set(chain.from_iterable(values)))) > 0:
        return ["by-id"]
    if len(values[0]) > 1 and all(value.keys() == values[0].keys() for value in values):
        return ["by-column"] if lead else ["by-id", "by-column"] if values[1:] else []
    return ["by-id", "by-column"] if values[1:] and set(values[0]).intersection(*values[1:]) else []


def read_keyed(file: BinaryIO, layout: Layout) -> Generator[Block, None, None]:
    document = load(file)
    if any(isinstance(each, _Repeated) for each in (document, *(document.values() if layout == "by-column" else ()))):
        raise UnreadableError("a key occurs twice, so that a row or a column would be lost")
    return batched_blocks(_by_id(document) if layout == "by-id" else _by_column(document))


def _by_id(rows: Document) -> Iterator[Any]:
    """The key becomes the field `id`, or `_id` if some row has another."""
    name = "id"
    while any(isinstance(row, dict) and str(row.get(name, key)) != key for key, row in rows.items()):
        name = f"_{name}"
    return ({name: key, **row} if isinstance(row, dict) else {name: key, "value": row} for key, row in rows.items())


def _by_column(columns: Document) -> Iterator[Any]:
    values = list(columns.values())
    if _is_pandas_split(columns):
        names, rows = list(map(str, columns["columns"])), columns["data"]
        if len(set(names)) == len(names) and all(len(row) == len(names) for row in rows):
            return (dict(zip(names, row, strict=True)) for row in rows)
    elif all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return (dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True))
    elif all(isinstance(value, dict) for value in values):
        ids = dict.fromkeys(chain.from_iterable(values))
        keyed = {id: {name: column[id] for name, column in columns.items() if id in column} for id in ids}
        return iter(keyed.values()) if list(ids) == list(map(str, range(len(ids)))) else _by_id(keyed)
    raise UnreadableError("its columns are neither lists of one length, nor objects")
