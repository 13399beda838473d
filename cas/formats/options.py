"""How a file is to be read, where its name and contents do not say."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

Format = Literal["jsonl", "json", "csv", "tsv", "parquet"]


class ReadOptions(NamedTuple):
    format: Format | None = None
    encoding: str | None = None
    rows: str | None = None
    """JSON: the dotted keys that lead to the array of rows."""
    columns: Sequence[str] | None = None
    delimiter: str | None = None
    header_line: int | None = None
    no_quotes: bool = False
