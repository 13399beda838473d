"""Criteria and judges, from the files or dicts that define them."""

import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field
from pathlib import Path
from typing import Any

from cas.access.resolving import resolve
from cas.errors import BadInputError
from cas.graph import objects, refs
from cas.graph.kinds.base import Fields, Record
from cas.graph.kinds.criterion import CriterionRecord
from cas.graph.kinds.judge import JudgeRecord
from cas.graph.kinds.judge_wrapper import JudgeWrapperRecord
from cas.graph.kinds.rules import Flag, Json, Name, Text
from cas.store.store import Store

Definition = str | os.PathLike[str] | Mapping[str, Any]
"""A JSON or TOML file, or its contents."""

# These keep the inner judge's id. Any other wrapper is taken to change answers, unless it says otherwise.
NEUTRAL_WRAPPERS = frozenset({"cache", "caching", "retry", "retries", "timing"})


class _Wrapper(Fields):
    """As a judge's file lists it."""

    name: Name
    config: dict[Text, Json] = field(default_factory=dict)
    changes_answers: Flag | None = None


def _load(definition: Definition) -> tuple[dict[str, Any], str]:
    if isinstance(definition, Mapping):
        return dict(definition), ""
    path = Path(definition)
    try:
        text = path.read_bytes().decode("utf-8-sig")
        fields = tomllib.loads(text) if path.suffix.lower() == ".toml" else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInputError(f"cannot read {path}: {error}") from None
    if not isinstance(fields, dict):
        raise BadInputError(f"{path} must hold an object")
    return fields, os.fspath(path)


@contextmanager
def _naming(label: str) -> Iterator[None]:
    try:
        yield
    except BadInputError as error:
        raise BadInputError(f"{label}: {error.message}", error.hint) from None


def criterion_of(store: Store, definition: Definition) -> CriterionRecord:
    """A string that names no file may be the id of a stored criterion."""
    if isinstance(definition, str) and not os.path.exists(definition) and refs.is_hex(definition):
        id = resolve(store, definition).id
        with store.read() as txn:
            return objects.load_as(txn, id, CriterionRecord)
    fields, label = _load(definition)
    with _naming(label or "the criterion"):
        return CriterionRecord.of(**fields)


def judge_of(definition: Definition) -> list[Record]:
    """The judge, then each wrapper that changes its answers. The last one's id names them all."""
    fields, label = _load(definition)
    with _naming(label or "the judge"):
        if "template_file" in fields:
            if "template" in fields or not isinstance(file := fields.pop("template_file"), (str, Path)):
                raise BadInputError("template_file must be a path, and stand in place of template")
            fields["template"] = (Path(label).parent / file).read_bytes().decode("utf-8-sig")
        wrappers = fields.pop("wrappers", [])
        if not isinstance(wrappers, (list, tuple)) or not all(isinstance(each, (str, dict)) for each in wrappers):
            raise BadInputError("wrappers must be a list of names or of tables")
        chain: list[Record] = [JudgeRecord.of(**fields)]
        for wrapper in wrappers:
            parsed = _Wrapper.of(**({"name": wrapper} if isinstance(wrapper, str) else wrapper))
            if parsed.name not in NEUTRAL_WRAPPERS if parsed.changes_answers is None else parsed.changes_answers:
                chain.append(JudgeWrapperRecord.of(inner_judge=chain[-1].id, wrapper=parsed.name, config=parsed.config))
    return chain
