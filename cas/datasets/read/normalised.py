"""Rows as normalised records with their ids."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from cas.datasets.mapping.fields import Mapping, clean_tags
from cas.datasets.read.scan import examples_of
from cas.formats.jsonl import parse_row
from cas.formats.values import encode_rows
from cas.identity.bulk import split_lines

_decode = msgspec.json.Decoder().decode


def parse_stored(line: bytes | memoryview) -> dict[str, Any]:
    try:
        return _decode(line)  # type: ignore[no-any-return]
    except msgspec.MsgspecError:  # NaN, or a lone surrogate
        return parse_row(bytes(line))


def parse_lines(lines: bytes) -> list[dict[str, Any]]:
    return list(map(parse_stored, split_lines(lines)))


def records_of(mapping: Mapping, lines: bytes) -> list[dict[str, Any]]:
    examples = examples_of(lines, mapping)
    ids, metadata_of = examples.ids().hex(), mapping.metadata_reader()
    return [
        {
            "id": ids[64 * index : 64 * index + 64],
            "input": input,
            "reference": reference,
            "group_id": examples.groups[index],
            "tags": clean_tags(examples.tags[index]) if mapping.tags else [],
            "metadata": metadata_of(parse_stored(examples.lines[index])),
        }
        for index, (_, input, reference) in enumerate(map(msgspec.json.decode, examples.canonical))
    ]


def parser(records_by: Mapping | None) -> Callable[[bytes], list[dict[str, Any]]]:
    """Reads a block as its rows or, given their mapping, as records."""
    return parse_lines if records_by is None else partial(records_of, records_by)


def record_lines(mapping: Mapping, lines: bytes) -> bytes:
    return encode_rows(records_of(mapping, lines))[0]
