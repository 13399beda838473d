"""Values in which a text can lie unseen: token ids, vectors, and long runs of base64 or hex."""

import base64
import contextlib
import re
from collections.abc import Iterator
from typing import Any

from cas.matching.texts import is_prose, values_in

_LEAST_TOKENS = 8
# It is longer than a digest, and no address or path.
_CODE = re.compile(r"(?!\w+://|/)[!-~]{72,}|(?:\d+[ ,]+){7}[\d ,]+")


def encoded_in(row: Any) -> Iterator[Any]:
    waiting = [row]
    for part in waiting:  # it grows meanwhile
        if isinstance(part, list) and len(part) >= _LEAST_TOKENS and all(type(each) in (int, float) for each in part):
            yield part
        elif isinstance(part, (dict, list)):
            waiting += part.values() if isinstance(part, dict) else part
        elif isinstance(part, str) and (_CODE.fullmatch(part) or _is_prose_in_base64(part)):
            yield part


def is_unreadable(row: Any) -> bool:
    """Token ids beside a text are taken for that text's."""
    values = [value for value in values_in(row) if isinstance(value, str)]
    return any(map(_is_prose_in_base64, values)) or (not any(map(is_prose, values)) and any(encoded_in(row)))


def _is_prose_in_base64(text: str) -> bool:
    """As a column of bytes in Parquet becomes."""
    with contextlib.suppress(ValueError):
        return (
            len(text) > 2 * _LEAST_TOKENS and " " not in text and is_prose(base64.b64decode(text, None, True).decode())
        )
    return False
