"""A step's CSV or Parquet file stays the bytes that it is, and is read as a dataset when someone needs its rows."""

import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any, cast

from cas.formats import detect
from cas.graph import links, objects
from cas.graph.kinds.blob import BlobRecord
from cas.graph.kinds.dataset import DatasetRecord
from cas.graph.links import Link, Relation
from cas.graph.target import Target
from cas.identity.canonical import content_id
from cas.store.store import Store


def as_table(store: Store, name: str, target: Target, *, reads: bool, path: str | None = None) -> Target:
    """Any other object stays as it is. So does a table that was never read, unless it `reads` it now.

    `path` names the file, if it is no output.
    """
    path = target.output or path or ""
    if target.kind != BlobRecord.object_kind or detect.format_of(path) is None:
        return target
    from cas.graph.kinds.build import load_build

    with store.read() as txn:
        fields = load_build(txn, target.build).step(txn).config.get("fields", {}) if target.build else {}
        how = content_id([fields, detect.format_of(path)])[:16]
        known = links.targets(links.named_from(txn, target.id, Relation.ROWS, how))
        found = next((id for id in known if objects.has_contents(txn, id) or not reads), None)
    if found is None and reads:
        found = _read(store, name, target.id, PurePath(path).name, fields, how)
    return target._replace(id=found, kind=DatasetRecord.object_kind) if found else target


def _read(store: Store, name: str, blob: str, file_name: str, fields: Mapping[str, Any], how: str) -> str:
    from cas.access.intake import AddOptions, Item, row_sources, staging
    from cas.errors import BadInputError, command
    from cas.files.blobs import read_blob
    from cas.formats.input import Input
    from cas.graph import events
    from cas.graph.events import Stamp, WasRead
    from cas.store.locks.leases import holding

    with holding(store, [blob]), tempfile.TemporaryDirectory(dir=store.scratch_folder()) as folder:
        with open(path := Path(folder, file_name), "wb") as copy:
            copy.writelines(read_blob(store, blob))
        file, options = Input(path), cast(AddOptions, fields)
        file.label = file_name
        try:
            item = Item(file, row_sources([file], options, must_be_rows=True), [None], "")
            with staging(store, [item], options) as (txn, [staged]):
                links.add(txn, blob, [Link(Relation.ROWS, how, staged.added.id)])
                events.add_once(txn, staged.added.id, WasRead(staged.types, Stamp.now()))
        except BadInputError as error:
            way = f"{command('export', name, '-o', file_name)} gives the file, and `cas add` takes flags for it"
            raise BadInputError(error.message, f"{way}: {error.hint}" if error.hint else way) from None
    return staged.added.id
