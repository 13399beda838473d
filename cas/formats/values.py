"""Python values as rows: compact JSON with the keys in their order. These spellings enter ids, and are frozen."""

import base64
import datetime
import decimal
import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import msgspec
import numpy as np

from cas.errors import BadInputError
from cas.formats.blocks import Problem

_SCALARS = {str, int, bool, type(None), float}
_DEEPEST_FAST, _FEW_ROWS = 100, 32
_encoder = msgspec.json.Encoder()
_reference = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def _is_plain(level: Sequence[Any]) -> bool:
    """Whether msgspec would write these values just as the reference encoder does."""
    for _ in range(_DEEPEST_FAST):
        types = set(map(type, level))
        if not types <= _SCALARS | {dict, list}:
            return False
        if float in types:
            sizes = np.abs(level if len(types) == 1 else [value for value in level if type(value) is float])
            if not ((sizes == 0) | ((sizes >= 1e-4) & (sizes < 1e16))).all():
                return False
        if types <= _SCALARS:
            return True
        dicts = level if types == {dict} else [value for value in level if type(value) is dict]
        lists = level if types == {list} else [value for value in level if type(value) is list] if list in types else ()
        if not set(map(type, set().union(*dicts))) <= {str}:
            return False
        level = list(chain(chain.from_iterable(map(dict.values, dicts)), chain.from_iterable(lists)))
    return False


def encode_rows(rows: Sequence[Any]) -> tuple[bytes, list[Problem]]:
    """A line for each row: an empty one for a row that cannot be written."""
    try:
        if _is_plain(rows):
            return _encoder.encode_lines(rows), []
    except ValueError:  # a lone surrogate, or an endless integer
        pass
    if len(rows) > _FEW_ROWS:  # one odd value slows down only its neighbours
        parts = [(start, *encode_rows(rows[start : start + _FEW_ROWS])) for start in range(0, len(rows), _FEW_ROWS)]
        moved = [each._replace(line=each.line + start) for start, _, own in parts for each in own]
        return b"".join(text for _, text, _ in parts), moved
    lines, problems = [], []
    for index, row in enumerate(rows):
        try:
            lines.append(_reference(json_value(row)).encode(errors="backslashreplace"))
        except (BadInputError, ValueError, RecursionError) as error:
            lines.append(b"")
            problems.append(
                Problem(index, "values are nested too deeply" if isinstance(error, RecursionError) else str(error))
            )
    return b"\n".join([*lines, b""]), problems


def json_value(value: Any) -> Any:
    match value:
        case None | str() | bool() | int() | float():
            return value
        case Mapping():
            if odd := [key for key in value if not isinstance(key, str)]:
                raise BadInputError(f"the key {odd[0]!r} is not a string")
            return {key: json_value(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(json_value, value))
        case np.datetime64():
            return timestamp_text(_nanoseconds(value), False) if value == value else None
        case np.timedelta64():
            return duration_text(_nanoseconds(value)) if value == value else None
        case np.ndarray() | np.generic():
            return json_value(list(np.asarray(value)) if value.dtype.kind in "mM" else value.tolist())
        case datetime.datetime() if value != value:  # pandas' NaT
            return None
        case datetime.datetime():
            return (value if value.tzinfo is None else value.astimezone(datetime.UTC)).isoformat()
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return duration_text(value // datetime.timedelta(microseconds=1) * 1000 + getattr(value, "nanoseconds", 0))
        case decimal.Decimal():
            return f"{value:f}"
        case uuid.UUID():
            return str(value)
        case bytes():
            return base64.b64encode(value).decode()
    raise BadInputError(f"a value of type {type(value).__name__} is not JSON")


def _nanoseconds(value: Any) -> int:
    """numpy's own would wrap around beyond 292 years."""
    seconds = value.astype(f"{value.dtype.char}8[s]")
    return int(seconds.astype(int)) * 10**9 + int((value - seconds).astype("m8[ns]").astype(int))


def _fraction(nanoseconds: int) -> str:
    return f".{nanoseconds:09}".removesuffix("000") if nanoseconds else ""


def timestamp_text(nanoseconds: int, is_utc: bool) -> str:
    seconds, rest = divmod(nanoseconds, 10**9)
    return f"{np.datetime64(seconds, 's')}{_fraction(rest)}{'+00:00' * is_utc}"


def duration_text(nanoseconds: int) -> str:
    seconds, rest = divmod(abs(nanoseconds), 10**9)
    return f"{'-' * (nanoseconds < 0)}PT{seconds}{_fraction(rest)}S"


def as_dicts(names: Sequence[str], rows: Iterable[Iterable[Any]]) -> list[dict[str, Any]]:
    return list(map(dict, map(zip, repeat(names), rows)))
