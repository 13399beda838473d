"""One key for every spelling of an input. Split sets store these keys, so the rule must not change."""

import ast
import contextlib
import functools
import json
import re
import unicodedata
import warnings
from array import array
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from xxhash import xxh3_128_digest

from cas.errors import BadInputError
from cas.identity.canonical import check_json

KEY_BYTES = 16
_LEAST_ROUNDED, _MOST_ROUNDED = 1e-30, 1 << 16

_NUMBER = re.compile(r"\s*([-+]?(?:\d{1,40}(\.\d*)?|(\.\d+))([eE][-+]?\d{1,3})?)\s*", re.ASCII)
_LONGEST_NUMBER, _DIGITS_OF_32_BITS = 48, 10
_MIDNIGHT = re.compile(r"(?<=^\d{4}-\d\d-\d\d)[T ]00:00:00(\.0+)?(Z|\+00:00)?$")
# A request this short, beside a system prompt this long, is about that prompt: "Summarise the document."
_SHORT_REQUEST, _LONG_PROMPT = 60, 100
_SAYINGS = ("content", "value", "text", "parts")
_SPACES = b" \t\n\r\f\v"
_QUOTES = {0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"', 0x200B: None, 0xFEFF: None}
_ODD_CHARACTER = re.compile("[\u2018\u2019\u201c\u201d\u200b\ufeff]")
_SHAPES = bytes.maketrans(b"123456789\t\n\r\f\v", b"000000000     ")
_LOWER_CASE = bytes(range(256)).lower()
_BETWEEN_DIGITS = re.compile(rb"0 +(?=0)")


def as_number(text: str) -> str | None:
    """One spelling for 7, 7.0 and "7"."""
    if len(text) > _LONGEST_NUMBER or not (match := _NUMBER.fullmatch(text)):
        return None
    return _number(float(match[1]) if any(match.groups()[1:]) else int(match[1]))


def _number(value: float) -> str:
    """A fraction counts as far as 32 bits hold it. A large one keeps all its digits, since it may be a time."""
    if type(value) is float and _LEAST_ROUNDED < abs(value) < _MOST_ROUNDED:
        value = _in_32_bits(value)
        short = float(f"{value:.6g}")
        return repr(short if _in_32_bits(short) == value else float(f"{value:.9g}")).removesuffix(".0")
    return as_typed(value)


def as_typed(value: float) -> str:
    """One that has been through 32 bits gets the digits that it had before."""
    text = repr(value)
    if len(text) > _DIGITS_OF_32_BITS and "." in text and not text.endswith(".0") and _in_32_bits(value) == value:
        shorter = (float(f"{value:.{digits}g}") for digits in (6, 7, 8))
        text = repr(next((each for each in shorter if _in_32_bits(each) == value), value))
    return text.removesuffix(".0")


def _in_32_bits(value: float) -> float:
    return array("f", [value])[0]


def unpacked(text: str) -> Any:
    """A cell of a CSV file has a list or an object as JSON, or as Python prints it."""
    if text[:1] + text[-1:] in ("[]", "{}"):
        with contextlib.suppress(BadInputError, ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            try:
                value = json.loads(text)
            except ValueError:
                if not text.lstrip("[{").startswith(("'", '"')):
                    raise
                with warnings.catch_warnings(action="ignore"):
                    value = json.loads(json.dumps(ast.literal_eval(text)))
            check_json([[[value]]])
            return value
    return text


def is_turn(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or ("from" in value and "value" in value))


def said_in(turns: list[dict[str, Any]]) -> list[Any]:
    """What each turn says, but for a system prompt that is not the only one."""
    spoken = [turn for turn in turns if _speaker(turn) not in ("system", "developer")]
    return [part for turn in spoken or turns for part in _parts_of(turn)]


def asked_in(turns: list[dict[str, Any]]) -> list[Any]:
    """As `said_in`, up to the user's last turn: what follows that is an answer."""
    asking = [at for at, turn in enumerate(turns) if _speaker(turn) in ("user", "human")]
    turns = turns[: asking[-1] + 1] if asking else turns
    if len(request := said_in(turns)) == 1 and len(turns) > 1 and len(str(request[0])) < _SHORT_REQUEST:
        everything = [part for turn in turns for part in _parts_of(turn)]
        return everything if len(str(everything[0])) > _LONG_PROMPT else request
    return request


def _speaker(turn: dict[str, Any]) -> str:
    return str(turn.get("role") or turn.get("from")).lower()


def _parts_of(turn: dict[str, Any]) -> list[Any]:
    said = next((turn[key] for key in _SAYINGS if turn.get(key) is not None), None)
    parts = said if isinstance(said, list) else [said, turn.get("tool_calls")]
    return [part["text"] if isinstance(part, dict) and part.get("text") else part for part in parts if part is not None]


def spelled(value: Any) -> str:
    """An input as one text, without its nulls, the form of a chat, or the names of the fields that hold text."""
    if type(value) is str and (value[:1] not in "[{" or type(value := unpacked(value)) is str):
        return value if len(value) > _LONGEST_NUMBER else as_number(value) or _MIDNIGHT.sub("", value)
    if isinstance(value, list):
        if len(value) > 1 and type(value[0]) in (int, float):  # a vector, for which this is far quicker
            from msgspec.json import encode

            with contextlib.suppress(TypeError, OverflowError):  # not all are numbers
                value = array("f", value).tolist() if max(map(abs, value)) < _MOST_ROUNDED else value
            return encode(value).decode().replace(".0,", ",").replace(".0]", "]")
        parts = map(spelled, asked_in(value) if value and all(map(is_turn, value)) else value)
        return "\x1f".join(parts).rstrip("\x1f")
    if isinstance(value, dict):
        if is_turn(value) and any(key in value for key in _SAYINGS) and len(value) == 2:
            return spelled([value])
        texts = []
        for name, label in _in_order(tuple(value)):
            if (text := spelled(value[name])) and not text.isspace():
                texts.append(label + text if text[0] in "-0123456789" and as_number(text) else text)
        return "\x1f".join(texts)
    return "" if value is None else _number(value)


@functools.lru_cache(1024)
def _in_order(names: tuple[str, ...]) -> list[tuple[str, str]]:
    return sorted(((name, f"{name.strip().lower()}=") for name in names), key=lambda pair: pair[1])


def keys_of(texts: Iterable[str]) -> bytes:
    """For texts that `spelled` gave, joined. Case and whitespace do not count, except for a gap between digits."""
    plain = [text if text.isascii() else _plain(text) for text in texts]
    if len(folded := _folded(plain)) > max(len(plain), 1):  # some hold a NUL
        folded = _folded([text.replace("\0", "\1") for text in plain])
    return b"".join(map(xxh3_128_digest, folded)) if plain else b""


def _folded(texts: list[str]) -> list[bytes]:
    data = "\0".join(texts).encode(errors="replace")
    cuts = [0, *(gap.start() + 1 for gap in _BETWEEN_DIGITS.finditer(data.translate(_SHAPES))), len(data)]
    data = b"\2".join([data[start:stop] for start, stop in pairwise(cuts)])
    return data.translate(_LOWER_CASE, _SPACES).split(b"\0")


def _plain(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return text.translate(_QUOTES) if _ODD_CHARACTER.search(text) else text
