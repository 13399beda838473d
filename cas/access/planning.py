"""Deciding what each source of an add is, and how it is to be read."""

import contextlib
import io
import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, TypedDict, cast

from cas.access.default_names import default_name, source_path
from cas.access.finding_rows import as_before, manifest_in, rows_in, with_partitions
from cas.datasets.ingest.staged import Late
from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.paths import FieldPath
from cas.datasets.mapping.recognise import Fields
from cas.errors import DamagedError, UsageError
from cas.files.bases import Likely
from cas.files.folders import gather, oddity
from cas.formats import detect
from cas.formats.blocks import RowSource
from cas.formats.input import Input
from cas.formats.options import Format, Layout, ReadOptions
from cas.graph import events, ref_names, refs
from cas.graph.events import WasAdded
from cas.graph.kinds.dataset import DatasetRecord
from cas.graph.names import Result
from cas.store.store import Store

Source = str | os.PathLike[str] | BinaryIO | Iterable[Any]
"""A path or `hf://` address, a binary file, an iterable of dicts, a DataFrame, Arrow data or a Hugging Face dataset."""


class AddOptions(TypedDict, total=False):
    """The flags of `cas add`."""

    name: str | None
    message: str | None
    input: str | Sequence[str]
    reference: str | None
    group: str | None
    tags: str | Sequence[str]
    raw: bool
    skip_invalid: bool
    blob: bool
    format: Format | None
    encoding: str | None
    rows: str | None
    columns: Sequence[str] | None
    delimiter: str | None
    header_line: int | None
    no_quotes: bool
    quotes: bool
    sheet: str | None
    layout: Layout | None
    exclude: str | Sequence[str]
    file: str | Sequence[str]
    """The fields that name files."""
    root: str | os.PathLike[str] | None
    label_folders: bool
    manifest: str | None
    base: "str | Result | None"
    """The model from which differences are taken; "" for none."""


@dataclass
class Item:
    """One object to be: a file, or the shards of a dataset."""

    file: Input | None
    """The first, unless the rows are in memory."""
    rows: list[RowSource]
    """Empty for a blob or tree."""
    sources: list[str | None]
    ref: str
    whole: str | None = None
    """The folder, if the sources lie in one."""
    reading: ReadOptions = field(default_factory=ReadOptions)
    late: Late | None = None
    traces: dict[str, str | None] | None = None
    scored: Sequence[FieldPath] | None = None
    fallback: Mapping | None = None
    """The mapping to use if the ref has none."""
    is_named: bool = False
    """Whether its ref is more than a default."""
    tracked: Input | None = None
    """The file or folder whose very bytes are to be kept too."""
    root: str | None = None
    likely: Likely | None = None

    @property
    def source(self) -> str | None:
        return self.whole or ", ".join(filter(None, self.sources)) or None

    @property
    def repeatable(self) -> bool:
        return all(rows.repeatable for rows in self.rows) if self.rows else self.source is not None


def open_source(source: Source) -> Input | RowSource:
    if isinstance(source, io.TextIOBase):
        raise UsageError("cannot add a text stream", "open the file in binary mode, or pass its path")
    if isinstance(source, str) and source.startswith("hf://"):
        from cas.formats.hub import Address

        return Address.parse(source).download()
    if isinstance(source, (str, os.PathLike, io.IOBase)) or hasattr(source, "readline"):
        return Input(cast(BinaryIO, source))
    from cas.formats.objects import object_source

    return object_source(source)


def source_of(store: Store, file: Input | None) -> str | None:
    path = file.path or file.folder if file else None
    return file.address or source_path(store, path) if file and path else None


def plan(
    store: Store,
    given: list[Input | RowSource],
    options: AddOptions,
    must_be_rows: bool = False,
    is_bytes: bool = False,
) -> Item:
    """`is_bytes` says that it was stored as bytes before, whatever its ref remembers."""
    files = [each if isinstance(each, Input) else each.file for each in given]
    sources = [source_of(store, file) for file in files]
    name, first = options.get("name"), files[0]
    if name is None:
        if first is None or len(files) > 1:
            raise UsageError("rows in memory, and several files as one dataset, need a name")
        name = default_name(sources[0] or "stdin", first.folder)
    with store.read() as txn:
        ref = ref_names.ref_to_move(txn, name, not options.get("name"))
    item = Item(first, [], sources, ref, reading=read_options(options), is_named=bool(options.get("name")))
    _list_folders(store, files, options)
    was_bytes, remembered = _as_last_added(store, item.ref, item.source)
    if (
        first
        and not options.get("blob")
        and item.reading != (item_reading := as_before(first, item.reading, remembered))
    ):
        item.reading = item_reading
        store.reporter.notice(f"reading {first.label} as before: {shlex.join(item.reading.flags())}")
    item.root = None if (root := options.get("root")) is None else os.fspath(root)
    if first and first.folder and not any(item.reading) and any(asked_fields(options).files):
        item.reading = item.reading._replace(manifest=manifest_in(first))
    item.rows = row_sources(given, options, must_be_rows, item.reading, was_bytes or is_bytes)
    if item.rows and any(file and file.folder for file in files):
        item.whole, item.sources = item.source, [source_of(store, rows.file) for rows in item.rows]
        _tell_left_out(store, files, item)
    return item


def _tell_left_out(store: Store, files: list[Input | None], item: Item) -> None:
    """The files of a folder that could have been meant as rows too."""
    from cas.formats.labelled import beside_media
    from cas.formats.shards import data_files, saved_shards

    read = {rows.file.path for rows in item.rows if rows.file}
    for file in (file for file in files if file and file.folder and not item.reading.manifest):
        assert file.folder
        unread = (path for path in data_files(file.files or ()) if file.folder / path not in read)
        left = beside_media(file) if item.reading.label_folders else list(filter(detect.format_of, unread))
        if left and not saved_shards(file.folder):
            store.reporter.notice(f"warning: {file.label}: left out {len(left):,} other file(s), such as {left[0]}")


def _list_folders(store: Store, files: list[Input | None], options: AddOptions) -> None:
    def skip(path: Path) -> bool:
        store.reporter.notice(f"skipped {path}: it is {oddity(path)}")
        return False

    folders, exclude = [file for file in files if file and file.folder], _as_list(options.get("exclude", ()))
    for folder in folders:
        if count := gather(folder, exclude, skip if options.get("skip_invalid") else None):
            store.reporter.notice(f"{folder.label}: ignored {count:,} file(s) or folder(s)")


def _as_last_added(store: Store, ref: str, source: str | None) -> tuple[bool, dict[str, Any] | None]:
    """If the ref came from this source: whether as bytes, and by which flags it was read."""
    with store.read() as txn:
        if source is None or (version := refs.current(txn, ref)) is None or version.source != source:
            return False, None
        if version.kind != DatasetRecord.object_kind:
            return version.kind in ("blob", "tree"), None
        with contextlib.suppress(DamagedError):  # this add may be what mends it
            own = [each for each in events.of(txn, version.id, WasAdded) if each.ref == version.name]
            return False, next((each.reading for each in reversed(own) if each.path), None)
    return False, None


def row_sources(
    given: Sequence[Input | RowSource],
    options: AddOptions,
    must_be_rows: bool = False,
    reading: ReadOptions | None = None,
    was_bytes: bool = False,
) -> list[RowSource]:
    """Empty if it is to be stored as bytes."""
    reading = reading or read_options(options)
    has_fields, found = must_be_rows or asked_fields(options).given, []
    for each in given:
        rows = [each] if isinstance(each, RowSource) else []
        if isinstance(each, Input) and not options.get("blob"):
            gather(each)
            rows = rows_in(each, reading, has_fields, was_bytes)
        if not rows and (has_fields or any(reading)):
            raise UsageError(f"{each.label} is stored as bytes, and has no rows", "leave out the flags for rows")
        if not rows and len(given) > 1:
            raise UsageError("only files of rows can share one --name", "put them in a folder, and add that")
        found += rows
    return with_partitions(found) if given[1:] else found


def read_options(options: AddOptions) -> ReadOptions:
    reading = ReadOptions(**{key: value for key, value in options.items() if key in ReadOptions._fields})  # type: ignore[arg-type]
    if reading.header_line is not None and reading.header_line < 1:
        raise UsageError("--header-line counts from 1")
    return reading


def _as_list(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def asked_fields(options: AddOptions) -> Fields:
    inputs, tags = _as_list(options.get("input", ())), _as_list(options.get("tags", ()))
    return Fields(
        inputs,
        options.get("reference"),
        options.get("group"),
        tags,
        options.get("raw", False),
        files=_as_list(options.get("file", ())),
    )
