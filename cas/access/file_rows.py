"""Rows that name files, on their way out: as a folder with a manifest, or with the files' bytes in them."""

import base64
import importlib.util
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from cas.datasets.mapping.paths import FieldPath, follow
from cas.datasets.read.normalised import parse_lines
from cas.files.blobs import read_blob, read_small_blobs
from cas.formats.lockfile import path_fault
from cas.formats.media import IMAGES, SOUNDS
from cas.formats.values import encode_rows
from cas.graph import objects
from cas.graph.forms import Form, JsonLines
from cas.graph.kinds.dataset import DatasetRecord
from cas.graph.kinds.pile import PileRecord
from cas.graph.kinds.tree import TreeFiles
from cas.identity.bulk import split_lines
from cas.identity.files import FILE_IN_ROW
from cas.splits.gate import Released
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store
from cas.support.batching import batched

MANIFEST = "metadata.jsonl"
# Hugging Face's loader skips hidden names, and takes these words for splits and these files for manifests.
_MISLEADING = re.compile(
    r"(^|/)(\.|__|metadata\.|readme\.md$)"
    r"|(^|[-._ 0-9/])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?)[-._ 0-9/]"
    r"|\\|::|[\x00-\x1f\ud800-\udfff]|[^/]{200}|\.zip$",
    re.IGNORECASE,
)
_NAMES_A_FILE = re.compile(r"(^|_)file_names?$")
_ROWS_AT_ONCE = 64
Blocks = Callable[[], Iterable[bytes]]


def has_files(txn: Transaction, form: Form) -> bool:
    if not isinstance(form, JsonLines) or form.are_traces or not objects.exists(txn, id := form.datasets[0]):
        return False
    pile = objects.find_as(txn, id, PileRecord)
    record = objects.find_as(txn, pile.dataset if pile else id, DatasetRecord)
    return record is not None and "files" in record.mapping


def suffix_in(path: str) -> str:
    """A file that had no name has only a suffix."""
    return match[0] if (match := re.search(r"\.\w{1,8}$", path, re.ASCII)) else ""


def each_file(row: dict[str, Any], paths: Iterable[FieldPath], change: Callable[[dict[str, str]], Any]) -> None:
    for path in paths:
        if (value := follow(row, path)) is not None:
            changed = [each and change(each) for each in value] if type(value) is list else change(value)
            follow(row, path[:-1])[path[-1]] = changed


def laid_out(rows: Released, types: str | None = None) -> tuple[TreeFiles, bytes]:
    """Where each file goes, and the manifest. A file keeps its path unless that would clash, or mislead a loader."""
    named = {(blob.decode(), json.loads(path)) for lines in rows.blocks() for blob, path in FILE_IN_ROW.findall(lines)}
    uses = Counter(path.casefold() for _, path in named)
    folders = {
        str(up)
        for folder in {path.rpartition("/")[0] for path in uses}
        for up in (folder, *PurePosixPath(folder).parents)
    }

    def place(blob: str, path: str) -> str:
        is_fit = uses[path.casefold()] == 1 and path.casefold() not in folders and not path.startswith("by-id")
        return (
            path
            if is_fit and not (path_fault(path) or _MISLEADING.search(path))
            else f"by-id/{blob[:32]}{suffix_in(path)}"
        )

    places, fields, manifest = {each: place(*each) for each in named}, rows.dataset.mapping.files, []
    lacks_files = any(not follow(row, path) for lines in rows.blocks() for row in parse_lines(lines) for path in fields)
    classes = _class_names(types)
    for lines in rows.blocks():
        for row in (parsed := parse_lines(lines)):
            for field in (field for field in classes if type(row.get(field)) is int):
                row.setdefault(f"{field}_name", classes[field].get(row[field]))
            each_file(row, fields, lambda file: places[file["blob"], file["path"]])
        manifest.append(encode_rows([_as_loaders_read(row, fields, lacks_files) for row in parsed])[0])
    return {path: (blob, False) for (blob, _), path in sorted(places.items(), key=lambda each: each[1])}, b"".join(
        manifest
    )


def _class_names(types: str | None) -> dict[str, dict[int, str]]:
    """Of Hugging Face's ClassLabel columns, which a manifest has only as numbers."""
    if not types or not importlib.util.find_spec("pyarrow"):
        return {}
    from cas.formats.column_types import from_text

    notes = json.loads((from_text(types).metadata or {}).get(b"huggingface", b"{}"))
    features = (notes.get("info", {}).get("features") or {}).items()
    return {
        field: dict(enumerate(each["names"]))
        for field, each in features
        if isinstance(each, dict) and each.get("_type") == "ClassLabel" and each.get("names")
    }


def _as_loaders_read(row: dict[str, Any], fields: tuple[FieldPath, ...], lacks_files: bool) -> dict[str, Any]:
    """They look for `file_name` and `*_file_name`, and call the first `image` or `audio`.

    They fail on an empty list in `file_names`, but not in `*_file_names`.
    """
    own = {str(path[0]) for path in fields if len(path) == 1}
    row = {key + "_" * bool(_NAMES_A_FILE.search(key) and key not in own): value for key, value in row.items()}
    for path in (path for path in fields if not _NAMES_A_FILE.search(str(path[0]))):
        name, key = "_".join(map(str, path)), "file_name" + "s" * (type(value := follow(row, path)) is list)
        is_plain = len(fields) == 1 and key not in row
        row = {key if is_plain else f"{name}_{key}": value, **row}
        if not is_plain or name in ("image", "images", "audio", "audios", "video", "videos"):
            row.pop(name, None)
    if lacks_files and "file_names" in row:
        row = {("files_file_names" if key == "file_names" else key): value for key, value in row.items()}
    return row


def files_listed(manifest: bytes) -> list[str]:
    """In one that `laid_out` gave."""
    rows = map(json.loads, split_lines(manifest))
    values = (value for row in rows for key, value in row.items() if _NAMES_A_FILE.search(key))
    return [
        x
        for value in values
        for x in (value if type(value) is list else [value])
        if type(x) is str and not path_fault(x)
    ]


def with_bytes(store: Store, blocks: Blocks) -> Iterator[bytes]:
    """Each file as `{"bytes": BASE64, "path": PATH}`, a few rows at a time."""
    for lines in map(b"".join, (batch for block in blocks() for batch in batched(split_lines(block), _ROWS_AT_ONCE))):
        small = read_small_blobs(store, (blob.decode() for blob, _ in FILE_IN_ROW.findall(lines)))

        def embedded(match: re.Match[bytes], small: dict[str, bytes] = small) -> bytes:
            data = small.get(blob := match[1].decode()) or b"".join(read_blob(store, blob))
            return b'{"bytes":"%b","path":%b}' % (
                base64.b64encode(data),
                b"null" if re.fullmatch(rb'"(\.\w+)?"', match[2]) else match[2],
            )

        yield FILE_IN_ROW.sub(embedded, lines)


def types_with_bytes(rows: Released, types: str | None) -> str | None:
    """With the columns that `with_bytes` gives, noted as Hugging Face notes pictures and sounds."""
    from cas.formats import column_types
    from cas.formats.arrow import pa

    schema = column_types.from_text(types) if types else pa.schema([])
    notes = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features, first = (
        notes.setdefault("info", {}).setdefault("features", {}),
        parse_lines(rows.lines_at(range(min(len(rows), 100)))),
    )
    for name in (str(path[0]) for path in rows.dataset.mapping.files if len(path) == 1):
        value = next(filter(None, (row.get(name) for row in first)), None)
        file, struct = (
            value[0] if type(value) is list else value,
            pa.struct({"bytes": pa.binary(), "path": pa.string()}),
        )
        schema = schema.append(pa.field(name, pa.list_(struct) if type(value) is list else struct))
        suffix = suffix_in(file["path"]).lower() if file else ""
        if sort := "Image" if suffix in IMAGES else "Audio" if suffix in SOUNDS else None:
            features.setdefault(name, [{"_type": sort}] if type(value) is list else {"_type": sort})
    return column_types.as_text([schema.with_metadata({"huggingface": json.dumps(notes)})])
