"""A mapping says which parts of a row are its example. This is the reference reading; `extract` is the fast one."""

import re
from collections.abc import Callable, Iterable
from hashlib import sha256
from itertools import chain
from typing import Any, NamedTuple

from cas.datasets.mapping.paths import (
    OPTIONAL,
    WHOLE_ROW,
    FieldPath,
    dotted_name,
    follow,
    joined_input,
    path_from_json,
    path_to_json,
    spelling,
    without,
)
from cas.errors import BadInputError
from cas.identity.canonical import canonical_json, check_json
from cas.identity.files import without_paths
from cas.identity.text import clean_group, clean_name, normalize_value

EXAMPLE_TAG = "example-v1"
TRACE_ROLES = ("output", "contexts", "repeat")


def lacking_input(cause: str) -> str | None:
    """The field, if that is what is wrong with a row."""
    return match[1] if (match := re.fullmatch(r"the input field '(.*)' is (null|missing)", cause)) else None


class Example(NamedTuple):
    """What one row says, normalised."""

    input: Any
    reference: Any
    group_id: str | None
    tags: list[str]
    normalized: bool
    canonical: bytes
    """The JSON that its id hashes."""

    @property
    def id(self) -> str:
        return sha256(self.canonical).hexdigest()


def clean_tags(values: Iterable[Any]) -> list[str]:
    """Each value is a tag, a list of tags, or None."""
    tags = (tag for value in values if value is not None for tag in (value if type(value) is list else [value]))
    return list(dict.fromkeys(clean_name(tag, "tag") for tag in tags))


class Mapping(NamedTuple):
    input: tuple[FieldPath, ...] = (WHOLE_ROW,)
    reference: FieldPath | None = None
    group: FieldPath | None = None
    tags: tuple[FieldPath, ...] = ()
    raw: bool = False
    traces: dict[str, Any] | None = None
    files: tuple[FieldPath, ...] = ()
    """The fields that name stored files."""

    @staticmethod
    def from_json(value: dict[str, Any]) -> "Mapping":
        reference, group = (None if value[k] is None else path_from_json(value[k]) for k in ("reference", "group"))
        inputs, tags = (tuple(map(path_from_json, value[k])) for k in ("input", "tags"))
        return Mapping(
            inputs,
            reference,
            group,
            tags,
            value["raw"],
            value["traces"],
            tuple(map(path_from_json, value.get("files", ()))),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "input": list(map(path_to_json, self.input)),
            "reference": None if self.reference is None else path_to_json(self.reference),
            "group": None if self.group is None else path_to_json(self.group),
            "tags": list(map(path_to_json, self.tags)),
            "raw": self.raw,
            "traces": self.traces,
            **({"files": list(map(path_to_json, self.files))} if self.files else {}),
        }

    def roles(self) -> list[tuple[str, FieldPath]]:
        """Each path, with the name of its flag."""
        optional = [("reference", self.reference), ("group", self.group), *(("tags", p) for p in self.tags)]
        optional += self.trace_paths().items()
        return [("input", p) for p in self.input] + [(role, p) for role, p in optional if p is not None]

    def trace_paths(self) -> dict[str, FieldPath]:
        given = {role: self.traces[role] for role in TRACE_ROLES} if self.traces else {}
        return {role: path_from_json(path) for role, path in given.items() if path is not None}

    def trace_fields(self, row: dict[str, Any]) -> tuple[Any, list[Any] | None, int]:
        """A row's output or list of outputs, its contexts and its first repeat index, checked but not normalised."""
        paths = self.trace_paths()
        output, contexts, repeat = (follow(row, paths[role]) if role in paths else None for role in TRACE_ROLES)
        if output is None or output == []:
            raise BadInputError(f"the output field {dotted_name(paths['output'])!r} is missing, null or empty")
        repeat = int(repeat) if isinstance(repeat, str) and repeat.isdecimal() else repeat  # as CSV has it
        if repeat is not None and (type(repeat) is not int or not 0 <= repeat < 1 << 31):
            raise BadInputError(f"a repeat index must be a whole number from 0, not {repeat!r:.40}")
        contexts = (contexts if isinstance(contexts, list) else [contexts]) if contexts not in (None, "", []) else None
        try:
            canonical_json([output, contexts])
        except BadInputError as error:
            raise BadInputError(f"{self._culprit(row)}: {error.message}") from None
        return output, contexts, repeat or 0

    def flags(self) -> list[str]:
        """The arguments of `cas add` that give this mapping."""
        words = [
            word
            for role, path in (*self.roles(), *(("file", path) for path in self.files))
            for word in (f"--{role}", dotted_name(path, quote=True))
        ]
        return [*words, "--raw"] if self.raw else words

    def example(self, row: dict[str, Any]) -> Example:
        row = without_paths(row) if self.files else row
        paths = self._input_paths(row)
        values = [follow(row, path) for path in paths]
        given = [joined_input(self.input, values), None if self.reference is None else follow(row, self.reference)]
        for path, value in zip(paths, values, strict=True):
            if value is None and (path[-1] != OPTIONAL or given[0] is None):
                state = "null" if len(path) == 1 and path[0] in row else "missing"
                raise BadInputError(f"the input field {dotted_name(path)!r} is {state}")
        try:
            if not self.raw:
                check_json(given)  # ahead of normalising, which would recurse without limit
            input, reference = given if self.raw else normalize_value(given)
            canonical = canonical_json([EXAMPLE_TAG, input, reference])
        except BadInputError as error:
            raise BadInputError(f"{self._culprit(row)}: {error.message}") from None
        group = None if self.group is None else follow(row, self.group)
        return Example(
            input,
            reference,
            None if group is None else clean_group(group),
            clean_tags(follow(row, path) for path in self.tags),
            [input, reference] != given,
            canonical,
        )

    def metadata_reader(self) -> Callable[[dict[str, Any]], dict[str, Any]]:
        """Gives all of a row that no path leads to."""
        paths = [path for _, path in self.roles()]
        are_fields = all(len(path) == 1 for path in paths)
        fields, inputs = set(chain.from_iterable(paths if are_fields else ())), {path[0] for path in self.input if path}

        def read(row: dict[str, Any]) -> dict[str, Any]:
            if are_fields and row.keys() >= inputs:
                return {key: value for key, value in row.items() if key not in fields}
            return without(row, [*self._input_paths(row), *paths]) or {}

        return read

    def _input_paths(self, row: dict[str, Any]) -> list[FieldPath]:
        """An input field may be spelled in another letter case: the row would otherwise be refused."""
        return [(spelling(str(path[0]), row), *path[1:]) if path else path for path in self.input]

    def _culprit(self, row: dict[str, Any]) -> str:
        for role, path in self.roles():
            try:
                canonical_json([follow(row, path)])
            except BadInputError:
                return f"in the {role} field {dotted_name(path)!r}" if path else "in the input, the whole row"
        return "in the input"
