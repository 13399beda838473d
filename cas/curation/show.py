"""`show`: a look at what an object holds."""

import json
import random
from collections import Counter
from itertools import chain
from typing import Any, NotRequired, TypedDict

from cas.access.resolving import EXAMPLE, TRACE, resolve
from cas.access.step_tables import as_table
from cas.access.writing import log_tables, readable_files
from cas.datasets.read.dataset import Dataset, load_dataset
from cas.datasets.read.normalised import parse_lines
from cas.errors import BadInputError, UsageError
from cas.files.blobs import read_blob
from cas.graph import names, objects
from cas.graph.forms import Bytes, Folder, JsonLines
from cas.graph.target import Target
from cas.identity.files import is_file
from cas.operations.ls_tree import TreeEntry, ls_tree
from cas.operations.plumbing import cat_file
from cas.splits.gate import Gate
from cas.store.locks.leases import holding
from cas.store.store import Store

Row = dict[str, Any]

DEFAULT_ROWS, DEFAULT_LINES = 5, 40
_SURVEY_ROWS, _SURVEY_BYTES, _STRETCHES = 20_000, 12 << 20, 200
_COMMON_VALUES, _LONGEST_VALUE, _HEAD_BYTES = 5, 200, 1 << 20
_TYPES = {str: "string", int: "integer", float: "float", bool: "boolean", list: "list", dict: "object"}


class Field(TypedDict):
    name: str
    types: list[str]
    nulls: int
    """The rows in which it is null or absent."""
    common: list[tuple[Any, int]]
    """The commonest of the values that recur, each with its count."""


class Shown(TypedDict):
    id: str
    kind: str
    size: NotRequired[int]
    rows: NotRequired[int]
    mapping: NotRequired[dict[str, Any]]
    surveyed: NotRequired[int]
    """The rows that `fields` is about. They are spread over the dataset, unless they are all."""
    fields: NotRequired[list[Field]]
    shown: NotRequired[list[Row]]
    positions: NotRequired[list[int]]
    """Of the shown rows, from 1."""
    files: NotRequired[list[TreeEntry]]
    lines: NotRequired[list[str]]
    """The first of a text file."""
    record: NotRequired[Any]


def show(store: Store, name: str, count: int | None, sample: bool, salt: str | None, purpose: str | None) -> Shown:
    if count is not None and count < 0:
        raise UsageError("the number of rows must not be negative")
    gate = Gate(store, "show", purpose)
    target = resolve(store, name, salt, locks=gate)
    with holding(store, target.needs):
        with store.read() as txn:
            target = names.sole_output(txn, target)
        target = _as_rows(store, name, target)
        with store.read() as txn:
            form = target.form_if_any(txn)
        shown = Shown(id=target.id, kind=target.kind)
        if isinstance(form, JsonLines):
            ids = readable_files(store, name, list(form.datasets)) if form.are_traces else list(form.datasets)
            return _of_rows(store, gate, name, shown, ids, DEFAULT_ROWS if count is None else count, sample)
        if isinstance(form, Folder):
            return shown | {"files": ls_tree(store, name, recursive=True)}
        if isinstance(form, Bytes):
            return _of_bytes(store, gate, name, shown, DEFAULT_LINES if count is None else count)
    record = json.loads(cat_file(store, name, salt, purpose, "show").read())
    keys = {EXAMPLE: ("input", "reference"), TRACE: ("example", "run", "repeat", "output", "contexts")}.get(target.kind)
    shown["record"] = dict(zip(keys, record[1:], strict=True)) if keys else record
    return shown


def _as_rows(store: Store, name: str, target: Target) -> Target:
    """A step's table that cannot be read is still a file."""
    try:
        return as_table(store, name, target, reads=store.writable and not (target.output or "").endswith(".json"))
    except BadInputError:
        return target


def _of_bytes(store: Store, gate: Gate, name: str, shown: Shown, count: int) -> Shown:
    with store.read() as txn:
        shown["size"] = objects.contents(txn, shown["id"]).size
    head = bytes(next(iter(read_blob(store, shown["id"])), b""))[:_HEAD_BYTES]
    if b"\0" not in head and shown["kind"] == "blob":
        log_tables(store, gate, name, shown["id"])
        shown["lines"] = [line.decode(errors="replace") for line in head.splitlines()[:count]]
    return shown


def _surveyed(datasets: list[Dataset]) -> list[int]:
    """All rows of a small dataset. Of a large one, stretches that are spread evenly, since neighbours are cheap."""
    rows, size = sum(each.rows for each in datasets), sum(each.contents.size for each in datasets)
    if rows <= (most := max(min(_SURVEY_ROWS, _SURVEY_BYTES * rows // max(size, 1)), 2)):
        return list(range(rows))
    length = most // (stretches := min(_STRETCHES, most))
    return [(rows - length) * at // (stretches - 1) + step for at in range(stretches) for step in range(length)]


def _of_rows(store: Store, gate: Gate, name: str, shown: Shown, ids: list[str], count: int, sample: bool) -> Shown:
    import numpy as np

    datasets = [load_dataset(store, id) for id in ids]
    total, surveyed = sum(each.rows for each in datasets), sorted(set(_surveyed(datasets)))
    count = min(count, total)
    chosen = sorted(random.Random(shown["id"]).sample(range(total), count)) if sample else list(range(count))
    wanted, start, parts = np.array(sorted({*surveyed, *chosen}), np.intp), 0, []
    for id, dataset in zip(ids, datasets, strict=True):
        own = wanted[(wanted >= start) & (wanted < start + dataset.rows)] - start
        parts.append((id, None if len(own) == dataset.rows else own))
        start += dataset.rows
    read = (row for part in gate.parts(name, parts) for lines in part.blocks() for row in parse_lines(lines))
    rows = dict(zip(wanted.tolist(), read, strict=True))
    shown["rows"], shown["size"] = total, sum(each.contents.size for each in datasets)
    shown["mapping"], shown["surveyed"] = datasets[-1].mapping.to_json(), len(surveyed)
    shown["fields"] = _fields([rows[at] for at in surveyed])
    shown["shown"], shown["positions"] = [rows[at] for at in chosen], [at + 1 for at in chosen]
    return shown


def _fields(rows: list[Row]) -> list[Field]:
    found = []
    for name in dict.fromkeys(chain.from_iterable(rows)):
        values = [value for row in rows if (value := row.get(name)) is not None]
        types = Counter(map(type, values))
        plain = (
            chain.from_iterable(value if type(value) is list else [value] for value in values)
            if list in types
            else values
        )
        counts = Counter(
            (type(v), v)
            for v in plain
            if type(v) in (int, float, bool) or (type(v) is str and len(v) <= _LONGEST_VALUE)
        )
        common = [(value, count) for (_, value), count in counts.most_common(_COMMON_VALUES) if count > 1]
        kinds = ["chat" if kind is list and _is_chat(values) else _TYPES[kind] for kind, _ in types.most_common()]
        kinds = ["file"] if values and all(map(is_file, values)) else kinds
        found.append(Field(name=name, types=kinds, nulls=len(rows) - len(values), common=common))
    return found


def _is_chat(values: list[Any]) -> bool:
    from cas.matching.spelling import is_turn

    first = next((value for value in values if type(value) is list and value), [None])
    return all(map(is_turn, first))
