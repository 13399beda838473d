"""Choosing a mapping from the user's flags, a ref's last mapping, and the fields that the rows have."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from cas.datasets.mapping.fields import TRACE_ROLES, Mapping
from cas.datasets.mapping.paths import (
    WHOLE_ROW,
    FieldPath,
    dotted_name,
    folded,
    follow,
    parse_path,
    path_to_json,
    spelling,
)
from cas.errors import UsageError

# (input, reference), in order of preference.
_PAIRS = (
    ("input", "reference"),
    ("input", "ideal"),
    ("input", "target"),
    ("question", "ground_truth"),
    ("question", "truth"),
    ("prompt", "completion"),
    ("prompt", "canonical_solution"),
)
_ALPACA = ("instruction", "input", "output")
_CHATS = ("messages", "conversations")
_ASSISTANTS = ("assistant", "gpt", "model")
_REFERENCES = {reference for _, reference in _PAIRS}
_CONTEXTS = {"context", "contexts", "retrieved_contexts", "passage"}
# Beside any of these, `input` or `prompt` is not the whole story.
_NOT_ALONE = _REFERENCES | _CONTEXTS | {"instruction", "question", "input", "prompt", "output", "answer"}
_ALWAYS_TAKEN = frozenset({"group_id", "tags"})


class Fields(NamedTuple):
    """What the user asked for, as typed."""

    input: Sequence[str] = ()
    reference: str | None = None
    group: str | None = None
    tags: Sequence[str] = ()
    raw: bool = False
    traces: dict[str, str | None] | None = None
    """The ids of `run` and `against`, and the fields for `output`, `contexts` and `repeat`."""
    scored: Sequence[FieldPath] | None = None
    """As `slots.Scored`."""

    @property
    def given(self) -> bool:
        return (
            bool(self.input or self.tags or self.raw or self.traces)
            or self.reference is not None
            or self.group is not None
        )


class Choice(NamedTuple):
    mapping: Mapping
    origin: str
    """One of "flags", "remembered", "recognised" and "whole row"."""

    def telling_fields(self) -> frozenset[str]:
        """The fields that would change the choice if they turned up in a later row."""
        if self.origin == "remembered":
            return frozenset()
        settled = self.origin == "flags" or self.mapping.reference is not None
        return _ALWAYS_TAKEN if settled else _ALWAYS_TAKEN.union(_NOT_ALONE, _CHATS)


def choose(asked: Fields, last: Mapping | None, fields: Collection[str], sample: Sequence[dict[str, Any]]) -> Choice:
    """`fields` are all that the rows are known to have; `sample` is the first of the rows."""

    def spelled(path: FieldPath) -> FieldPath:
        return (spelling(str(path[0]), fields), *path[1:]) if path else path

    def parsed(text: str) -> FieldPath:
        return (name,) if (name := spelling(text, fields)) in fields else spelled(parse_path(text, fields))

    traced = {role: parsed(text) for role in TRACE_ROLES if asked.traces and (text := asked.traces[role])}
    if last is not None and not asked.input:
        base, origin = last, "remembered"
    else:
        names = {folded(field) for field in fields if (field,) not in traced.values()}
        origin = "flags"
        found = None if asked.input else _recognise(names, fields, sample)
        if traced and fields and not asked.input and not found:  # the whole row would include the output
            if len(alone := names & {"question", "input", "prompt"}) != 1:
                raise UsageError("say which field is the input", f"--input, with one of: {', '.join(fields)}")
            found = Mapping((tuple(alone),))
        if not asked.input:
            origin = "recognised" if found else "whole row"
        base = (found or Mapping())._replace(
            group=("group_id",) if "group_id" in names else None, tags=(("tags",),) if "tags" in names else ()
        )

    def optional(text: str | None, default: FieldPath | None) -> FieldPath | None:
        if text is None:
            return None if default is None else spelled(default)
        return parsed(text) if text else None

    inputs = (
        tuple((text,) if spelling(text, fields) in fields else parse_path(text) for text in asked.input) or base.input
    )
    if len(inputs) == 1:  # the names of several inputs enter the ids, so those stay as they were asked for
        inputs = (spelled(inputs[0]),)
    if len(set(map(dotted_name, inputs))) < len(inputs):
        raise UsageError("the same --input is given twice")
    mapping = Mapping(
        inputs,
        optional(asked.reference, base.reference),
        optional(asked.group, base.group),
        tuple(map(parsed, filter(None, asked.tags)) if asked.tags else map(spelled, base.tags)),
        asked.raw or base.raw,
        asked.traces and {**asked.traces, **{role: path_to_json(path) for role, path in traced.items()}},
    )
    return Choice(mapping, origin)


def _recognise(names: set[str], fields: Collection[str], sample: Sequence[dict[str, Any]]) -> Mapping | None:
    if names.issuperset(_ALPACA):
        return Mapping((("instruction",), ("input",)), ("output",))
    for input, reference in _PAIRS:
        if {input, reference} <= names:
            return Mapping(((input,),), (reference,))
    if {"question", "answer"} <= names and not names & (_REFERENCES | _CONTEXTS):
        return Mapping((("question",),), ("answer",))
    for chat in _CHATS:
        last_turns = [turn for row in sample if (turn := follow(row, (spelling(chat, fields), -1))) is not None]
        if last_turns and all(map(_is_assistants, last_turns)):
            return Mapping(((chat, (None, -1)),), (chat, -1))
    if names & _NOT_ALONE in ({"input"}, {"prompt"}):
        return Mapping((tuple(names & _NOT_ALONE),))
    return None


def _is_assistants(turn: Any) -> bool:
    return any(str(follow(turn, (key,))).lower() in _ASSISTANTS for key in ("role", "from"))


def misspellings(mapping: Mapping, fields: Collection[str], sample: Sequence[dict[str, Any]]) -> dict[str, str]:
    """Other likely spellings of the optional fields, each with the mapping's. A row with one would lose its value."""
    found: dict[str, str] = {}
    for name in (str(path[0]) for role, path in mapping.roles() if path and role in ("reference", "group", "tags")):
        plain = folded(name)
        others = {plain, plain.capitalize(), plain.upper(), *(field for field in fields if folded(field) == plain)}
        found |= {other: name for other in others if not any(other in row and name in row for row in sample)}
    taken = {path[0] for _, path in mapping.roles() if path}
    return {other: name for other, name in found.items() if other not in taken}


def is_whole_row(mapping: Mapping) -> bool:
    return mapping.input == (WHOLE_ROW,)
