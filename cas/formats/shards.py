"""Several files that are one table: a folder of `save_to_disk`, or the parts and partitions that Spark writes."""

import contextlib
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Generator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from cas.errors import BadInputError
from cas.formats.blocks import Block, Problem, RowSource
from cas.formats.detect import format_of, inner_suffix, without_extensions
from cas.formats.jsonl import parse_row, tidy
from cas.formats.options import Format
from cas.formats.rows import peek, with_fields

_PARTITION = re.compile(r"([^=]+)=(.*)", re.DOTALL)
_PART = re.compile(r"part[-_.].*|(data|shard|chunk)[-_]\d+|\d+|[0-9a-f]{32}-\d+")
_NUMBERED = re.compile(r"(.*)-\d+-of-(\d+)(-\w+)?")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def _listed(file: Path, key: str) -> list[Any] | None:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        return list(json.loads(file.read_bytes())[key])
    return None


def saved_splits(folder: Path) -> list[Path]:
    """Of a DatasetDict."""
    names = _listed(folder / "dataset_dict.json", "splits") or ()
    return [inner for name in names if (inner := folder / Path(str(name)).name).is_dir()]


def saved_shards(folder: Path) -> list[str]:
    """Of a Dataset. Other Arrow files beside them are its caches."""
    files = _listed(folder / "state.json", "_data_files") or ()
    return [Path(str(each.get("filename"))).name for each in files if isinstance(each, dict)]


def data_files(paths: Collection[str]) -> list[str]:
    """Without marks and checksums, such as `_SUCCESS`. Numbers in names count by their value."""
    shown = (path for path in paths if not any(part[0] in "._" and "=" not in part for part in path.split("/")))
    return sorted(shown, key=by_numbers)


def by_numbers(path: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path)]


def are_one_table(paths: Sequence[str]) -> bool:
    """Only if their names show it: `train.parquet` and `test.parquet` must never be mixed."""
    files = list(map(PurePosixPath, paths))
    if {format_of(path) for path in paths} != {"parquet"}:
        return False
    keys = {tuple((match := _PARTITION.fullmatch(part)) and match[1] for part in f.parent.parts) for f in files}
    if len(keys) > 1 or None in keys.pop():
        return False
    stems = [without_extensions(path) for path in paths]
    numbered = {match and match.group(1, 2) for match in map(_NUMBERED.fullmatch, stems)}
    if None not in numbered:
        return len(numbered) == 1
    return all(map(_PART.fullmatch, stems)) or (len(set(stems)) == 1 and bool(files[0].parent.parts))


def missing_parts(paths: Sequence[str]) -> str | None:
    """Where their names say how many there are."""
    found = [match for path in paths if "/" not in path and (match := _NUMBERED.fullmatch(without_extensions(path)))]
    counts = Counter((match[1], int(match[2])) for match in found)
    return next(
        (f"{total - n} of the {total} parts of {stem}" for (stem, total), n in counts.items() if n < total), None
    )


def of_format(label: str, paths: Sequence[str], format: Format | None) -> list[str]:
    """Those of one format."""
    formats = {format} if format else set(map(format_of, paths)) - {None}
    if len(formats) > 1:
        choices = " or ".join(f"--format {each}" for each in sorted(map(str, formats)))
        raise BadInputError(f"{label} has files of several formats", choices)
    return [path for path in paths if (format_of(path) or ("lines" if inner_suffix(path) == ".txt" else "")) in formats]


def with_partitions(sources: list[RowSource], top: Path | None) -> list[RowSource]:
    """Folders such as `label=pos` give columns: those below `top`, or else those right above several files."""
    paths = [source.file and source.file.path for source in sources]
    if None in paths or not (top or sources[1:]):
        return sources
    found = [_partitions(Path(os.path.abspath(path)).parent, top) for path in paths if path]
    for key in dict.fromkeys(key for each in found for key in each):
        values = [each.get(key) for each in found]
        if not top and len(set(values)) == 1:
            found = [{name: value for name, value in each.items() if name != key} for each in found]
        elif all(value is None or re.fullmatch(r"0|-?[1-9]\d{0,17}", value) for value in values):
            found = [each | {key: value and int(value)} for each, value in zip(found, values, strict=True)]
    return [_with_columns(source, columns) for source, columns in zip(sources, found, strict=True)]


def _partitions(folder: Path, top: Path | None) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in reversed(folder.relative_to(os.path.abspath(top)).parts if top else folder.parts):
        if match := _PARTITION.fullmatch(name):
            found = {unquote(match[1]): None if match[2] == _NULL else unquote(match[2]), **found}
        elif not top:
            break
    return found


def _with_columns(source: RowSource, columns: dict[str, Any]) -> RowSource:
    own = set[str]().union(*peek(source, 1)) if columns else set()
    if not (columns := {key: value for key, value in columns.items() if key not in own}):
        return source

    def blocks() -> Generator[Block, None, None]:
        with contextlib.closing(source.blocks()) as given:
            yield from (Block(block, block.size, partial(_extend, columns)) for block in given)

    return source._replace(blocks=blocks, reading=f"{source.reading} {columns}")


def _extend(columns: dict[str, Any], block: Block) -> tuple[bytes, list[Problem]]:
    text, problems = block.to_lines()
    lines = text.split(b"\n")[:-1]
    names = [json.dumps(key, ensure_ascii=only).encode() for key in columns for only in (True, False)]

    def lacking(line: bytes) -> dict[str, Any]:
        """A row's own value stands."""
        with contextlib.suppress(BadInputError):
            if any(name in line for name in names):
                own = parse_row(tidy(line))
                return {key: value for key, value in columns.items() if key not in own}
        return columns if line.strip() else {}

    extended = with_fields(lines, list(map(lacking, lines))).split(b"\n")
    return b"".join((new or old) + b"\n" for old, new in zip(lines, extended, strict=False)), problems
