"""Data that is never materialised, named by what generates it."""

from cas.graph.kinds.base import Record
from cas.graph.kinds.rules import Json


class StreamRecord(Record):
    object_kind = "stream"

    row_schema: Json
    generator: Json
