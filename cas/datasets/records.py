"""Rows as normalised records with their ids."""

import json
from typing import Any, TypedDict

import msgspec

from cas.datasets.mapping import Mapping, clean_tags
from cas.datasets.scan import examples_of
from cas.formats.jsonl import parse_row


class ExampleRow(TypedDict):
    id: str
    input: Any
    reference: Any
    group_id: str | None
    tags: list[str]
    metadata: dict[str, Any]


def parse_stored(line: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(line)  # type: ignore[no-any-return]
    except msgspec.MsgspecError:  # NaN, or a lone surrogate
        return parse_row(line)


def records_of(mapping: Mapping, lines: bytes) -> list[ExampleRow]:
    examples = examples_of(lines, mapping)
    ids = examples.ids().hex()
    return [
        ExampleRow(
            id=ids[64 * index : 64 * index + 64],
            input=input,
            reference=reference,
            group_id=examples.groups[index],
            tags=clean_tags(examples.tags[index]) if mapping.tags else [],
            metadata=mapping.metadata(parse_stored(examples.lines[index])),
        )
        for index, (_, input, reference) in enumerate(map(msgspec.json.decode, examples.canonical))
    ]


def json_line(value: Any) -> bytes:
    """NaN in metadata stays NaN, as it was written; msgspec would make it null."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace") + b"\n"


def record_lines(mapping: Mapping, lines: bytes) -> bytes:
    return b"".join(map(_record_line, records_of(mapping, lines)))


def _record_line(record: ExampleRow) -> bytes:
    try:
        if b"null" not in msgspec.json.encode(record["metadata"]):
            return msgspec.json.encode(record) + b"\n"
    except UnicodeEncodeError:
        pass
    return json_line(record)
