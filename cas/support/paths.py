"""Paths as text, which is many times quicker than `pathlib`."""

import os

StrPath = str | os.PathLike[str]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
