"""How a file is to be read, where its name and contents do not say."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

Format = Literal["jsonl", "json", "csv", "tsv", "parquet", "arrow", "excel", "lines"]
Layout = Literal["by-id", "by-column"]
RowFormat = Literal["jsonl", "csv", "tsv", "parquet"]
"""Those that are written too."""


class ReadOptions(NamedTuple):
    format: Format | None = None
    encoding: str | None = None
    rows: str | None = None
    """The dotted keys that lead to the array of rows. `[:]` stands for each item of an array."""
    columns: Sequence[str] | None = None
    delimiter: str | None = None
    header_line: int | None = None
    no_quotes: bool = False
    quotes: bool = False
    sheet: str | None = None
    layout: Layout | None = None
    label_folders: bool = False
    manifest: str | None = None
    """Of a folder: the file in it that has the rows."""

    def flags(self) -> list[str]:
        words = []
        for key, value in self._replace(columns=self.columns and ",".join(self.columns))._asdict().items():
            words += [f"--{key.replace('_', '-')}", *([] if value is True else [str(value)])] if value else []
        return words
