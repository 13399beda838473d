"""Whether a file or a folder is rows, and how it is read."""

import contextlib
from collections.abc import Sequence
from typing import Any

from blake3 import blake3

from cas.datasets.mapping.guess import Sample
from cas.errors import BadInputError, UsageError, command
from cas.files.ignoring import Ignoring
from cas.formats import detect
from cas.formats.blocks import RowSource
from cas.formats.checkpoints import is_index
from cas.formats.input import LFS_POINTER_BYTES, Input, is_lfs_pointer
from cas.formats.options import ReadOptions
from cas.formats.rows import peek

_SAMPLE_ROWS = 200
_OF_THE_FIRST_LINE = ("columns", "header_line", "delimiter")


def refuse_pointer(file: Input) -> None:
    if is_lfs_pointer(file.head(LFS_POINTER_BYTES)):
        raise BadInputError(
            f"{file.label} is only a Git LFS pointer, and not the data",
            "run `git lfs pull` in its repository; or store the pointer itself, with --blob",
        )


def rows_in(file: Input, reading: ReadOptions, has_fields: bool, was_bytes: bool) -> list[RowSource]:
    """Empty if it is to be stored as bytes. If its ref `was_bytes`, only a plain file of rows changes that."""
    refuse_pointer(file)
    is_asked = has_fields or any(reading)
    stays_bytes = was_bytes and not is_asked
    if reading.label_folders:
        from cas.formats.labelled import label_source

        return [label_source(file)]
    if file.folder and reading.manifest:
        return rows_in(file.inside(reading.manifest), reading._replace(manifest=None), True, False)
    if file.folder:
        return [] if stays_bytes else _shards(file, reading, is_asked)
    if is_index(file.label) or (stays_bytes and detect.format_of(file.label) in ("arrow", "excel")):
        return []
    source = detect.row_source(file, reading, has_fields)
    if source is None or (source.may_be_document and (stays_bytes or not _is_known_shape(source))):
        return []
    return [source]


def manifest_in(folder: Input) -> str | None:
    """As Hugging Face names it."""
    found = [path for path in folder.files or () if path.startswith("metadata.") and detect.format_of(path)]
    return found[0] if len(found) == 1 else None


def _is_known_shape(source: RowSource) -> bool:
    rows = peek(source, _SAMPLE_ROWS)
    return Sample(list(dict.fromkeys(key for row in rows for key in row)), rows).guess() is not None


def _shards(folder: Input, reading: ReadOptions, is_asked: bool) -> list[RowSource]:
    from cas.formats import shards

    assert folder.folder and folder.files is not None
    if splits := shards.saved_splits(folder.folder):
        raise UsageError(
            f"{folder.label} holds a dataset for each split, and they must not be mixed",
            f"{command('add', *splits)}; or store the folder as it is, with --blob",
        )
    if paths := shards.saved_shards(folder.folder):
        paths = [path for path in paths if path in folder.files or not (folder.folder / path).exists()]
    else:
        if not (is_asked or any(path.endswith((".parquet", ".pq")) for path in folder.files)):
            return []
        paths = shards.data_files(folder.files)
        paths = shards.of_format(folder.label, paths, reading.format) if is_asked else paths
        if not (is_asked or shards.are_one_table(paths)):
            return []
        if not reading.format and (missing := shards.missing_parts(paths)):
            raise BadInputError(
                f"{folder.label} lacks {missing}", "fetch the rest; or take these, with --format parquet"
            )
    found = [source for path in paths for source in rows_in(folder.inside(path), reading, True, False)]
    return with_partitions(found, folder)


def with_partitions(sources: list[RowSource], folder: Input | None = None) -> list[RowSource]:
    if not any("=" in source.label for source in sources):
        return sources
    from cas.formats import shards

    return shards.with_partitions(sources, folder.folder if folder else None)


def each_split(file: Input | RowSource, exclude: Sequence[str]) -> Sequence[Input | RowSource]:
    """A folder of `DatasetDict.save_to_disk` stands for its splits."""
    if not (isinstance(file, Input) and file.folder and (file.folder / "dataset_dict.json").is_file()):
        return [file]
    from cas.formats import shards

    is_ignored = Ignoring(file.folder, exclude).within("") or (lambda _: False)
    splits = (split.name for split in shards.saved_splits(file.folder))
    return [file.inside(name) for name in splits if not is_ignored(f"{name}/")] or [file]


def _first_line(file: Input) -> str:
    with contextlib.suppress(OSError):
        return blake3(file.head(4096).partition(b"\n")[0].rstrip(b"\r")).hexdigest()[:16]
    return ""


def to_remember(file: Input, reading: ReadOptions) -> dict[str, Any] | None:
    flags = {key: value for key, value in reading._asdict().items() if value}
    flags |= {"columns": list(reading.columns)} if reading.columns else {}
    return flags | {"first_line": _first_line(file)} if flags and (file.path or file.folder) else None


def as_before(file: Input, given: ReadOptions, remembered: dict[str, Any] | None) -> ReadOptions:
    """What was said of the header holds only while the file begins with the same line.

    The encoding never does: a file that was saved again as UTF-8 would be misread, and nothing would show it.
    """
    if remembered is None or any(given._replace(encoding=None)):
        return given
    stale = () if remembered["first_line"] == _first_line(file) else _OF_THE_FIRST_LINE
    return given._replace(
        **{key: value for key, value in remembered.items() if key not in ("first_line", "encoding", *stale)}
    )
