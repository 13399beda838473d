"""Telling the rows that some erasures name. The answer follows from the bytes alone, so every store gives the same."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from cas.datasets.mapping.extract import extract
from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.paths import FieldPath, follow, parse_path, spelling
from cas.datasets.read.normalised import parse_stored
from cas.errors import BadInputError
from cas.graph.erasures import Erasure
from cas.identity import bulk
from cas.identity.files import FILE_IN_ROW
from cas.matching.hashed import Finder, Needle, digest_of


@lru_cache(1000)
def _path_of(field: str, keys: tuple[str, ...]) -> FieldPath:
    """A spreadsheet may have `Email` for `email`."""
    return (key,) if (key := spelling(field, keys)) in keys else parse_path(field)


def value_digest(salt: str, value: Any) -> str:
    """7.0 is 7, and "7" is not."""
    if isinstance(value, str):
        return digest_of(salt, b'"' + unicodedata.normalize("NFC", value.strip()).encode(errors="surrogatepass"))
    return digest_of(
        salt, json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value).encode()
    )


def input_digests(inputs: Iterable[Any]) -> list[str]:
    return [key.hex() for key in bulk.input_keys(inputs)]


def values_at(row: Any, field: str) -> list[Any]:
    """The items, if it is a list."""
    if not isinstance(row, dict):
        return []
    value = row[field] if field in row else follow(row, _path_of(field, tuple(row)))
    return [] if value is None else value if isinstance(value, list) else [value]


def strings_in(value: Any) -> bytes:
    """Keys too."""
    found, waiting = [], [value]
    for part in waiting:
        if isinstance(part, (dict, list)):
            waiting += [*part, *part.values()] if isinstance(part, dict) else part
        else:
            found.append(part if isinstance(part, str) else json.dumps(part))
    return "\x1f".join(found).encode(errors="surrogatepass")


def _parsed(line: bytes) -> Any:
    try:
        return parse_stored(line)
    except (BadInputError, ValueError, RecursionError):
        return line.decode(errors="replace")


class Matcher:
    """Each answer is the id of an erasure."""

    def __init__(self, given: Sequence[Erasure]) -> None:
        self.erasures = {each.id: each for each in given}
        self.texts = Finder(
            (Needle(*needle), each.id, (each.id, is_own))
            for each in given
            for is_own, needles in enumerate((each.texts, each.own_texts))
            for needle in needles
        )
        self.files = {blob: each.id for each in given for blob in each.files}
        self.examples = {id: each.id for each in given for id in (*each.own_examples, *each.examples)}
        self.inputs = {key: each.id for each in given for key in each.inputs}
        self._fields: dict[tuple[str, str], set[str]] = {}
        for each in given:
            for field, digest in each.fields:
                self._fields.setdefault((field, each.id), set()).add(digest)

    @property
    def needs_fields(self) -> bool:
        return bool(self._fields)

    def in_text(self, data: bytes) -> str | None:
        return next((id for _, (id, _) in self.texts.find(data)), None)

    def in_value(self, value: Any) -> str | None:
        return self.in_text(strings_in(value))

    def in_rows(self, mapping: Mapping | None, lines: bytes) -> dict[int, str]:
        """By their places among JSON Lines."""
        lines += b"\n" * (not lines.endswith(b"\n"))
        rows = bulk.split_lines(lines)
        found = dict(self._by_text(lines, rows)) if self.texts.longest else {}
        if self._fields:
            found |= self._by_field(rows)
        if self.files and mapping and mapping.files:
            named = ((at, blob.decode()) for at, row in enumerate(rows) for blob, _ in FILE_IN_ROW.findall(row))
            found |= {at: self.files[blob] for at, blob in named if blob in self.files}
        if mapping and (self.examples or (self.inputs and mapping.traces)):
            examples = extract(lines, mapping)
            ids = examples.ids().hex()
            pairs = ((at, ids[64 * index : 64 * index + 64]) for index, at in enumerate(examples.kept))
            for at, id, erasure in ((at, id, self.examples[id]) for at, id in pairs if id in self.examples):
                if id in self.erasures[erasure].examples or not self._is_anothers(_parsed(rows[at]), erasure):
                    found[at] = erasure
            keys = input_digests(examples.inputs) if mapping.traces else ()
            found |= {at: self.inputs[key] for at, key in zip(examples.kept, keys, strict=False) if key in self.inputs}
        return found

    def _by_text(self, lines: bytes, rows: list[bytes]) -> Iterator[tuple[int, str]]:
        """It must stand in what a row says, however JSON spells that."""
        places = [place for place, _ in self.texts.find(lines)]
        suspects = set(np.searchsorted(bulk.line_ends(lines), places, "right").tolist()) if places else set()
        if b"\\u" in lines or b"\\/" in lines:
            escaped = [at for at, row in enumerate(rows) if b"\\u" in row or b"\\/" in row]
            said = [strings_in(_parsed(rows[at])) for at in escaped]
            ends, places = np.cumsum(list(map(len, said))), [place for place, _ in self.texts.find(b"".join(said))]
            suspects.update(escaped[index] for index in np.searchsorted(ends, places, "right").tolist())
        for at in sorted(suspects):
            row = _parsed(rows[at])
            for _, (id, is_own) in self.texts.find(strings_in(row)):
                if not (is_own and self._is_anothers(row, id)):
                    yield at, id

    def _is_anothers(self, row: Any, erasure: str) -> bool:
        """It has the field. If that has the value, the row goes for that reason."""
        return any(values_at(row, field) for field, _ in self.erasures[erasure].fields)

    def _by_field(self, rows: list[bytes]) -> dict[int, str]:
        found, parsed = {}, list(map(_parsed, rows))
        for (field, id), digests in self._fields.items():
            fits = lru_cache(None, typed=True)(lambda value: value_digest(id, value) in digests)  # noqa: B023
            for at, row in enumerate(parsed):
                for value in values_at(row, field):
                    if not isinstance(value, (dict, list)) and fits(value):
                        found[at] = id
        return found
