"""Only those fields of some rows that a statement can use."""

import functools
from collections.abc import Collection
from functools import partial
from typing import Any

import msgspec

from cas.datasets.read.normalised import parse_lines
from cas.errors import BadInputError
from cas.formats.tables import Parse, Rows


def parser_for(columns: Collection[str] | None, known: Collection[str]) -> Parse:
    """`known` are the fields of the first rows. SQL may spell those in another letter case."""
    if columns is None:
        return parse_lines
    wanted, found = set(map(str.lower, columns)), set(map(str.lower, known))
    names = [name for name in known if name.lower() in wanted] or list(known)[:1]
    return partial(_parse, (*names, *sorted(x for x in columns if x.lower() not in found)))


def refuse_lookalikes(fields: Collection[str]) -> None:
    spelled = {field.lower(): field for field in fields}
    for field in (field for field in fields if spelled[field.lower()] != field):
        raise BadInputError(
            f"to SQL, the fields {field!r} and {spelled[field.lower()]!r} are the same",
            "rename one of them in the file",
        )


@functools.lru_cache(8)
def _decoder(names: tuple[str, ...]) -> Any:
    from typing import TypedDict

    return msgspec.json.Decoder(TypedDict("Row", dict.fromkeys(names, Any), total=False))  # type: ignore[operator]


def _parse(names: tuple[str, ...], lines: bytes) -> Rows:
    try:
        return _decoder(names).decode_lines(lines)  # type: ignore[no-any-return]
    except (msgspec.MsgspecError, ValueError):  # NaN, or a name that it cannot look for
        return [{name: row[name] for name in names if name in row} for row in parse_lines(lines)]
