"""The words of some text as hashes, whatever its case, accents, width, escapes and markup.

It works on raw bytes, so JSON need not be parsed. Each letter becomes a byte with its top bit set, in place.
"""

import functools
import html
import re
import string
import unicodedata
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Indexes = NDArray[np.intp]

_U = np.uint64
_LETTERS, _DIGITS, _WIDE, _NOTHING, _LINE_END = 0x80, 0xC0, 0xFE, 0xFF, 1
_TOP_BITS, _DIGIT_BITS = _U(0x8080808080808080), _U(0x4040404040404040)
# A word counts by its first five letters, which forgives endings. One with a digit counts by up to 48 characters.
_STEM, _MOST_PIECES = _U((1 << 40) - 1), 6
_ODD, _OTHER_ODD = _U(0x9E3779B97F4A7C15), _U(0xBF58476D1CE4E5B9)
_PADDING = b" " * 8 * (_MOST_PIECES + 1)

_ENTITY = re.compile(rb"&(?:amp;)*(#?\w{2,8});")
_TAG = re.compile(
    rb"<\\?/?(?:a|b|blockquote|br|code|div|em|font|h\d|hr|i|li|mark|ol|p|pre|small|span|strong|su[bp]|t[dhr]|u|ul)"
    rb"(?: [\w-]+=[^<>\n]{0,300})? ?\\?/?>",
    re.IGNORECASE,
)
_APOSTROPHES = "'`\u00b4\u02bc\u2018\u2019"


def _byte_codes() -> bytes:
    codes = bytearray(128) + bytes(range(128, 256))
    for number, letter in enumerate(string.ascii_lowercase):
        codes[ord(letter)] = codes[ord(letter.upper())] = _LETTERS + number
    codes[ord("0") : ord("9") + 1] = range(_DIGITS, _DIGITS + 10)
    codes[ord("\n")] = _LINE_END
    return bytes(codes)


_CODES = _byte_codes()
_HEX = np.array([int(chr(c), 16) if chr(c) in string.hexdigits else -(1 << 20) for c in range(256)], np.int32)


class Words(NamedTuple):
    hashes: Hashes
    """The lowest bit says whether the word has a digit."""
    ends: Indexes
    """For each line, the index of the word after its last."""


class _Characters:
    """What stands in for each character of the basic plane. It is worked out when that is first met."""

    def __init__(self) -> None:
        self.stand_ins = np.zeros((3, 1 << 16), np.uint8)
        self.as_words = np.zeros(1 << 16, _U)
        self._known = np.zeros(1 << 16, bool)

    def learn(self, points: NDArray[np.int32]) -> None:
        for point in np.unique(points[~self._known[points]]).tolist():
            room = 2 if point < 0x800 else 3
            self.stand_ins[:, point] = list(self._stand_in(point)[:room].ljust(3, bytes([_NOTHING])))
            self._known[point] = True

    def _stand_in(self, point: int) -> bytes:
        plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character := chr(point)).casefold())
        plain = "".join(part for part in plain if unicodedata.category(part) not in ("Mn", "Cf"))
        if character in _APOSTROPHES or not plain:
            return b""
        first = ord(plain[0])
        if plain[0].isalpha() and (first >= 0x2E80 or 0xE00 <= first < 0x1200 or 0x1780 <= first < 0x1800):
            self.as_words[point] = point if 0xAC00 <= point < 0xD7A4 else first  # these scripts have no spaces
            return bytes([32, _WIDE, 32])
        return bytes(map(_code_of, plain))


def _code_of(character: str) -> int:
    if character.isdecimal():
        return ord(str(int(character)))
    if unicodedata.category(character)[0] not in "LM":
        return 32
    return ord(character) if character.isascii() else _LETTERS + ord(character) % 64


_characters = _Characters()


@functools.lru_cache(4096)
def _entity(name: bytes) -> bytes:
    text = html.unescape(f"&{name.decode()};")
    return b" " if text.isspace() else text.encode()


def without_markup(text: bytes) -> bytes:
    if b"\\u00" in text:  # as Go writes JSON
        text = text.replace(b"\\u003c", b"<").replace(b"\\u003e", b">").replace(b"\\u0026", b"&")
    if b"&" in text:
        text = _ENTITY.sub(lambda match: _entity(match[1]), text)
    return _TAG.sub(b" ", text) if b"<" in text else text


_Found = tuple[Indexes, NDArray[np.int32], NDArray[np.int32]]
"""Of some characters: where each begins, its code point, and how many bytes spell it."""


def _encoded(octets: NDArray[np.uint8]) -> _Found:
    at = np.flatnonzero(octets >= 0xC0)
    first, second, third = (octets[at + step].astype(np.int32) for step in range(3))
    sizes = np.int32(2) + (first >= 0xE0) + (first >= 0xF0)
    of_two, of_three = (first & 31) << 6 | second & 63, (first & 15) << 12 | (second & 63) << 6 | third & 63
    return at, np.where(sizes == 2, of_two, np.where(sizes == 3, of_three, ord(" "))), sizes


def _escaped(octets: NDArray[np.uint8]) -> _Found:
    """Blanks the short escapes. JSON within JSON doubles each backslash, so a run of them counts as one."""
    slashes = np.flatnonzero(octets == ord("\\"))
    letters = octets[slashes + 1]
    octets[slashes[(letters == ord("n")) | (letters == ord("t")) | (letters == ord("r"))] + 1] = ord(" ")
    at = slashes[letters == ord("u")]
    points = sum(
        (_HEX[octets[at + 2 + step]].astype(np.int64) << 4 * (3 - step) for step in range(4)), np.zeros(1, int)
    )
    at, points = at[points >= 0], points[points >= 0].astype(np.int32)
    within_words = np.concatenate([at, slashes[letters == ord("'")]])
    while len(within_words):
        octets[within_words] = _NOTHING
        within_words = within_words[octets[within_words - 1] == ord("\\")] - 1
    return at, points, np.full(len(at), 6, np.int32)


def _fold_characters(text: bytes, octets: NDArray[np.uint8]) -> Hashes:
    """Gives those that are words of their own, in order."""
    found = ([] if text.isascii() else [_encoded(octets)]) + ([_escaped(octets)] if b"\\" in text else [])
    if not found:
        return np.empty(0, _U)
    at, points, sizes = (np.concatenate(column) for column in zip(*found, strict=True))
    _characters.learn(points)
    for step in range(int(sizes.max(initial=0))):
        which = slice(None) if step < 2 else np.flatnonzero(sizes > step)
        octets[at[which] + step] = _characters.stand_ins[step, points[which]] if step < 3 else _NOTHING
    wide = np.flatnonzero(_characters.as_words[points])
    return _characters.as_words.take(points[wide[np.argsort(at[wide], kind="stable")]])


def _up_to_end(pieces: Hashes) -> Hashes:
    """Of eight bytes each, those ahead of the first that is no letter. In place."""
    gaps = ~pieces
    gaps &= _TOP_BITS
    gaps >>= _U(7)
    below = gaps - _U(1)
    gaps ^= below
    below &= gaps
    pieces &= below
    return pieces


def words_of(text: bytes, with_endings: bool = False) -> Words:
    """Of UTF-8, which may be JSON."""
    text = without_markup(text)
    spelled = bytearray(b" %b%b" % (text, _PADDING))
    wide = _fold_characters(text, np.frombuffer(spelled, np.uint8))
    coded = spelled.translate(_CODES, b"'\xff")
    octets = np.frombuffer(coded, np.uint8)
    is_letter = octets >= _LETTERS
    starts = np.flatnonzero(is_letter[1:] > is_letter[:-1])
    eight_from = np.ndarray(len(coded) - 8, "V8", coded, 1, (1,))
    hashes = _up_to_end(eight_from[starts].view(_U))
    numbered = np.flatnonzero(hashes & _DIGIT_BITS)
    numbers = hashes[numbered]
    hashes &= ~_U(0) if with_endings else _STEM
    if len(alone := numbered[numbers == _WIDE]) == len(wide):  # bytes that are not UTF-8 may mimic one
        hashes[alone] = wide << _U(40)
    numbered, numbers = numbered[numbers != _WIDE], numbers[numbers != _WIDE]
    hashes[numbered] = numbers
    longer = numbered[numbers >> _U(63) > 0]
    for step in range(1, _MOST_PIECES):
        if len(longer):
            pieces = _up_to_end(eight_from[starts[longer] + 8 * step].view(_U))
            hashes[longer] = mixed(hashes[longer]) + pieces
            longer = longer[pieces >> _U(63) > 0]
    hashes = mixed(hashes)
    hashes &= ~_U(1)
    hashes[numbered] |= _U(1)
    return Words(hashes, np.searchsorted(starts, np.flatnonzero(octets == _LINE_END)))


def mixed(values: Hashes) -> Hashes:
    """In place."""
    values *= _ODD
    values ^= values >> _U(29)
    return values


def shingles(words: Hashes, length: int) -> Hashes:
    """For each word but the last few, a hash of it and those that follow. Its high bits are the good ones."""
    count = max(len(words) - length + 1, 0)
    hashes = words[:count] * _OTHER_ODD
    for step in range(1, length):
        hashes += words[step : count + step]
        hashes *= _OTHER_ODD
    return hashes


def spread(firsts: NDArray[np.integer], counts: NDArray[np.integer]) -> tuple[Indexes, Indexes]:
    """For every position in some ranges: which range, and the position."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (firsts - (np.cumsum(counts) - counts))[owners]
