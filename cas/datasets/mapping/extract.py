"""The fast reading of a block of rows, a column at a time. Any row in doubt goes to the reference reading."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from operator import attrgetter, itemgetter
from typing import Annotated, Any

import msgspec

from cas.datasets.mapping.fields import EXAMPLE_TAG, TRACE_ROLES, Mapping, clean_tags
from cas.datasets.mapping.paths import (
    OPTIONAL,
    FieldPath,
    Operation,
    Step,
    dotted_name,
    follow,
    joined_input,
    may_be_absent,
)
from cas.errors import BadInputError
from cas.formats.blocks import Problem
from cas.formats.jsonl import parse_row, tidy
from cas.identity import bulk
from cas.identity.canonical import MAX_DEPTH, canonical_json
from cas.identity.files import lines_without_paths
from cas.identity.text import clean_group, normalize_value

_INPUT_START, _REFERENCE_END = len(f'["{EXAMPLE_TAG}",'), -2
_DECODE_ERRORS = (ValueError, RecursionError, msgspec.MsgspecError)
_VECTOR, _VECTOR_WITHIN_BYTES = re.compile(rb"\[(?:-?\d+\.[\de-]+, ?){7}"), 4000
# No value fits this type, so a row that has such a field goes to the reference reading.
_UNEXPECTED = Annotated[int, msgspec.Meta(ge=1, le=0)]


@dataclass
class Examples:
    """The good rows of a block. Inputs and references are normalised, and good only for `bulk` to encode."""

    lines: list[bytes]
    """Each is ended by LF."""
    inputs: list[Any]
    references: list[Any]
    groups: list[str | None]
    tags: list[Any]
    """For each row, what each tag path leads to; `clean_tags` accepts it."""
    traces: tuple[list[Any], ...] = ()
    """For a run: each row's output, contexts and repeat index, as `Mapping.trace_fields` gives them."""
    canonical: list[bytes] = field(default_factory=list)
    """For each row, the JSON that its example's id hashes."""
    normalized: set[int] = field(default_factory=set)
    """The lines of the block whose rows changed under normalisation."""
    kept: Sequence[int] = ()
    """The line of the block that each row is."""
    total: int = 0
    """All lines, the blank and the bad too."""
    problems: list[Problem] = field(default_factory=list)
    unexpected: set[str] = field(default_factory=set)
    rewritten: bool = False
    """Whether `lines` differ from the block."""
    present: set[FieldPath] = field(default_factory=set)
    """The paths that led to a value in some row."""
    is_normal: bool = False
    """Whether nothing in the block can need normalising."""
    _ids: bytes = b""
    _plain: list[Any] = field(default_factory=list)

    def remove(self, rows: Collection[int]) -> None:
        columns: tuple[list[Any], ...] = (
            self.lines,
            self.inputs,
            self.references,
            self.groups,
            self.tags,
            *self.traces,
        )
        for column in columns if rows else ():
            column[:] = [value for index, value in enumerate(column) if index not in rows]

    def plain_inputs(self) -> list[Any]:
        """As `json.loads` would give them."""
        self._plain = self._plain or msgspec.json.decode(msgspec.json.encode(self.inputs))
        return self._plain

    def ids(self) -> bytes:
        self._ids = self._ids or bulk.digests(self.canonical)
        return self._ids


def extract(text: bytes, mapping: Mapping, watched: frozenset[str] = frozenset()) -> Examples:
    """Read a block of JSON Lines. Of the `watched` fields, report those that occur."""
    if mapping.files:
        plain, lines = extract(lines_without_paths(text), mapping._replace(files=()), watched), bulk.split_lines(text)
        plain.lines = [tidy(lines[at]) + b"\n" for at in plain.kept] if plain.rewritten else lines
        return plain
    if spelled := _string_fields(text, mapping):
        examples = _extract(text, mapping, watched, spelled)
        if examples is not None:
            return examples
    examples = _extract(text, mapping, watched, frozenset())
    assert examples is not None
    return examples


def read_columns(text: bytes, paths: Sequence[FieldPath]) -> list[list[Any]]:
    """What each path leads to in each of some stored rows. Nothing is checked or normalised."""
    decoder, lines = _decoder(tuple(paths), frozenset(), frozenset(), True), bulk.split_lines(text)
    if (rows := decoder.all_or_nothing(lines)) is not None:
        return [decoder.column(rows, path) for path in paths]
    rows = list(map(parse_row, lines))
    return [[follow(row, path) for row in rows] for path in paths]


def _string_fields(text: bytes, mapping: Mapping) -> frozenset[Step]:
    """The input and reference, if the first row has strings for them. Most JSON strings are canonical as they
    stand, so copying their spelling spares decoding and encoding them."""
    first, paths = text[: text.find(b"\n")], [path for _, path in mapping.roles()]
    if mapping.raw or len(mapping.input) > 1 or b"\\u" in first or not all(paths):
        return frozenset()
    try:
        row, starts = bulk.decode(first), [path[0] for path in paths]
        texts = [p for p in (*mapping.input, mapping.reference) if p and len(p) == 1 and type(row[p[0]]) is str]
    except (*_DECODE_ERRORS, LookupError, TypeError):
        return frozenset()
    return frozenset(path[0] for path in texts if starts.count(path[0]) == 1)


def _extract(text: bytes, mapping: Mapping, watched: frozenset[str], spelled: frozenset[Step]) -> Examples | None:
    """None if some row has no string in one of the `spelled` fields."""
    paths = [path for _, path in mapping.roles()]
    has_vectors = _VECTOR.search(text, 0, _VECTOR_WITHIN_BYTES) is not None
    decoder = _decoder(tuple(paths), watched, spelled, has_vectors)
    lines, numbers = bulk.split_lines(text), None
    total, is_ascii = len(lines), text.isascii()
    valid = is_ascii or _is_utf8(text)
    rows = decoder.all_or_nothing(lines) if valid and b"\r" not in text else None
    if rows is None:
        lines = list(map(tidy, lines))
        numbers = [number for number, line in enumerate(lines) if line]
        lines = [line + b"\n" for line in lines if line]
        rows = decoder.all_or_nothing(lines) if valid else None
        rows = rows or [decoder.one(line) if valid or _is_utf8(line) else decoder.empty for line in lines]

    columns = {path: decoder.column(rows, path) for path in paths}
    examples, doubtful = _assemble(lines, columns, mapping, spelled)
    examples.present = {path for path, column in columns.items() if any(v is not None for v in column)}
    doubtful.update(decoder.watch(rows))
    if any(_is_spelled_otherwise(text, str(path[0])) for path in mapping.input if may_be_absent(path)):
        doubtful.update(range(len(lines)))
    examples.total, examples.kept = total, range(total) if numbers is None else numbers
    bad = _settle(examples, sorted(doubtful), mapping, watched)
    if bad:
        examples.problems = [problem._replace(line=examples.kept[index]) for index, problem in bad.items()]
        examples.kept = [line for index, line in enumerate(examples.kept) if index not in bad]
        examples.remove(bad)
    if bad or numbers is not None:
        examples.rewritten = len(examples.kept) < total or sum(map(len, lines)) != len(text)
    for column in (examples.inputs, examples.references, *examples.traces[:2]) if has_vectors else ():
        column[:] = map(bulk.respelled, column)
    examples.canonical = bulk.encode_all(zip(repeat(EXAMPLE_TAG), examples.inputs, examples.references))
    for path, place in ((mapping.input[0], _INPUT_START), (mapping.reference, _REFERENCE_END)):
        if path and path[0] in spelled and set(map(itemgetter(place), examples.canonical)) - {ord('"')}:
            return None
    examples.is_normal = mapping.raw or (is_ascii and not len(bulk.odd_escapes(text)))
    if not examples.is_normal:
        _normalize(examples)
    return examples


def _is_spelled_otherwise(text: bytes, name: str) -> bool:
    """Only the reference reading knows that `Input` is `input`, and an absent field does not send a row there."""
    if not (name.isascii() and name.isidentifier()) or re.search(rb"\\u00[4-7]", text):
        return True
    plain = name.encode()
    edges = rb"(?:\s|\\[tnr]|\\u[0-9a-f]{4}|[\x80-\xff])*"
    keys = re.findall(rb'%b%b"\s*:' % (plain.lower(), edges), text.lower())
    return len(keys) != text.count(b'"%b":' % plain)


def _is_utf8(text: bytes) -> bool:
    """msgspec does not check the fields that it skips."""
    try:
        return text.isascii() or bool(text.decode())
    except UnicodeDecodeError:
        return False


class _Decoder:
    """Decodes only the top-level fields that the paths begin with, where msgspec can."""

    def __init__(
        self, paths: tuple[FieldPath, ...], watched: frozenset[str], spelled: frozenset[Step], plain_floats: bool
    ) -> None:
        wanted = list(dict.fromkeys(str(path[0]) for path in paths if path))
        self._watched = watched.difference(wanted)
        self._attributes: dict[Any, str] | None = None
        self.empty: Any = {}
        row_type: Any = dict[str, Any]
        if all(paths) and not any(re.search(r'["\\\x00-\x1f\ud800-\udfff]', name) for name in wanted):
            self._attributes = {name: f"f{index}" for index, name in enumerate([*wanted, *self._watched])}
            types: dict[Any, Any] = dict.fromkeys(wanted, Any) | dict.fromkeys(map(str, spelled), msgspec.Raw)
            row_type = msgspec.defstruct(
                "Row",
                [(a, types.get(name, _UNEXPECTED), None) for name, a in self._attributes.items()],
                rename={attribute: name for name, attribute in self._attributes.items()},
                gc=False,
            )
            self.empty = row_type()
        self._decode: Callable[[bytes], Any] = msgspec.json.Decoder(
            row_type, float_hook=None if plain_floats else bulk.parse_float
        ).decode

    def all_or_nothing(self, lines: list[bytes]) -> list[Any] | None:
        try:
            return list(map(self._decode, lines))
        except _DECODE_ERRORS:
            return None

    def one(self, line: bytes) -> Any:
        try:
            return self._decode(line)
        except _DECODE_ERRORS:
            return self.empty

    def watch(self, rows: list[Any]) -> Iterable[int]:
        """The rows that did not decode, or have a watched field. Among structs, those have no input anyway."""
        if self._attributes is not None or (all(rows) and self._watched.isdisjoint(chain.from_iterable(rows))):
            return ()
        return (index for index, row in enumerate(rows) if not row or not self._watched.isdisjoint(row))

    def column(self, rows: list[Any], path: FieldPath) -> list[Any]:
        if self._attributes is not None:
            rows, path = list(map(attrgetter(self._attributes[path[0]]), rows)), path[1:]
        for step in path:
            rows = _step(rows, step)
        return rows


_decoder = functools.lru_cache(16)(_Decoder)


def _step(values: list[Any], step: Any) -> list[Any]:
    if not isinstance(step, Operation) and set(map(type, values)) == {dict if isinstance(step, str) else list}:
        try:
            return list(map(itemgetter(slice(*step) if isinstance(step, tuple) else step), values))
        except LookupError:
            pass
    return [follow(value, (step,)) for value in values]


def _assemble(
    lines: list[bytes], columns: dict[FieldPath, list[Any]], mapping: Mapping, spelled: frozenset[Step]
) -> tuple[Examples, set[int]]:
    """Sort the columns into their roles, and say which rows are in doubt."""
    doubtful: set[int] = set()
    inputs = [columns[path] for path in mapping.input]
    required = [columns[path] for path in mapping.input if path[-1:] != (OPTIONAL,)]
    for column in required or inputs:
        if not all(column):
            doubtful.update(index for index, value in enumerate(column) if value is None)
    names, nothing = list(map(dotted_name, mapping.input)), [None] * len(lines)
    examples = Examples(
        lines,
        list(inputs[0] if len(inputs) == 1 else map(dict, map(zip, repeat(names), zip(*inputs, strict=True)))),
        list(nothing if mapping.reference is None else columns[mapping.reference]),
        list(nothing if mapping.group is None else _cleaned_groups(columns[mapping.group], doubtful)),
        list(zip(*(columns[path] for path in mapping.tags), strict=True)) if mapping.tags else [()] * len(lines),
    )
    if len(required) < len(inputs) and any(None in column for column in inputs):
        examples.inputs = list(map(joined_input, repeat(mapping.input), zip(*inputs, strict=True)))
    for path in mapping.tags:
        doubtful.update(_rows_with_bad_tags(columns[path]))
    if mapping.traces:
        examples.traces = _trace_columns(columns, mapping, nothing, doubtful)
    for source, column in ((mapping.input[0], examples.inputs), (mapping.reference, examples.references)):
        if source is not None and not (source and source[0] in spelled):
            doubtful.update(_too_deep(column))
    for column in examples.traces[:2]:
        doubtful.update(_too_deep(column))
    return examples, doubtful


def _trace_columns(
    columns: dict[FieldPath, list[Any]], mapping: Mapping, nothing: list[None], doubtful: set[int]
) -> tuple[list[Any], ...]:
    paths = mapping.trace_paths()
    outputs, contexts, repeats = (list(columns[paths[role]] if role in paths else nothing) for role in TRACE_ROLES)
    if not all(outputs):
        doubtful.update(index for index, output in enumerate(outputs) if output is None or output == [])
    if "contexts" in paths:
        contexts = [([each] if type(each) is str else each) if each else None for each in contexts]
        given = columns[paths["contexts"]]
        doubtful.update(index for index, each in enumerate(given) if type(each) not in (list, str, type(None)))
    if "repeat" not in paths:
        return outputs, contexts, [0] * len(outputs)
    doubtful.update(index for index, each in enumerate(repeats) if type(each) is not int or not 0 <= each < 1 << 31)
    return outputs, contexts, repeats


def _cleaned_groups(column: list[Any], doubtful: set[int]) -> Iterable[str | None]:
    types = set(map(type, column))
    if types == {int}:
        return map(str, column)
    cleaned: dict[Any, str | None] = {None: None}
    try:
        if types <= {str, int, type(None)}:  # True and 1.0 would pass for 1 as keys
            cleaned.update((value, clean_group(value)) for value in set(column) - {None})
            return map(cleaned.__getitem__, column)
    except BadInputError:
        pass
    doubtful.update(range(len(column)))
    return column


def _rows_with_bad_tags(column: list[Any]) -> Iterable[int]:
    try:
        lists = [value if type(value) is list else (value,) for value in column if value is not None]
        clean_tags([list(set(chain.from_iterable(lists)))])
    except (BadInputError, TypeError):
        return range(len(column))
    return ()


def _too_deep(column: list[Any]) -> Iterable[int]:
    def exceeds(level: list[Any], limit: int) -> bool:
        for _ in range(limit):
            types = set(map(type, level))
            if dict not in types and list not in types:
                return False
            if types == {dict}:
                level = list(chain.from_iterable(map(dict.values, level)))
            elif types == {list}:
                level = list(chain.from_iterable(level))
            else:
                nested = (v.values() if type(v) is dict else v for v in level if type(v) in (dict, list))
                level = list(chain.from_iterable(nested))
        return True

    if not exceeds(column, MAX_DEPTH):
        return ()
    return (index for index, value in enumerate(column) if exceeds([value], MAX_DEPTH))


def _settle(examples: Examples, rows: list[int], mapping: Mapping, watched: frozenset[str]) -> dict[int, Problem]:
    """Read some rows again the reference way. Gives the bad ones."""
    bad = {}
    for index in rows:
        try:
            row = parse_row(examples.lines[index][:-1])
            examples.unexpected.update(watched.intersection(row))
            examples.present.update(path for _, path in mapping.roles() if follow(row, path) is not None)
            example = mapping.example(row)
            traced = bulk.decode(canonical_json(mapping.trace_fields(row))) if mapping.traces else ()
        except BadInputError as error:
            bad[index] = Problem(index, error.message, error.hint)
            continue
        _, examples.inputs[index], examples.references[index] = bulk.decode(example.canonical)
        examples.groups[index], examples.tags[index] = example.group_id, [example.tags]
        if example.normalized:
            examples.normalized.add(examples.kept[index])
        for column, value in zip(examples.traces, traced, strict=True):
            column[index] = value
    return bad


def _normalize(examples: Examples) -> None:
    for index in bulk.maybe_not_normal(examples.canonical):
        given = bulk.decode(examples.canonical[index])[1:]
        normal = examples.inputs[index], examples.references[index] = normalize_value(given)
        examples.canonical[index] = bulk.encode((EXAMPLE_TAG, *normal))
        if normal != given:
            examples.normalized.add(examples.kept[index])
