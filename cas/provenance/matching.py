"""Finding the inputs of one dataset in other rows, or in plain text."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from ahocorasick_rs import BytesAhoCorasick
from xxhash import xxh3_128_digest

from cas.datasets.mapping.extract import Examples
from cas.datasets.read.normalised import parse_stored
from cas.identity import bulk
from cas.identity.text import normalize_value

# A shorter text must be a whole string: inside a longer one it would be found everywhere.
SHORTEST_CONTAINED = 8
# Up to this length a text must not begin or end inside a word, so that "item 1" is not found in "item 12".
_WORD_BOUND_BYTES = 40
_LONGEST_PATTERN_BYTES = 512


class Hit(NamedTuple):
    row: int
    wanted: int
    """Which distinct input, by its first row."""
    by: str


class WantedBlock(NamedTuple):
    examples: list[bytes]
    inputs: list[bytes]
    groups: list[str | None]
    texts: list[list[str]]


def _input_keys(examples: Examples) -> list[bytes]:
    return bulk.input_keys(examples.inputs)


def _texts(value: Any) -> Iterator[str]:
    """The strings of an input, less the roles and the system prompt of a chat."""
    if isinstance(value, str):
        yield value.strip()
    elif isinstance(value, list):
        turns = [
            item for item in value if not (isinstance(item, dict) and "system" in (item.get("role"), item.get("from")))
        ]
        yield from (text for item in turns or value for text in _texts(item))
    elif isinstance(value, dict):
        yield from (text for key, item in value.items() if key not in ("role", "from", "type") for text in _texts(item))


def wanted_block(examples: Examples) -> WantedBlock:
    inputs = (bulk.decode(canonical)[1] for canonical in examples.canonical)
    texts = [list(dict.fromkeys(filter(None, _texts(normalize_value(input))))) for input in inputs]
    return WantedBlock(list(map(xxh3_128_digest, examples.canonical)), _input_keys(examples), examples.groups, texts)


def _spellings(text: str) -> set[bytes]:
    """As it stands in a JSON string, and in JSON that itself stands in a string."""
    if len(text) < SHORTEST_CONTAINED:
        return {bulk.encode(text).lower()}
    nested = (json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (False, True))
    return {bulk.encode(form)[1:-1].lower() for form in (text, *nested)}


class Wanted:
    """All that is looked for. Workers get a copy, and each builds its own automaton."""

    def __init__(self, blocks: Iterable[WantedBlock]) -> None:
        self._examples: dict[bytes, int] = {}
        self._inputs: dict[bytes, int] = {}
        self._groups: dict[str | None, set[int]] = defaultdict(set)
        texts: dict[int, list[str]] = {}
        rows = (row for block in blocks for row in zip(*block, strict=True))
        for row, (example, input, group, strings) in enumerate(rows):
            first = self._examples[example] = self._inputs.setdefault(input, row)
            texts[first] = strings
            if group is not None:
                self._groups[group].add(first)
        self.total, self.groups = len(self._inputs), len(self._groups)
        self.too_short = self.without_text = 0
        patterns: dict[bytes, set[int]] = defaultdict(set)
        frequency = Counter(text for strings in texts.values() for text in strings)
        for first, strings in texts.items():
            # What many inputs share, such as an instruction, says nothing about any one of them.
            rarest = min(map(frequency.__getitem__, strings), default=0)
            telling = [text for text in strings if frequency[text] == rarest]
            longest = max(map(len, telling), default=0)
            self.without_text += not strings
            self.too_short += 0 < longest < SHORTEST_CONTAINED
            for text in telling:
                if len(text) >= min(longest, _WORD_BOUND_BYTES):
                    for spelling in _spellings(text):
                        patterns[spelling].add(first)
        # Only the end of a long text goes into the automaton; the rest is compared on a match.
        self._tails: dict[bytes, list[tuple[bytes, set[int]]]] = defaultdict(list)
        for pattern, firsts in patterns.items():
            self._tails[pattern[-_LONGEST_PATTERN_BYTES:]].append((pattern, firsts))

    @cached_property
    def _automaton(self) -> tuple[BytesAhoCorasick, list[list[tuple[bytes, set[int]]]]]:
        return BytesAhoCorasick(list(self._tails)), list(self._tails.values())

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_automaton"}

    def in_text(self, text: bytes) -> Iterator[tuple[int, set[int]]]:
        """(offset, inputs) of each match in JSON-escaped text. ASCII letters match in either case."""
        automaton, candidates = self._automaton
        text = text.lower()
        for index, _, stop in automaton.find_matches_as_indexes(text, overlapping=True):
            for pattern, firsts in candidates[index]:
                start = stop - len(pattern)
                if start >= 0 and text.startswith(pattern, start) and not _cuts_word(text, start, stop):
                    yield start, firsts

    def in_rows(self, examples: Examples) -> tuple[int, list[Hit]]:
        """How many rows there are, and the first and plainest sign of each input among them."""
        hits: dict[int, Hit] = {}

        def note(by: str, row: int, firsts: Iterable[int]) -> None:
            for first in firsts:
                hits.setdefault(first, Hit(row, first, by))

        keys = _input_keys(examples)
        for row in (
            (row for row, key in enumerate(keys) if key in self._inputs)
            if not self._inputs.keys().isdisjoint(keys)
            else ()
        ):
            is_example = xxh3_128_digest(examples.canonical[row]) in self._examples
            note("example" if is_example else "input", row, [self._inputs[keys[row]]])
        for group in self._groups.keys() & set(examples.groups):
            note("group", examples.groups.index(group), self._groups[group])
        text = _normal_rows(examples.lines)
        if found := list(self.in_text(text)):
            rows = np.searchsorted(bulk.line_ends(text), [start for start, _ in found], "right").tolist()
            for row, (_, firsts) in zip(rows, found, strict=True):
                note("text", row, firsts)
        return len(keys), list(hits.values())


def _cuts_word(text: bytes, start: int, stop: int) -> bool:
    if stop - start > _WORD_BOUND_BYTES:
        return False
    before = start > 0 and text[start - 1 : start + 1].isalnum() and text[start - 2 : start - 1] != b"\\"
    return before or (stop < len(text) and text[stop - 1 : stop + 1].isalnum())


def _normal_rows(lines: list[bytes]) -> bytes:
    """Whole rows, metadata too, with their text normalised and spelled as canonical JSON spells it."""
    text = b"".join(lines)
    odd = set(bulk.maybe_not_normal([line[:-1] for line in lines]))
    return b"".join(_respelled(line) if row in odd else line for row, line in enumerate(lines)) if odd else text


def _respelled(line: bytes) -> bytes:
    row = normalize_value(parse_stored(line))
    try:
        return bulk.encode(row) + b"\n"
    except UnicodeEncodeError:
        return json.dumps(row, ensure_ascii=False).encode(errors="replace") + b"\n"
