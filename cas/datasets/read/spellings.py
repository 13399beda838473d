"""The keys by which a row is known to have an input that was seen in another form."""

import base64
import json
import re
from collections.abc import Collection, Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from cas.datasets.mapping.extract import Examples
from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.paths import FieldPath, follow, joined_input, may_be_absent, spelling
from cas.datasets.read.normalised import parse_stored
from cas.identity.files import blobs_in, is_file
from cas.identity.formulas import blob_id_of
from cas.matching.spelling import KEY_BYTES, asked_in, is_turn, keys_of, spelled
from cas.matching.texts import texts_of
from cas.store.sorting import Entries

Paths = tuple[FieldPath, ...]
"""Those of a mapping's input."""

# A shorter value is too likely to stand in an unrelated table, under a name such as `id`.
_TELLING_CHARACTERS, _TELLING_WORDS = 12, 5
# As PNG, JPEG, GIF, WebP and WAV, TIFF, FLAC, Ogg and MP3 begin.
_EMBEDDED = re.compile(rb'[",]((?:iVBORw0KGgo|/9j/|R0lGOD|UklGR|SUkqA|TU0AK|ZkxhQ|T2dnU|SUQz)[A-Za-z0-9+/]{40,}={0,2})')
_SAMPLED_ROWS = 50


class Role(IntEnum):
    """What a further key is to its row."""

    UNDER_MAPPING = 0  # the input that another mapping would give it
    UNORDERED = 1  # its question with its choices, in any order and layout
    PART = 2  # a field of its input, or the last turn of a chat
    EARLIER_TURN = 3


class OtherKeys(NamedTuple):
    rows: NDArray[np.intp]
    keys: Entries
    roles: NDArray[np.uint8]


def as_keys(texts: Collection[str]) -> Entries:
    return np.frombuffer(keys_of(texts), f"S{KEY_BYTES}")


def own_keys(examples: Examples) -> Entries:
    return as_keys(list(map(spelled, examples.plain_inputs())))


def files_of(examples: Examples) -> list[list[str]]:
    """The blobs in each row's input, or else in its reference. Beside a picture, that is a mask, which many share."""
    found = [blobs_in(input) if type(input) is not str else [] for input in examples.plain_inputs()]
    return [
        own or (blobs_in(json.loads(text)[2]) if b'{"blob":"' in text else [])
        for own, text in zip(found, examples.canonical, strict=True)
    ]


def embedded_in(example: bytes) -> dict[str, bytes]:
    """By blob id, the pictures and sounds that the JSON of an example holds in base64."""
    found = (base64.b64decode(text[: len(text) // 4 * 4]) for text in _EMBEDDED.findall(example))
    return {blob_id_of(blake3(data).hexdigest()): data for data in found}


def other_keys(examples: Examples, own: Mapping, others: Collection[Paths]) -> OtherKeys:
    mappings = (paths for paths in others if paths != own.input)
    found = [(row, text, Role.UNDER_MAPPING) for paths in mappings for row, text in _under(paths, own, examples)]
    inputs = ((row, input) for row, input in enumerate(examples.plain_inputs()) if isinstance(input, (list, dict)))
    found += [(row, text, role) for row, input in inputs for text, role in _within(input)]
    for row, blobs in enumerate(files_of(examples) if own.files else ()):  # each file is a whole input too
        found += [] if is_file(examples.plain_inputs()[row]) else [(row, blob, Role.UNORDERED) for blob in blobs]
    if any(map(_EMBEDDED.search, examples.canonical[:: len(examples.canonical) // _SAMPLED_ROWS + 1])):
        found += [
            (row, blob, Role.UNORDERED) for row, text in enumerate(examples.canonical) for blob in embedded_in(text)
        ]
    rows, texts, roles = zip(*found, strict=True) if found else ((), (), ())
    return OtherKeys(np.array(rows, np.intp), as_keys(texts), np.array(roles, np.uint8))


def _within(input: list[Any] | dict[str, Any]) -> list[tuple[str, Role]]:
    if isinstance(input, list) and all(map(is_turn, input)):
        said = asked_in(input)
        roles = [Role.EARLIER_TURN] * (len(said) - 1) + [Role.PART]
        return [
            (t, r) for t, r in zip(said, roles, strict=False) if said[1:] and isinstance(t, str) and _is_question(t)
        ]
    values = input.values() if isinstance(input, dict) else input
    # With a file, its words ask about that file, and may be asked about any other.
    if {str, list, dict}.isdisjoint(map(type, values)) or blobs_in(input):
        return []
    if not any(isinstance(value, (list, dict)) or (isinstance(value, str) and _is_question(value)) for value in values):
        return []
    texts = texts_of(input)
    found = [(text.text, Role.PART) for text in texts if text.can_stand_alone and _is_question(text.text)]
    if found and sum(text.is_choice for text in texts) > 1:
        unlabelled = (spelled(text.text) for text in texts if len(text.text) > 1 or not text.text.isalpha())
        found.append(("\x1f".join(sorted(" ".join(text.casefold().split()) for text in unlabelled)), Role.UNORDERED))
    return found


def _is_question(text: str) -> bool:
    return text.count(" ") + 1 >= _TELLING_WORDS or (len(text) >= _TELLING_CHARACTERS and not text.isascii())


def _under(paths: Paths, own: Mapping, examples: Examples) -> Iterator[tuple[int, str]]:
    if not all(paths) or not examples.lines:
        return
    names, block = (
        [str(path[0]) for path in paths if not may_be_absent(path)],
        b"".join(examples.lines[:1] + examples.lines[-1:]).lower(),
    )
    if not all(not name.isascii() or name.strip().lower().encode() in block for name in names):
        block = b"".join(examples.lines)
        if not all(b'"%b"' % name.encode() in block for name in names):
            return
    is_related = not {path[:1] for path in own.input}.isdisjoint(path[:1] for path in paths)
    for number, row in enumerate(map(parse_stored, examples.lines)):
        if (input := input_under(paths, row)) is not None:
            text = spelled(input)
            yield from [(number, text)] if is_related or len(text) >= _TELLING_CHARACTERS else []


def input_under(paths: Paths, row: dict[str, Any]) -> Any:
    """None if the row lacks a field."""
    fields = [path[0] if path[0] in row else spelling(str(path[0]), row) for path in paths]
    if not all(field in row or may_be_absent(path) for field, path in zip(fields, paths, strict=True)):
        return None
    values = [follow(row, (field, *path[1:])) for field, path in zip(fields, paths, strict=True)]
    return joined_input(paths, values)
