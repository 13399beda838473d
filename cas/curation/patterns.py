"""A regular expression, and finding it in the values of rows without parsing those that cannot match."""

import json
import re
import warnings
from collections.abc import Iterator
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import msgspec
import numpy as np

from cas.errors import UsageError
from cas.identity.bulk import line_ends, split_lines
from cas.matching.texts import values_in

_CLASSES = {
    "alpha": r"a-zA-Z",
    "digit": r"0-9",
    "alnum": r"a-zA-Z0-9",
    "upper": "A-Z",
    "lower": "a-z",
    "space": r"\s",
    "blank": r" \t",
    "xdigit": "0-9a-fA-F",
    "punct": r"!-/:-@\[-`{-~",
    "cntrl": r"\x00-\x1f\x7f",
    "print": " -~",
    "graph": "!-~",
}
_AS_WRITTEN = re.compile(r"[ !#-.0-\[\]-~]+")
"""JSON has these as they are, unless it spells them with \\u."""
_ASCII_ESCAPE = re.compile(rb"\\u00[2-7]")
# Where case does not count, these are an i, a k or an s.
_LOOKALIKES = [spelled for c in "\u0130\u0131\u017f\u212a" for spelled in (c.encode(), json.dumps(c)[1:-1].encode())]
_LEAST_LITERAL = 2
_decode = msgspec.json.Decoder(float_hook=str).decode  # numbers are searched as they were written


class Pattern:
    def __init__(self, text: str, ignore_case: bool, fixed: bool) -> None:
        source = re.sub(r"\[:(\w+):\]", lambda match: _CLASSES.get(match[1], match[0]), text)
        source = "|".join(map(re.escape, text.split("\n"))) if fixed else source
        try:
            with warnings.catch_warnings(action="ignore"):
                self.regex = re.compile(source, re.MULTILINE | re.IGNORECASE * ignore_case)
                self._literals = _literals(_parser.parse(source, self.regex.flags))
        except (re.error, RecursionError, OverflowError) as error:
            raise UsageError(f"the pattern is no regular expression: {error}", "-F takes it as plain text") from None
        self._folds = bool(self.regex.flags & re.IGNORECASE) or "(?" in source

    def is_quick(self, lines: bytes) -> bool:
        """Whether it passes over most of these rows unparsed, and so is not worth a worker."""
        return (places := self._places(lines)) is not None and len(places) * 10 < lines.count(b"\n")

    def rows_in(self, lines: bytes) -> list[int]:
        """Those with a value that matches. Keys and JSON's escapes are not searched."""
        places = self._places(lines)
        if places == []:
            return []
        rows = split_lines(lines)
        suspects = (
            range(len(rows))
            if places is None
            else np.unique(np.searchsorted(line_ends(lines), places, "right")).tolist()
        )
        return [at for at in suspects if any(map(self.regex.search, _texts(rows[at])))]

    def _places(self, lines: bytes) -> list[int] | None:
        """One in each row that may match; None if any may."""
        if self._literals is None:
            return None
        text, literals, has_escapes = lines, [literal.encode() for literal in self._literals], b"\\" in lines
        if self._folds:
            text, literals = lines.lower(), [literal.lower() for literal in literals]
            literals += _LOOKALIKES[::2] * (not lines.isascii()) + _LOOKALIKES[1::2] * has_escapes
        places = [match.start() for match in _ASCII_ESCAPE.finditer(lines)] if has_escapes else []
        for literal in literals:
            at = text.find(literal)
            while at >= 0:
                places.append(at)
                at = text.find(literal, text.find(b"\n", at))
        return places


def _texts(line: bytes) -> Iterator[str]:
    try:
        row = _decode(line)
    except msgspec.MsgspecError:  # NaN, or a lone surrogate
        row = json.loads(line, parse_float=str)
    return (value if type(value) is str else json.dumps(value) for value in values_in(row) if value is not None)


def _literals(parts: Any) -> list[str] | None:
    """Texts of which every match has one, and which JSON writes as they are."""
    choices: list[list[str] | None] = []
    run = ""
    argument: Any
    for kind, argument in [*parts, (None, ())]:
        if kind == _parser.LITERAL:
            run += chr(argument)
            continue
        choices += [[piece] for piece in _AS_WRITTEN.findall(run)]
        run = ""
        if kind == _parser.SUBPATTERN or (kind in (_parser.MAX_REPEAT, _parser.MIN_REPEAT) and argument[0]):
            choices.append(_literals(argument[-1]))
        elif kind == _parser.BRANCH and all(branches := list(map(_literals, argument[1]))):
            choices.append([literal for branch in branches for literal in branch or ()])
    best = max(filter(None, choices), key=lambda literals: min(map(len, literals)), default=None)
    return (
        best
        if best and (min(map(len, best)) >= _LEAST_LITERAL or not "".join(best).replace(" ", "a").isalnum())
        else None
    )
