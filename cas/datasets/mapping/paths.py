"""Paths to a part of a row, such as `doc.question` or `messages[:-1]`."""

import json
import re
from collections.abc import Collection, Iterable
from typing import Any

from cas.errors import UsageError

Step = str | int | tuple[int | None, int | None]
FieldPath = tuple[Step, ...]
WHOLE_ROW: FieldPath = ()

_STEP = r"""(?:^|(?<!^)\.)(?P<key>[^.\[\]]+)
  | \[(?P<quoted>"(?:[^"\\]|\\.)*")\]
  | (?<!^)\[(?P<index>-?\d+)\]
  | (?<!^)\[(?P<start>-?\d+)?:(?P<stop>-?\d+)?\]"""


def parse_path(text: str, fields: Collection[str] = ()) -> FieldPath:
    """`fields` are the rows' own: a name such as `a.b` or `price [USD]` that is one of them is no path."""
    if text in fields:
        return (text,)
    if text == ".":
        return WHOLE_ROW
    steps: list[Step] = []
    at = 0
    try:
        while match := re.compile(_STEP, re.VERBOSE).match(text, at):
            at = match.end()
            if match["key"] or match["quoted"]:
                steps.append(match["key"] or json.loads(match["quoted"]))
            elif match["index"]:
                steps.append(int(match["index"]))
            else:
                start, stop = (None if end is None else int(end) for end in match.group("start", "stop"))
                steps.append((start, stop))
    except ValueError:
        steps = []
    if not steps or at < len(text):
        raise UsageError(
            f"{text!r} is neither a field nor a path",
            'write a path as in doc.question, choices[0], messages[:-1] or ["a.b"]',
        )
    return tuple(steps)


def dotted_name(path: FieldPath, *, quote: bool = False) -> str:
    """The key of one of several inputs. With `quote`, the text that `parse_path` takes."""
    text = ""
    for place, step in enumerate(path):
        if isinstance(step, int):
            text += f"[{step}]"
        elif isinstance(step, tuple):
            text += "[" + ":".join("" if end is None else str(end) for end in step) + "]"
        elif quote and (not step or any(char in step for char in ".[]")):
            text += f"[{json.dumps(step, ensure_ascii=False)}]"
        else:
            text += f".{step}" if place else step
    return text if path else "."


def path_from_json(steps: Iterable[Any]) -> FieldPath:
    return tuple(tuple(step) if isinstance(step, list) else step for step in steps)


def path_to_json(path: FieldPath) -> list[Any]:
    return [list(step) if isinstance(step, tuple) else step for step in path]


def folded(name: str) -> str:
    """Field names that differ only in letter case, or in spaces around them, fold to the same."""
    return name.strip().casefold()


def spelling(name: str, fields: Collection[str]) -> str:
    """How these fields spell a name; the name itself unless exactly one fits."""
    if name in fields:
        return name
    fitting = [field for field in fields if folded(field) == folded(name)]
    return fitting[0] if len(fitting) == 1 else name


def follow(value: Any, path: FieldPath) -> Any:
    """What a path leads to, or None."""
    for step in path:
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        elif not isinstance(value, list):
            return None
        elif isinstance(step, int):
            value = value[step] if -len(value) <= step < len(value) else None
        else:
            value = value[step[0] : step[1]]
    return value


def without(value: Any, paths: Collection[FieldPath]) -> Any:
    """What is left of a value once the parts that the paths lead to are taken out. None if nothing is."""
    if WHOLE_ROW in paths:
        return None
    if not isinstance(value, (dict, list)):
        return value
    inner: dict[Any, list[FieldPath]] = {}
    places: Any = value if isinstance(value, dict) else list(range(len(value)))
    for step, *rest in paths:
        if isinstance(value, dict):
            reached = [step] if step in value else []
        elif isinstance(step, tuple):
            reached = [] if rest else follow(places, (step,))
        else:
            reached = [follow(places, (step,))]
        for place in reached:
            inner.setdefault(place, []).append(tuple(rest))
    left = {place: without(value[place], inner[place]) if place in inner else value[place] for place in places}
    left = {place: item for place, item in left.items() if item is not None or place not in inner}
    if value and not left:
        return None
    return left if isinstance(value, dict) else list(left.values())
