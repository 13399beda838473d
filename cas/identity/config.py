"""How Python values in a derivation's config become JSON."""

import datetime
import decimal
import json
import uuid
from collections.abc import Mapping
from typing import Any

from cas.errors import BadInputError
from cas.identity.canonical import MAX_DEPTH, canonical_json


def config_json(value: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise BadInputError(f"the config is nested more than {MAX_DEPTH} deep")
    match value:
        case None | bool() | int() | float() | str():
            return value
        case datetime.datetime():
            return f"datetime:{value.isoformat()}"
        case datetime.date():
            return f"date:{value.isoformat()}"
        case datetime.timedelta():
            return f"timedelta:{value.total_seconds()!r}"
        case decimal.Decimal():
            return f"decimal:{value}"
        case uuid.UUID():
            return f"uuid:{value}"
        case Mapping():
            return {key: config_json(item, depth + 1) for key, item in value.items()}
        case list() | tuple():
            return [config_json(item, depth + 1) for item in value]
        case set() | frozenset():
            return sorted((config_json(item, depth + 1) for item in value), key=canonical_json)
    raise BadInputError(
        f"a config cannot hold a value of type {type(value).__name__}",
        "pass a string, number, list or dict that describes it",
    )


def as_hashed(value: Any) -> Any:
    """A valid config without what its id does not tell: the order of keys, and the types of containers and numbers."""
    match value:
        case Mapping():
            return {key: as_hashed(value[key]) for key in sorted(value)}
        case set() | frozenset():
            return list(map(as_hashed, sorted(value, key=lambda item: canonical_json(config_json(item)))))
        case list() | tuple():
            return list(map(as_hashed, value))
        case int() | float() | str():
            return json.loads(canonical_json(value))
    return value
