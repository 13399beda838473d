"""`ls-tree`: what lies in a folder, or among a step's outputs."""

from collections.abc import Iterator
from typing import NamedTuple

from cas.access.resolving import resolve
from cas.errors import BadInputError, command
from cas.graph import names, objects
from cas.graph.forms import Folder
from cas.graph.kinds.tree import TreeFiles, TreeRecord
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store


class TreeEntry(NamedTuple):
    path: str
    kind: str
    id: str | None
    """None for a folder that only has outputs below it, and is no object."""
    size: int | None
    """None if its bytes are absent."""
    executable: bool = False


def ls_tree(store: Store, name: str, recursive: bool) -> list[TreeEntry]:
    target = resolve(store, name)
    with store.read() as txn:
        form = target.form_if_any(txn)
    if not isinstance(form, Folder):
        raise BadInputError(f"{name} is a {target.kind}, not a folder", command("describe", name))
    entries = list(_entries(store, form, "", recursive))
    return sorted(entries if recursive else _top_level(entries, form.has_only_blobs), key=_order)


def _order(entry: TreeEntry) -> str:
    """As in git."""
    return entry.path + "/" * (entry.kind == TreeRecord.object_kind)


def _entries(store: Store, form: Folder, prefix: str, recursive: bool) -> Iterator[TreeEntry]:
    def read(txn: Transaction, path: str) -> tuple[TreeEntry, Folder | None]:
        id, executable = form.entries[path]
        contents = objects.find_contents(txn, id)
        inner = names.stored_target(txn, id).form(txn) if recursive and not form.has_only_blobs else None
        entry = TreeEntry(prefix + path, objects.kind_of(txn, id) or "", id, contents and contents.size, executable)
        return entry, inner if isinstance(inner, Folder) else None

    yield from (TreeEntry(prefix + path, TreeRecord.object_kind, TreeRecord({}).id, 0) for path in form.empty_folders)
    for entry, inner in store.read_each(read, form.entries):
        yield from _entries(store, inner, f"{entry.path}/", recursive) if inner else [entry]


def _top_level(entries: list[TreeEntry], are_blobs: bool) -> Iterator[TreeEntry]:
    below: dict[str, list[TreeEntry]] = {}
    for entry in entries:
        top, slash, rest = entry.path.partition("/")
        if slash:
            below.setdefault(top, []).append(entry._replace(path=rest))
        else:
            yield entry
    for top, inner in below.items():
        empty = [entry.path for entry in inner if entry.kind == TreeRecord.object_kind]
        files: TreeFiles = {e.path: (e.id or "", e.executable) for e in inner if e.kind != TreeRecord.object_kind}
        sizes = [entry.size for entry in inner if entry.size is not None]
        size = sum(sizes) if len(sizes) == len(inner) else None
        yield TreeEntry(top, TreeRecord.object_kind, TreeRecord(files, empty).id if are_blobs else None, size)
