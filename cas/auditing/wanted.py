"""The inputs of a test set, and finding them in a block of rows or text. Workers do the finding."""

import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from cas.auditing.report import WAYS
from cas.datasets.mapping.extract import Examples
from cas.datasets.read.scan import examples_of
from cas.datasets.read.spellings import Paths, as_keys, embedded_in, files_of, input_under, own_keys
from cas.files.unpacking import Block
from cas.identity import bulk
from cas.matching import pictures, search
from cas.matching.encoded import is_unreadable
from cas.matching.exact import ShortItems
from cas.matching.excerpts import excerpt
from cas.matching.index import build_index
from cas.matching.measures import Measures
from cas.matching.paraphrases import LEAST_WORD_SCORE
from cas.matching.spelling import spelled
from cas.matching.texts import Text, is_prose, texts_of
from cas.matching.wording import Wording
from cas.matching.words import Hashes, Words, spread, words_of
from cas.store import sorting

# Arrays of this much text stay in the processor's cache.
_STRETCH_BYTES = 256 << 10
_CANDIDATES_EACH, _LINES_AROUND = 3, 40
# An item is short if it has few words, or few that tell. With fewer still, it is nothing without its signs.
_SHORT_WORDS, _SHORT_WEIGHT, _TELLING_WEIGHT = 24, 6, 3
# Rows with fewer words than this for their size may be encoded. Some of each stretch are looked at.
_BYTES_A_WORD, _SUSPECTS = 20, 20


class Modes(NamedTuple):
    exact: bool = False
    paraphrases: bool = False
    show: bool = False


class Test(NamedTuple):
    """One row of a test set."""

    input_key: bytes
    example: int
    spelling: int
    group: int | None
    texts: list[Text]
    files: list[str]
    embedded: dict[str, bytes]
    """The print of each file that lies in the row itself, by its blob id."""


class Hit(NamedTuple):
    item: int
    by: str
    score: float
    line: int
    text: str | None = None

    @property
    def rank(self) -> tuple[int, float, int]:
        return WAYS.index(self.by), -self.score, self.line


def _group_key(group: str | None) -> int | None:
    return None if group is None else xxh3_64_intdigest(group.encode())


def _embedded_prints(example: bytes) -> dict[str, bytes]:
    found = embedded_in(example).items()
    return {blob: pictures.print_of(data) if pictures.is_available() else b"" for blob, data in found}


def tests_in(examples: Examples) -> list[Test]:
    keys = bulk.input_keys(examples.inputs), map(xxh3_64_intdigest, examples.canonical)
    rest = (
        sorting.heads(own_keys(examples)).tolist(),
        map(_group_key, examples.groups),
        map(texts_of, examples.plain_inputs()),
        files_of(examples),
        map(_embedded_prints, examples.canonical),
    )
    return list(map(Test._make, zip(*keys, *rest, strict=True)))


class _Keys:
    """Which items have a key."""

    def __init__(self, pairs: Iterable[tuple[int | None, int]]) -> None:
        known = sorted({(key, item) for key, item in pairs if key is not None})
        self._keys, self._items = np.array(known, np.uint64).reshape(-1, 2).T.copy()

    @property
    def count(self) -> int:
        return len(np.unique(self._keys))

    def hits(self, by: str, keys: Hashes, lines: Sequence[int] | None = None) -> Iterator[Hit]:
        firsts = np.searchsorted(self._keys, keys)
        owners, found = spread(firsts, np.searchsorted(self._keys, keys, "right") - firsts)
        for line, item in zip(owners.tolist(), self._items[found].tolist(), strict=True):
            yield Hit(item, by, 1.0, line if lines is None else lines[line])


class Wanted:
    """`tests` has the rows of each distinct input. An item's number is its place there."""

    def __init__(self, tests: Sequence[Sequence[Test]], paths: Paths, modes: Modes) -> None:
        self._paths, self._modes = paths, modes
        self._examples, self._spellings, self.groups = (
            _Keys((getattr(test, key), item) for item, rows in enumerate(tests) for test in rows)
            for key in ("example", "spelling", "group")
        )
        items = [rows[0].texts for rows in tests]
        self._index = index = build_index(items)
        self._by_pairs = build_index(items, 2) if modes.paraphrases else None
        is_anchored = np.bincount(index.units.items[index.anchors.units], minlength=len(items)) > 0
        loose = np.flatnonzero(~is_anchored).tolist()
        unanchored = {item: items[item] for item in loose if items[item] or not tests[item][0].files}
        self.short, self._measures = ShortItems(unanchored), Measures(unanchored)
        self.has_words = bool(is_anchored.any())
        units, weights = index.units, index.totals[0]
        is_short = ((units.sizes <= _SHORT_WORDS) | (weights < _SHORT_WEIGHT)) & ~units.is_part
        self._brief = {
            item: (alone[0].encode(errors="replace"), weight >= _TELLING_WEIGHT)
            for item, weight in zip(units.items[is_short].tolist(), weights[is_short].tolist(), strict=True)
            if len(alone := [text.text for text in items[item] if text.can_stand_alone]) == 1
        }
        self.texts = list(map(text_of, items)) if modes.paraphrases or modes.show else []
        self.questions = list(map(_question_of, items)) if modes.paraphrases else []

    def by_fields(self, block: Block, examples: Examples | None) -> Iterator[Hit]:
        if examples is not None:
            yield from self._examples.hits(
                "example", np.fromiter(map(xxh3_64_intdigest, examples.canonical), np.uint64)
            )
            yield from self._spellings.hits("input", sorting.heads(own_keys(examples)))
            if any(examples.groups) and (
                grouped := [at for at, group in enumerate(examples.groups) if group is not None]
            ):
                # One row shows that a group is there, and a group may have a great many items.
                firsts = {_group_key(examples.groups[at]): at for at in reversed(grouped)}
                yield from self.groups.hits("group", np.array(list(firsts), np.uint64), list(firsts.values()))
        if block.are_rows and self.short.wants_rows:
            inputs = {}
            for line, row in enumerate(map(parsed, bulk.split_lines(block.data))):
                if isinstance(row, dict) and all(self._paths) and (input := input_under(self._paths, row)) is not None:
                    inputs[line] = spelled(input)
                if line not in inputs or len(self._paths) == 1:
                    yield from (Hit(item, "input", 1.0, line) for item in self.short.in_row(row))
            yield from self._spellings.hits("input", sorting.heads(as_keys(inputs.values())), list(inputs))

    def by_text(self, data: bytes, words: Words, are_rows: bool) -> Iterator[Hit]:
        places, split = search.matches(self._index, words, not are_rows), functools.cache(lambda: data.split(b"\n"))

        @functools.lru_cache(_LINES_AROUND)
        def wording(line: int) -> Wording:
            return Wording(_around(split(), line, are_rows))

        columns = places.items, places.is_copy, places.scores.round(3), places.lines
        for item, is_copy, score, line in zip(*(column.tolist() for column in columns), strict=True):
            by = self._second_look(item, is_copy, wording(line)) if item in self._brief else _by(is_copy)
            if by == "text" or (by and not self._modes.exact):
                yield Hit(item, by, score if by == "text" else min(score, 0.99), line)
        for line, item, share in self._measures.in_text(data):
            if share == 1 or not self._modes.exact:
                yield Hit(item, _by(share == 1), round(share, 3), line)
        if not are_rows:
            yield from (Hit(item, "text", 1.0, line) for line, item in self.short.in_lines(data))
        if found := list(self.short.in_text(data)):
            at = np.searchsorted(bulk.line_ends(data), [start for start, _ in found], "right").tolist()
            yield from (Hit(item, "text", 1.0, line) for line, (_, item) in zip(at, found, strict=True))

    def _second_look(self, item: int, is_copy: bool, there: Wording) -> str | None:
        text, tells = self._brief[item]
        if there.has_verbatim(text):
            return _by(is_copy)
        if not (there.has_signs(text) or (tells and there.has_no_signs(text))):
            return "near" if tells else None
        return _by(is_copy and there.has_a_sentence(text))

    def candidates(self, words: Words, are_rows: bool) -> Iterator[Hit]:
        """What may be paraphrases, the likeliest first. The caller must confirm them."""
        if self._by_pairs is not None:
            places = search.search(self._by_pairs, words, LEAST_WORD_SCORE, not are_rows)
            columns = (-places.word_scores).tolist(), places.items.tolist(), places.lines.tolist()
            yield from (
                Hit(item, "paraphrase", -score, line) for score, item, line in sorted(zip(*columns, strict=True))
            )


def _by(is_copy: bool) -> str:
    return "text" if is_copy else "near"


def _around(lines: list[bytes], line: int, are_rows: bool) -> bytes:
    return lines[line] if are_rows else b"\n".join(lines[max(line - _LINES_AROUND // 4, 0) : line + _LINES_AROUND])


def _has_unreadable_rows(data: bytes, words: Words) -> bool:
    stops = np.array(bulk.line_ends(data))[: len(words.ends)]
    numbers = np.searchsorted(np.flatnonzero(words.hashes & np.uint64(1)), words.ends)
    sizes, counts = np.diff(stops, prepend=0), np.diff(words.ends - numbers, prepend=0)[: len(stops)]
    suspects = np.flatnonzero(sizes > _BYTES_A_WORD * counts)
    suspects = suspects[:: len(suspects) // _SUSPECTS + 1]
    return any(is_unreadable(parsed(data[stops[at] - sizes[at] : stops[at]])) for at in suspects)


def text_of(item: Sequence[Text]) -> str:
    return "\n".join(text.text for text in item)


def _question_of(item: Sequence[Text]) -> str:
    """A paraphrase often leaves the choices out, or keeps them in another field."""
    return text_of([text for text in item if text.can_stand_alone] or item)


def parsed(line: bytes) -> Any:
    """A line that is not JSON is one string."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return line.decode(errors="replace")


class Looked(NamedTuple):
    has_prose: bool
    has_unreadable_rows: bool
    hits: list[list[Hit]]
    """For each `Wanted`: the plainest for each item, or its candidates."""


class Probe(NamedTuple):
    """All that one pass looks for."""

    wanted: list[Wanted]
    modes: Modes

    def all_hits(self, block: Block) -> tuple[list[list[Hit]], bool]:
        """And whether some rows could not be read."""
        is_blind = False
        examples = examples_of(block.data, block.mapping) if block.mapping else None
        hits, start, line = [list(each.by_fields(block, examples)) for each in self.wanted], 0, 0
        while start < len(block.data):
            stop = block.data.find(b"\n", start + _STRETCH_BYTES) + 1 if block.are_rows else 0
            words = words_of(data := block.data[start : stop or None])
            for each, own in zip(self.wanted, hits, strict=True):
                found = [*each.by_text(data, words, block.are_rows), *each.candidates(words, block.are_rows)]
                own += [hit._replace(line=hit.line + line) for hit in found]
            start, line = start + len(data), line + len(words.ends)
            is_blind = is_blind or (block.are_rows and _has_unreadable_rows(data, words))
        return hits, is_blind

    def holders(self, block: Block) -> list[set[int]]:
        """For each `Wanted`, the rows that hold any of it."""
        found = []
        for hits in self.all_hits(block)[0]:
            found.append(rows := {hit.line for hit in hits})
            if block.mapping and (firsts := [hit.line for hit in hits if hit.by == "group"]):
                groups = examples_of(block.data, block.mapping).groups
                taken = {groups[line] for line in firsts}
                rows.update(line for line, group in enumerate(groups) if group in taken)
        return found

    def look(self, block: Block) -> Looked:
        hits, is_blind = self.all_hits(block)
        kept = list(map(_plainest, hits))
        if self.modes.show or self.modes.paraphrases:
            lines = block.data.split(b"\n")
            kept = [
                [self._quoted(each, hit, lines, block) for hit in own]
                for each, own in zip(self.wanted, kept, strict=True)
            ]
        return Looked(is_prose(block.data[: _STRETCH_BYTES // 8].decode(errors="replace")), is_blind, kept)

    def _quoted(self, wanted: Wanted, hit: Hit, lines: list[bytes], block: Block) -> Hit:
        if not (self.modes.show or hit.by == "paraphrase"):
            return hit
        data = _around(lines, hit.line, block.are_rows)
        item = (wanted.questions if hit.by == "paraphrase" else wanted.texts)[hit.item]
        return hit._replace(text=excerpt(data, block.are_rows, item))


def _plainest(hits: list[Hit]) -> list[Hit]:
    kept: dict[int, list[Hit]] = {}
    for hit in sorted(hits, key=lambda hit: hit.rank):
        own = kept.setdefault(hit.item, [])
        if not own or (own[0].by == "paraphrase" and len(own) < _CANDIDATES_EACH):
            own.append(hit)
    return [hit for own in kept.values() for hit in own]
