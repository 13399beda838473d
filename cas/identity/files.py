"""A row names a stored file as `{"blob": ID, "path": PATH}`. In an example it stands as `{"blob": ID}`."""

import re
from typing import Any

# Rows that name files are always written compactly, so these need no parsing.
FILE_IN_ROW = re.compile(rb'\{"blob":"([0-9a-f]{64})","path":("[^"\\]*(?:\\.[^"\\]*)*")\}')
_ID = re.compile("[0-9a-f]{64}")


def is_file(value: Any) -> bool:
    """In either form."""
    if type(value) is not dict or list(value) not in (["blob"], ["blob", "path"]):
        return False
    return type(value["blob"]) is str and type(value.get("path", "")) is str and bool(_ID.fullmatch(value["blob"]))


def without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {"blob": value["blob"]} if is_file(value) else {key: without_paths(item) for key, item in value.items()}
    return list(map(without_paths, value)) if isinstance(value, list) else value


def lines_without_paths(lines: bytes) -> bytes:
    return FILE_IN_ROW.sub(lambda match: b'{"blob":"%b"}' % match[1], lines)


def blobs_in(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [value["blob"]] if is_file(value) else [blob for item in value.values() for blob in blobs_in(item)]
    return [blob for item in value for blob in blobs_in(item)] if isinstance(value, list) else []
