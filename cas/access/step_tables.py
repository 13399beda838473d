"""A step's table, in a file or a folder, stays bytes, and is read as a dataset when someone needs its rows."""

import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any, cast

from cas.formats import detect
from cas.graph import links, objects
from cas.graph.kinds.blob import BlobRecord
from cas.graph.kinds.dataset import DatasetRecord
from cas.graph.kinds.tree import TreeRecord, tree_files
from cas.graph.links import Link, Relation
from cas.graph.target import Target
from cas.identity.canonical import content_id
from cas.store.store import Store


def as_table(store: Store, name: str, target: Target, *, reads: bool, path: str | None = None) -> Target:
    """Any other object stays as it is. So does a table that was never read, unless it `reads` it now.

    `path` names the file, if it is no output.
    """
    path = target.output or path or ""
    if not (detect.format_of(path) if target.kind == BlobRecord.object_kind else _is_table_folder(store, target)):
        return target
    from cas.graph.kinds.build import load_build

    with store.read() as txn:
        fields = load_build(txn, target.build).step(txn).config.get("fields", {}) if target.build else {}
        how = content_id([fields, detect.format_of(path)])[:16]
        known = links.targets(links.named_from(txn, target.id, Relation.ROWS, how))
        found = next((id for id in known if objects.has_contents(txn, id) or not reads), None)
    if found is None and reads:
        found = _read(store, name, target, PurePath(path).name or "table", fields, how)
    return target._replace(id=found, kind=DatasetRecord.object_kind) if found else target


def _is_table_folder(store: Store, target: Target) -> bool:
    if target.kind != TreeRecord.object_kind or target.unstored:
        return False
    from cas.formats import shards

    with store.read() as txn:
        paths = tree_files(txn, target.id)
    return {"state.json", "dataset_info.json"} <= paths.keys() or shards.are_one_table(shards.data_files(paths))


def _read(store: Store, name: str, target: Target, file_name: str, fields: Mapping[str, Any], how: str) -> str:
    from cas.access.intake import staging
    from cas.access.planning import AddOptions, Item, row_sources
    from cas.errors import BadInputError, command
    from cas.files.trees import write_files
    from cas.formats.input import Input
    from cas.graph import events
    from cas.graph.events import Stamp, WasRead
    from cas.store.locks.leases import holding

    with holding(store, [target.id]), tempfile.TemporaryDirectory(dir=store.scratch_folder()) as folder:
        with store.read() as txn:
            inner = tree_files(txn, target.id) if target.kind == TreeRecord.object_kind else None
        files = {file_name: (target.id, False)} if inner is None else {f"{file_name}/{p}": e for p, e in inner.items()}
        write_files(store, files, Path(folder))
        path = Path(folder, file_name)
        file, options = Input(path), cast(AddOptions, fields)
        file.label, file.files = file_name, {each: f"{path}/{each}" for each in inner} if inner else None
        try:
            item = Item(file, row_sources([file], options, must_be_rows=True), [None], "")
            with staging(store, [item], options) as (txn, [staged]):
                links.add(txn, target.id, [Link(Relation.ROWS, how, staged.added.id)])
                events.add_once(txn, staged.added.id, WasRead(staged.types, Stamp.now()))
        except BadInputError as error:
            way = f"{command('export', name, '-o', file_name)} gives the file, and `cas add` takes flags for it"
            raise BadInputError(error.message, f"{way}: {error.hint}" if error.hint else way) from None
    return staged.added.id
