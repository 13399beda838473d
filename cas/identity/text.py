"""Which spellings of a text count as the same text."""

import unicodedata
from typing import Any

from cas.errors import BadInputError

UNICODE_VERSION = unicodedata.unidata_version


def unix_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def normalize_text(text: str) -> str:
    """Turn CRLF and CR into LF, then apply NFC."""
    return unicodedata.normalize("NFC", unix_newlines(text))


def normalize_value(value: Any) -> Any:
    """Normalise the strings at any depth of a JSON value, but not its keys."""
    if isinstance(value, str):
        return normalize_text(value)
    if isinstance(value, dict):
        return {key: normalize_value(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [normalize_value(item) for item in value]
    return value


def clean_name(value: object, what: str) -> str:
    """The normal form of a group id, tag or salt."""
    if not isinstance(value, str):
        raise BadInputError(f"a {what} must be a string, not {_excerpt(value)}")
    name = normalize_text(value)
    if not name:
        raise BadInputError(f"a {what} must not be empty")
    if name != name.strip():
        raise BadInputError(f"the {what} {_excerpt(name)} begins or ends with a space")
    if not name.isprintable() and any(char == "\0" or "\ud800" <= char <= "\udfff" for char in name):
        raise BadInputError(f"the {what} {_excerpt(name)} holds a NUL or a lone surrogate")
    return name


def clean_group(value: object) -> str:
    return str(value) if type(value) is int else clean_name(value, "group id")


def _excerpt(value: object) -> str:
    return f"{value!r:.60}"
