"""Choosing a mapping from the user's flags, a ref's last mapping, and the fields that the rows have."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from cas.datasets.mapping.fields import TRACE_ROLES, Mapping
from cas.datasets.mapping.guess import Sample
from cas.datasets.mapping.paths import (
    WHOLE_ROW,
    FieldPath,
    dotted_name,
    folded,
    may_be_absent,
    parse_path,
    path_to_json,
    spelling,
)
from cas.datasets.mapping.shapes import WATCHED
from cas.errors import UsageError
from cas.identity.files import is_file

_ALWAYS_TAKEN = frozenset({"group_id", "tags"})
_WATCHED_REFERENCES = (
    "reference",
    "ideal",
    "target",
    "ground_truth",
    "truth",
    "completion",
    "output",
    "answer",
    "label",
)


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
    files: Sequence[str] = ()
    """An empty one says that no field names files."""
    finds_files: bool = False
    """Whether columns of pictures and sounds count unasked. In what a step reads and writes, they do not."""

    @property
    def given(self) -> bool:
        return (
            bool(self.input or self.tags or self.raw or self.traces or self.files)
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
        if self.origin == "flags":
            return _ALWAYS_TAKEN
        return _ALWAYS_TAKEN.union(WATCHED, ["input"], () if self.mapping.reference else _WATCHED_REFERENCES)


def choose(
    asked: Fields,
    last: Mapping | None,
    fields: Collection[str],
    sample: Sequence[dict[str, Any]],
    sparse: Collection[str] = (),
) -> Choice:
    """`fields` are all that the rows are known to have, and some rows lack the `sparse`. `sample` is the first rows."""

    def spelled(path: FieldPath) -> FieldPath:
        return (spelling(str(path[0]), fields), *path[1:]) if path else path

    def parsed(text: str) -> FieldPath:
        return (name,) if (name := spelling(text, fields)) in fields else spelled(parse_path(text, fields))

    traced = {role: parsed(text) for role in TRACE_ROLES if asked.traces and (text := asked.traces[role])}
    if last is not None and not asked.input:
        base, origin = last, "remembered"
    else:
        named = [parsed(text) for text in (asked.reference, asked.group, *asked.tags) if text]
        unasked = _columns_of_files(fields, sample) if asked.finds_files and not asked.files else ()
        free = [field for field in fields if (field,) not in traced.values()]
        names, origin = set(map(folded, free)), "flags"
        found = None if asked.input else _recognise(free, named, sample, sparse, is_run=bool(traced))
        if traced and fields and not asked.input and not found:  # the whole row would include the output
            raise UsageError("say which field is the input", f"--input, with one of: {', '.join(fields)}")
        if not asked.input:
            origin = "recognised" if found else "whole row"
        base = (
            (found or Mapping())
            ._replace(
                group=("group_id",) if "group_id" in names else None, tags=(("tags",),) if "tags" in names else ()
            )
            ._replace(files=last.files if last else unasked)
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
    files = tuple(dict.fromkeys(map(parsed, filter(None, asked.files)))) if asked.files else base.files
    if any(not path or any(not isinstance(step, (str, int)) for step in path) for path in files):
        raise UsageError("--file takes a field, or a path of keys and indexes", "a field may hold a list of files")
    return Choice(
        _with_files(mapping, files, asked, origin), "recognised" if files and origin == "whole row" else origin
    )


def _with_files(mapping: Mapping, files: tuple[FieldPath, ...], asked: Fields, origin: str) -> Mapping:
    """One that was asked for is an input, unless it has another role. One that was found is if no other is."""

    def is_in(path: FieldPath, others: Collection[FieldPath | None]) -> bool:
        return any(
            other and path[: len(plain := other[: -1 if may_be_absent(other) else None])] == plain for other in others
        )

    free = [path for path in files if not is_in(path, [each for _, each in mapping.roles()])]
    if not asked.files:
        is_covered = origin == "remembered" or asked.input or any(is_in(path, mapping.input) for path in files)
        free = [] if is_covered else free[:1]
    own = () if free and is_whole_row(mapping) else mapping.input
    return mapping._replace(input=(*own, *free), files=files)


def _columns_of_files(fields: Collection[str], sample: Sequence[dict[str, Any]]) -> tuple[FieldPath, ...]:
    """As Hugging Face stores pictures and sounds, and as cas does."""

    def holds_files(field: str) -> bool:
        values = [row[field] for row in sample if row.get(field) is not None]
        items = [item for value in values for item in (value if type(value) is list else [value]) if item is not None]
        return bool(items) and all(
            is_file(item) or (type(item) is dict and item.keys() == {"bytes", "path"}) for item in items
        )

    return tuple((field,) for field in fields if holds_files(field))


def _recognise(
    fields: list[str], named: list[FieldPath], sample: Sequence[dict[str, Any]], sparse: Collection[str], is_run: bool
) -> Mapping | None:
    """A field that the user has `named` for another role is no further part of the input."""
    guess = Sample(fields, sample, sparse).guess(checks_copies=not is_run)
    if guess is None or not (guess.is_sure or (is_run and guess.mapping.reference is None)):
        return None
    apart = {folded(str(path[0])) for path in named if len(path) == 1}
    apart |= {"context", "contexts"} if is_run and guess.mapping.reference is None else set()  # it was retrieved
    first, *others = guess.mapping.input
    return guess.mapping._replace(input=(first, *(path for path in others if folded(str(path[0])) not in apart)))


def suggestion(fields: Collection[str], sample: Sequence[dict[str, Any]]) -> list[str]:
    """The flags that most likely fit rows which were not recognised. None offers an answer as the input."""
    rows = Sample(fields, sample)
    mapping = guess.mapping if (guess := rows.guess()) else rows.all_but_answers()
    return mapping.flags() if mapping else []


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
