"""The reference encoder. Every id is defined by it."""

import json
import math
from hashlib import sha256
from typing import Any

from cas.errors import BadInputError

MAX_DEPTH = 100

_encode = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False, check_circular=False
).encode


def canonical_json(value: Any) -> bytes:
    """The bytes that `content_id` hashes."""
    check_json(value)
    return valid_json(value)


def valid_json(value: Any) -> bytes:
    """The same, for a value that is known to pass `check_json`."""
    try:
        return _encode(value).encode()
    except UnicodeEncodeError as error:
        code = ord(error.object[error.start])
        raise BadInputError(f"text holds the lone surrogate \\u{code:04x}") from None
    except ValueError:
        raise BadInputError("an integer has more digits than Python converts") from None


def content_id(value: Any) -> str:
    """The SHA-256 of a value's canonical JSON, as 64 hex digits."""
    return sha256(canonical_json(value)).hexdigest()


def check_json(value: Any, depth: int = 0) -> None:
    """Refuse what JSON cannot hold, or what `json.dumps` would quietly turn into something else."""
    if value is None or isinstance(value, (str, int)):
        return
    if isinstance(value, float):
        if not math.isfinite(value):
            raise BadInputError(f"{json.dumps(value)} is not a JSON number")
        return
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise BadInputError(f"the key {key!r} is not a string")
        value = value.values()
    elif not isinstance(value, (list, tuple)):
        raise BadInputError(f"a value of type {type(value).__name__} is not JSON")
    if depth >= MAX_DEPTH:
        raise BadInputError(f"values are nested more than {MAX_DEPTH} deep")
    for item in value:
        if type(item) is not str:
            check_json(item, depth + 1)
