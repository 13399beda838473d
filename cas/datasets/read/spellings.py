"""The keys by which a row is known to have an input that was seen in another form."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas.datasets.mapping.extract import Examples
from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.paths import FieldPath, dotted_name, follow, spelling
from cas.datasets.read.normalised import parse_stored
from cas.matching.spelling import KEY_BYTES, keys_of, spelled
from cas.matching.texts import texts_of
from cas.store.sorting import Entries

Paths = tuple[FieldPath, ...]
"""Those of a mapping's input."""

# A shorter value is too likely to stand in an unrelated table, under a name such as `id`.
_TELLING_CHARACTERS, _TELLING_WORDS = 12, 5


class OtherKeys(NamedTuple):
    rows: NDArray[np.intp]
    keys: Entries
    is_part: NDArray[np.bool_]
    """Whether it is that of one text within the row's input."""


def as_keys(texts: Collection[str]) -> Entries:
    return np.frombuffer(keys_of(texts), f"S{KEY_BYTES}")


def own_keys(examples: Examples) -> Entries:
    return as_keys(list(map(spelled, examples.plain_inputs())))


def other_keys(examples: Examples, own: Mapping, others: Collection[Paths]) -> OtherKeys:
    """Of each row's input under other mappings, and of the questions among the turns or fields of its own."""
    found = [(row, text, False) for paths in others if paths != own.input for row, text in _under(paths, own, examples)]
    for row, input in enumerate(examples.plain_inputs()):
        if type(input) is not str and (len(texts := texts_of(input)) > 1 or isinstance(input, dict)):
            found += [(row, t.text, True) for t in texts if t.can_stand_alone and _is_question(t.text)]
    rows, texts_, parts = zip(*found, strict=True) if found else ((), (), ())
    return OtherKeys(np.array(rows, np.intp), as_keys(texts_), np.array(parts, bool))


def _is_question(text: str) -> bool:
    return text.count(" ") + 1 >= _TELLING_WORDS or (len(text) >= _TELLING_CHARACTERS and not text.isascii())


def _under(paths: Paths, own: Mapping, examples: Examples) -> Iterator[tuple[int, str]]:
    if not all(paths) or not examples.lines:
        return
    names, block = [str(path[0]) for path in paths], b"".join(examples.lines[:1] + examples.lines[-1:]).lower()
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
    if not all(field in row for field in fields):
        return None
    values = [follow(row, (field, *path[1:])) for field, path in zip(fields, paths, strict=True)]
    return values[0] if len(values) == 1 else dict(zip(map(dotted_name, paths), values, strict=True))
