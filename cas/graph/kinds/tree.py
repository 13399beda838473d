"""A folder's files, by path."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Annotated

from cas.graph import objects
from cas.graph.forms import Folder, Form
from cas.graph.kinds.base import Record
from cas.graph.kinds.rules import Flag, Id, Rule, Text
from cas.graph.links import Link, Relation
from cas.graph.origins import Use
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import Listing

TreeFiles = dict[str, tuple[str, bool]]
"""Each path's blob, and whether it is executable."""

_ODD_PATH = re.compile(r"\x00|/\.{0,2}/")


def _stay_inside(files: TreeFiles) -> TreeFiles:
    for path in files if _ODD_PATH.search(f"/{'/'.join(files)}/") else ():
        if _ODD_PATH.search(f"/{path}/"):
            raise ValueError(f"{path!r} is not a plain relative path")
    for folder in {path.rpartition("/")[0] for path in files}:
        for name in map(str, [folder, *PurePosixPath(folder).parents]):
            if name in files:
                raise ValueError(f"{name!r} is both a file and a folder")
    return files


class TreeRecord(Record):
    object_kind = "tree"
    has_bytes = True

    files: Annotated[dict[Text, tuple[Id, Flag]], Rule(_stay_inside)]

    def links(self) -> Iterable[Link]:
        return [Link(Relation.FILE, path, blob) for path, (blob, _) in self.files.items()]

    def form(self, use: Use) -> Form:
        return Folder(self.files, has_only_blobs=True)

    def contents_from_parts(self, txn: Transaction) -> Listing:
        return Listing(sum(objects.contents(txn, blob).size for blob, _ in self.files.values()), len(self.files))


def tree_files(txn: Transaction, id: str) -> TreeFiles:
    return {path: (blob, executable) for path, (blob, executable) in objects.load_as(txn, id, TreeRecord).files.items()}
