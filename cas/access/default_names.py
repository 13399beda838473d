"""What a file is called in a store: the path that is recorded for it, and the ref that it gets by default."""

import os
import re
from pathlib import Path

from cas.formats import detect
from cas.store.store import Store


def _in_real_folder(path: Path) -> str:
    return os.path.join(os.path.realpath(path.parent), path.name)


def source_path(store: Store, path: Path) -> str:
    """Relative to the folder that holds the store if it lies below that, so that a project can move."""
    top = os.path.join(store.path.parent, "")
    for spell in (_in_real_folder, os.path.abspath, os.path.realpath):
        if (found := os.path.join(spell(path), "")).startswith(top) and not found.endswith("/../"):
            return found[len(top) : -1] or "."
    return str(path.resolve() if path.name in ("", "..") else _in_real_folder(path))


def default_name(source: str, folder: Path | None) -> str:
    if source.startswith("hf://"):
        from cas.formats.hub import Address

        address = Address.parse(source)
        source = f"{address.repository}/{address.path}".rstrip("/")
    parent, file = os.path.split(source)
    if folder is None:
        stem = detect.without_extensions(file.removesuffix(".index.json"))
    else:
        stem = folder.resolve().name if file == "." else file
    name = os.path.join("" if os.path.isabs(source) else parent, stem)
    return re.sub(r"[:\x00-\x1f\x7f-\x9f\ud800-\udfff]|@\{|^-|(?<=^refs)/", "_", name).strip()
