"""Inputs that have too few words to be sought by them. Each must stand there exactly."""

import json
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from ahocorasick_rs import BytesAhoCorasick

from cas.matching.spelling import as_number, spelled
from cas.matching.texts import Text, values_in

# A shorter text must be a whole string: inside a longer one it would be found everywhere.
SHORTEST_CONTAINED = 8
_DELIMITER, _ONLY_NUMBERS = re.compile(r"[,;\t|]"), re.compile(r"[-+.\deE\s]+")


def _plain(value: Any) -> str:
    return " ".join(spelled(value).casefold().split())


class ShortItems:
    def __init__(self, items: Mapping[int, Sequence[Text]]) -> None:
        self._patterns: dict[bytes, list[int]] = defaultdict(list)
        self._by_value: dict[str, list[tuple[int, frozenset[str]]]] = defaultdict(list)
        """Those of several values, or of a number, under their longest."""
        self.count, self.needs_fields = len(items), 0
        for number, item in items.items():
            if len(item) == 1 and item[0].can_stand_alone:
                for pattern in _spellings(item[0].text.strip()):
                    self._patterns[pattern].append(number)
            elif sum(map(len, values := frozenset(_plain(text.text) for text in item))) >= SHORTEST_CONTAINED:
                self._by_value[max(sorted(values), key=len)].append((number, values))
            else:
                self.needs_fields += 1
        self._rounded = set(array("f", (float(key) for key in self._by_value if as_number(key))))

    @property
    def wants_rows(self) -> bool:
        return bool(self._by_value or self.needs_fields)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_automaton"}

    @cached_property
    def _automaton(self) -> tuple[BytesAhoCorasick, list[list[int]]]:
        return BytesAhoCorasick(list(self._patterns)), list(self._patterns.values())

    def in_text(self, text: bytes) -> Iterator[tuple[int, int]]:
        """The offset and the item of each match. ASCII letters match in either case."""
        if self._patterns:
            (automaton, items), text = self._automaton, text.lower()
            for pattern, start, stop in automaton.find_matches_as_indexes(text, overlapping=True):
                if not _cuts_word(text, start, stop):
                    yield from ((start, item) for item in items[pattern])

    def in_row(self, row: Any) -> Iterable[int]:
        """Those whose values it all has, under whatever names."""
        found = list(values_in(row)) if self._by_value else []
        # To spell a float is slow, and most rows have no item's longest value.
        floats = array("f", [value for value in found if type(value) is float and value - value == 0])
        others = (value for value in found if type(value) is not float or value - value != 0)  # NaN and the infinite
        if self._rounded.isdisjoint(floats) and self._by_value.keys().isdisjoint(map(_plain, others)):
            return ()
        values = set(map(_plain, found))
        return [item for value in values for item, own in self._by_value.get(value, ()) if own <= values]

    def in_lines(self, text: bytes) -> Iterator[tuple[int, int]]:
        """The line and the item of each match in a table that is not known for one, as it lacks a header or suffix."""
        for at, line in enumerate(text.decode(errors="replace").split("\n") if self._by_value else ()):
            values = line.split() if _ONLY_NUMBERS.fullmatch(line) else _DELIMITER.split(line)
            if len(values) > 1:
                yield from ((at, item) for item in self.in_row([value.strip().strip('"') for value in values]))


def _spellings(text: str) -> set[bytes]:
    forms = {json.dumps(text, ensure_ascii=only_ascii) for only_ascii in (False, True)}
    forms |= {form.replace("/", "\\/") for form in forms}
    if len(text) >= SHORTEST_CONTAINED:
        forms = {form[1:-1] for form in forms} | {text}
    return {form.encode(errors="replace").lower() for form in forms}


def _cuts_word(text: bytes, start: int, stop: int) -> bool:
    """So that "item 1" is not found in "item 12"."""
    before = start > 0 and text[start - 1 : start + 1].isalnum() and text[start - 2 : start - 1] != b"\\"
    return before or (stop < len(text) and text[stop - 1 : stop + 1].isalnum())
