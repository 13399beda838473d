"""A second look at the copies of short items, in which one sign or one ending is all that tells two apart."""

import functools
import re
import unicodedata

from cas.matching.words import without_markup, words_of

_SIGN = r"[-+*/^<>%=()\[\]{}]"
# A hyphen or a slash between letters is spelling.
_DECORATION = re.compile(r"\*\*|\\+[nrt()\[\]]|(?<=[a-z]{2})[-/](?=[a-z]{2})|(?<=[\^_])\{(\w+)\}")
_ESCAPE = re.compile(r"\\+u([0-9a-fA-F]{4})")
_OTHER = re.compile(rf"(?!{_SIGN}|(?<=\d)\.\d)[^a-z0-9]")
_SIGNS_IN_PLACE = re.compile(rf"(?=((?:^|[a-z0-9]){_SIGN}+[a-z0-9]?))")
_SENTENCE_END = re.compile(r"(?<=[.?!:])\s+|\n")
_SAME_SIGNS = str.maketrans("\u2212\u00d7\u00f7", "-*/")


def _outline(data: bytes) -> str:
    """Only its ASCII letters, its numbers and its signs."""
    text = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), without_markup(data).decode(errors="replace"))
    return _OTHER.sub("", _DECORATION.sub(r"\1", unicodedata.normalize("NFKD", text).casefold().translate(_SAME_SIGNS)))


class Wording:
    """Of the place in which some items were found."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    @functools.cached_property
    def _outline(self) -> str:
        return _outline(self._data)

    @functools.cached_property
    def _words(self) -> set[int]:
        return set(words_of(self._data, with_endings=True).hashes.tolist())

    def has_verbatim(self, item: bytes) -> bool:
        return item in self._data

    def has_signs(self, item: bytes) -> bool:
        return all(signs in self._outline for signs in _SIGNS_IN_PLACE.findall(_outline(item)))

    def has_no_signs(self, item: bytes) -> bool:
        """Whether all its punctuation was taken out."""
        return re.sub(rf"{_SIGN}|\.", "", _outline(item)) in self._outline

    def has_a_sentence(self, item: bytes) -> bool:
        """Word for word. The others may be an instruction that many items share."""
        lines = "".join(f"{part}\n" for part in _SENTENCE_END.split(item.decode()))
        words, ends = words_of(lines.encode(), with_endings=True)
        sentences = [words[start:end].tolist() for start, end in zip([0, *ends], ends, strict=False)]
        return any(map(self._words.issuperset, [each for each in sentences if len(each) > 2] or [words.tolist()]))
