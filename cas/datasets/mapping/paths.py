"""Paths to a part of a row, such as `doc.question` or `messages[:-1]`."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from cas.errors import UsageError


@dataclass(frozen=True)
class Operation:
    """`else` stands in for null. `until` and `after` cut a string behind the last place where it has `text`.

    `keys` gives those of an object.
    """

    name: str
    text: str | None

    def apply(self, value: Any) -> Any:
        if self.name == "else":
            return self.text if value is None else value
        if self.name == "keys":
            return sorted(value) if isinstance(value, dict) else None
        if not isinstance(value, str) or not self.text or self.text not in value:
            return None
        before, marker, after = value.rpartition(self.text)
        return after if self.name == "after" else before + marker

    def __str__(self) -> str:
        text = "" if self.text is None else json.dumps(self.text, ensure_ascii=False)
        return {"else": f"[?{text}]", "until": f"[:{text}]", "after": f"[{text}:]", "keys": "[keys]"}[self.name]


OPTIONAL = Operation("else", None)
"""An input whose path ends so is left out of a row that lacks it."""

Step = str | int | tuple[int | None, int | None] | Operation
FieldPath = tuple[Step, ...]
WHOLE_ROW: FieldPath = ()

_TEXT = r'"(?:[^"\\]|\\.)*"'
_STEP = rf"""(?:^|(?<!^)\.)(?P<key>[^.\[\]]+)
  | \[(?P<quoted>{_TEXT})\]
  | (?<!^)\[(?: \?(?P<else>(?:{_TEXT})?)(?=\]$) | :(?P<until>{_TEXT}) | (?P<after>{_TEXT}): | keys(?P<keys>) )\]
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
            elif match.lastgroup in ("else", "until", "after", "keys"):
                steps.append(Operation(match.lastgroup, json.loads(match[match.lastgroup] or "null")))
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
        elif isinstance(step, Operation):
            text += str(step) * (quote or step.name != "else")
        elif quote and (not step or any(char in step for char in ".[]")):
            text += f"[{json.dumps(step, ensure_ascii=False)}]"
        else:
            text += f".{step}" if place else step
    return text if path else "."


def path_from_json(steps: Iterable[Any]) -> FieldPath:
    def read(step: Any) -> Any:
        return Operation(*next(iter(step.items()))) if isinstance(step, dict) else step

    return tuple(tuple(step) if isinstance(step, list) else read(step) for step in steps)


def path_to_json(path: FieldPath) -> list[Any]:
    plain = ({step.name: step.text} if isinstance(step, Operation) else step for step in path)
    return [list(step) if isinstance(step, tuple) else step for step in plain]


def may_be_absent(path: FieldPath) -> bool:
    return bool(path) and isinstance(path[-1], Operation) and path[-1].name == "else"


def joined_input(paths: Sequence[FieldPath], values: Sequence[Any]) -> Any:
    """One path gives its value, and several an object."""
    if len(paths) == 1:
        return values[0]
    pairs = zip(paths, values, strict=True)
    kept = {dotted_name(path): value for path, value in pairs if value is not None or path[-1:] != (OPTIONAL,)}
    return kept if len(kept) > 1 else next(iter(kept.values()), None)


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
        elif isinstance(step, Operation):
            value = step.apply(value)
        elif not isinstance(value, list):
            value = None
        elif isinstance(step, int):
            value = value[step] if -len(value) <= step < len(value) else None
        else:
            value = value[step[0] : step[1]]
    return value


def without(value: Any, paths: Collection[FieldPath]) -> Any:
    """What is left of a value once the parts that the paths lead to are taken out. None if nothing is."""
    if any(not path or isinstance(path[0], Operation) for path in paths):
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
