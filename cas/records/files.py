"""Files, folders and model weights."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from pydantic import StrictBool, StrictStr, field_validator

from cas.records.base import Count, Id, Name, Record

_ODD_PATH = re.compile(r"\x00|/\.{0,2}/")


class BlobRecord(Record):
    object_kind = "blob"
    digest: Id


class TreeRecord(Record):
    object_kind = "tree"
    is_container = True
    files: dict[StrictStr, tuple[Id, StrictBool]]

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, files: dict[str, tuple[str, bool]]) -> dict[str, tuple[str, bool]]:
        for path in files if _ODD_PATH.search(f"/{'/'.join(files)}/") else ():
            if _ODD_PATH.search(f"/{path}/"):
                raise ValueError(f"{path!r} is not a plain relative path")
        for folder in {path.rpartition("/")[0] for path in files}:
            for name in map(str, [folder, *PurePosixPath(folder).parents]):
                if name in files:
                    raise ValueError(f"{name!r} is both a file and a folder")
        return files

    def hashed(self) -> Any:
        return ["tree-v1", self.files]  # as by default, but with no copy

    def links(self) -> Iterable[tuple[str, str]]:
        return [(path, blob) for path, (blob, _) in self.files.items()]


class TensorRecord(Record):
    object_kind = "tensor"
    dtype: Name
    shape: list[Count]
    digest: Id


class ModelRecord(Record):
    object_kind = "model"
    is_container = True
    tensors: list[tuple[StrictStr, Id]]

    @field_validator("tensors")
    @classmethod
    def _by_name(cls, tensors: list[tuple[str, str]]) -> list[tuple[str, str]]:
        if len(dict(tensors)) != len(tensors):
            raise ValueError("two tensors have the same name")
        return sorted(tensors)

    def links(self) -> Iterable[tuple[str, str]]:
        return self.tensors
