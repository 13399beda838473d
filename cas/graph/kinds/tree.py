"""A folder's files, by path."""

import re
from collections.abc import Collection, Iterable
from dataclasses import field
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from cas.errors import BadInputError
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


def _stay_inside(files: Collection[str]) -> Collection[str]:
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
    empty_folders: Annotated[list[Text], Rule(sorted)] = field(default_factory=list)

    @classmethod
    def of(cls, **values: Any) -> Self:
        tree = super().of(**values)
        if tree.empty_folders:
            if len(paths := {*tree.files, *tree.empty_folders}) < len(tree.files) + len(tree.empty_folders):
                raise BadInputError("a path occurs twice")
            try:
                _stay_inside(paths)
            except ValueError as error:
                raise BadInputError(str(error)) from None
        return tree

    def hashed(self) -> Any:
        return ["tree-v2", self.files, self.empty_folders] if self.empty_folders else ["tree-v1", self.files]

    @classmethod
    def fields_of(cls, hashed: Any) -> dict[str, Any]:
        match hashed:
            case ["tree-v1", _] | ["tree-v2", _, [_, *_]]:
                return dict(zip(cls.__match_args__, hashed[1:], strict=False))
        raise BadInputError('a record of this kind is ["tree-v1", files] or ["tree-v2", files, empty_folders]')

    def below(self, path: str) -> "TreeRecord | None":
        prefix = f"{path}/"
        files = {name[len(prefix) :]: entry for name, entry in self.files.items() if name.startswith(prefix)}
        empty = [name[len(prefix) :] for name in self.empty_folders if name.startswith(prefix)]
        return TreeRecord(files, empty) if files or empty or path in self.empty_folders else None

    def links(self) -> Iterable[Link]:
        return [Link(Relation.FILE, path, blob) for path, (blob, _) in self.files.items()]

    def form(self, use: Use) -> Form:
        return Folder(self.files, has_only_blobs=True, empty_folders=self.empty_folders)

    def contents_from_parts(self, txn: Transaction) -> Listing:
        return Listing(sum(objects.contents(txn, blob).size for blob, _ in self.files.values()), len(self.files))


def tree_files(txn: Transaction, id: str) -> TreeFiles:
    return {path: (blob, executable) for path, (blob, executable) in objects.load_as(txn, id, TreeRecord).files.items()}
