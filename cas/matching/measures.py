"""Rows of a table, known by their rare numbers: whatever the columns are called, in text, or with a few left out."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from cas.matching.spelling import as_number
from cas.matching.texts import Text

_NUMBER = re.compile(rb"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
# A number is rare if it is this long and no other item has it. An item needs several, and goes under a few.
_LONG_NUMBER, _LEAST_RARE, _KEYS = 4, 3, 4
NEAR_SHARE = 0.75


@functools.lru_cache(1 << 16)
def _plain(number: bytes) -> bytes:
    return (as_number(number.decode()) or "").encode()


def _numbers(text: bytes) -> set[bytes]:
    return set(map(_plain, _NUMBER.findall(text)))


def _rounded(numbers: Iterable[bytes]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return np.fromiter(map(float, numbers), np.float64).astype(np.float32)


class Measures:
    def __init__(self, items: Mapping[int, Sequence[Text]]) -> None:
        self._values = {
            number: [text.text.lower().encode(errors="replace") for text in item]
            for number, item in items.items()
            if len(item) >= _LEAST_RARE
        }
        numbers = {item: _numbers(b" ".join(values)) for item, values in self._values.items()}
        having = Counter(number for own in numbers.values() for number in own if len(number) >= _LONG_NUMBER)
        self._rare = {
            item: rare
            for item, own in numbers.items()
            if len(rare := sorted((n for n in own if having[n] == 1), key=lambda n: (-len(n), n))) >= _LEAST_RARE
        }
        self._values = {item: self._values[item] for item in self._rare}
        self._by_number = {number: item for item, rare in self._rare.items() for number in rare[:_KEYS]}
        self._keys = np.sort(_rounded(self._by_number))

    def _suspects(self, lines: list[bytes]) -> list[int]:
        """Those that may have a key. To spell every number plainly would take ten times as long."""
        found = list(map(_NUMBER.findall, lines))
        values = _rounded(chain.from_iterable(found))
        at = np.flatnonzero(self._keys.take(np.searchsorted(self._keys, values), mode="clip") == values)
        return sorted(set(np.searchsorted(np.cumsum(list(map(len, found))), at, "right").tolist()))

    def in_text(self, text: bytes) -> Iterator[tuple[int, int, float]]:
        """Of each match: the line, the item, and the share of its values that are there."""
        lines = text.lower().split(b"\n") if self._by_number else []
        for at in self._suspects(lines):
            numbers = _numbers(line := lines[at])
            for item in {self._by_number[number] for number in self._by_number.keys() & numbers}:
                if len(numbers.intersection(self._rare[item])) >= _LEAST_RARE:
                    values = self._values[item]
                    have = sum(own <= numbers if (own := _numbers(value)) else value in line for value in values)
                    yield from [(at, item, have / len(values))] * (have >= NEAR_SHARE * len(values))
