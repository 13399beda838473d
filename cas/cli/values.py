"""Rows and their values, for a person to read."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from cas.cli import tables, terminal
from cas.matching.spelling import is_turn

_SPEAKERS, _SAYINGS = ("role", "from"), ("content", "value")


def as_text(value: Any) -> str:
    """A chat has a line for each turn, and an object one for each field."""
    if is_chat(value):
        return "\n".join(f"{speaker}: {said}" for speaker, said in map(_turn, value))
    if isinstance(value, dict) and value:
        return "\n".join(f"{key}: {terminal.value(item)}" for key, item in value.items())
    return terminal.value(value)


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(is_turn, value))


def _turn(turn: dict[str, Any]) -> tuple[str, str]:
    speaker = next(turn[key] for key in _SPEAKERS if key in turn)
    said = [terminal.value(turn[key]) for key in _SAYINGS if turn.get(key) is not None]
    others = {key: item for key, item in turn.items() if key not in _SPEAKERS + _SAYINGS and item is not None}
    return str(speaker), " ".join([*said, *([terminal.value(others)] if others else [])])


def labelled(label: str, value: Any, columns: int, indent: str, most: int | None = None) -> Iterator[str]:
    """`most` is the lines that one text may take."""
    label = indent + tables.cut(label, columns // 3)
    if is_turn(value) or is_chat(value):
        yield f"{label}:"
        for speaker, said in map(_turn, value if isinstance(value, list) else [value]):
            yield from labelled(speaker, said, columns, indent + "  ", most)
        return
    text = terminal.value(value)
    lines = tables.wrapped(text[: most and (most + 1) * columns], columns, f"{label}: ", indent + "  ")
    yield from (shown := list(islice(lines, most)))
    if len(shown) == most and (next(lines, None) is not None or len(text) > (most + 1) * columns):
        yield f"{indent}  ... ({len(text):,} characters)"
