"""Engines: the installed distributions that can change a step's output."""

import json
import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlparse

from cas.errors import NotFoundError, UsageError
from cas.graph.refs import MAX_NAME_BYTES
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction

_SITE_FOLDERS = ("site-packages", "dist-packages")


def normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def configured(txn: Transaction) -> dict[str, list[str]]:
    """The engines that every derivation of a kind has, by kind."""
    return {kind.decode(): names for kind, names in txn.load_all(Table.ENGINES)}


def configure(txn: Transaction, kind: str, names: Iterable[str]) -> None:
    if len(kind.encode()) > MAX_NAME_BYTES:
        raise UsageError(f"a kind that has engines must be at most {MAX_NAME_BYTES} bytes long")
    if chosen := sorted(set(map(normal_name, names))):
        txn.save(Table.ENGINES, kind.encode(), chosen)
    else:
        txn.delete(Table.ENGINES, kind.encode())


class Distribution(NamedTuple):
    """Its metadata is read directly: importing and scanning with `importlib.metadata` would double a hit's time."""

    info: Path

    @property
    def name(self) -> str:
        return normal_name(self.info.stem.partition("-")[0])

    def text(self, file: str) -> str:
        try:
            return (self.info / file if self.info.is_dir() else self.info).read_text(errors="replace")
        except OSError:
            return ""

    @property
    def version(self) -> str:
        match = re.search(r"^Version: *(\S+)", self.text("METADATA") or self.text("PKG-INFO"), re.MULTILINE)
        if match is None:
            raise NotFoundError(f"{self.info} does not say its version", f"install {self.name} again")
        return match[1]

    def provides(self, module: str) -> bool:
        """`module` is dotted where distributions share a namespace, as in `google.protobuf`."""
        start = "\n" + module.replace(".", "/")
        record = "\n" + self.text("RECORD")
        return f"{start}/" in record or f"{start}." in record or module in self.text("top_level.txt").split()

    def requirements(self) -> list[str]:
        """The names of those that it needs without any extra."""
        lines = re.findall(r"^Requires-Dist: *([\w.-]+)(.*)", self.text("METADATA"), re.MULTILINE)
        return [normal_name(name) for name, rest in lines if "extra" not in rest.partition(";")[2]]

    def editable_root(self) -> Path | None:
        origin = json.loads(self.text("direct_url.json") or "{}")
        editable = origin.get("dir_info", {}).get("editable")
        return Path(unquote(urlparse(origin["url"]).path)).resolve() if editable else None


class Installation:
    """The distributions on one interpreter's path."""

    def __init__(self, search_path: Iterable[str], label: str) -> None:
        self._folders = [Path(folder).resolve() for folder in search_path if os.path.isdir(folder)]
        self.label = label

    @cached_property
    def _all(self) -> list[Distribution]:
        return [
            Distribution(folder / name)
            for folder in self._folders
            for name in sorted(os.listdir(folder))
            if name.endswith((".dist-info", ".egg-info"))
        ]

    def named(self, name: str) -> Distribution | None:
        return self._by_name.get(normal_name(name))

    @cached_property
    def _by_name(self) -> dict[str, Distribution]:
        return {found.name: found for found in reversed(self._all)}

    def has_folder(self, folder: str) -> bool:
        return Path(folder).resolve() in self._folders

    def with_requirements(self, names: Iterable[str]) -> list[str]:
        found = list(names)
        for distribution in filter(None, map(self.named, found)):  # it grows meanwhile
            found += [name for name in distribution.requirements() if name not in found and self.named(name)]
        return found

    def owners(self, files: set[str]) -> tuple[list[Distribution], set[str]]:
        """The distributions that installed some files of this installation's one folder, and the files of none."""
        found, strays, tops = [], set(files), {file.partition("/")[0] for file in files}
        for distribution in self._all:
            if record := distribution.text("RECORD"):
                own = files.intersection(line.rsplit(",", 2)[0].strip('"') for line in record.splitlines())
            else:
                modules = distribution.text("top_level.txt").split() or [distribution.name.replace("-", "_")]
                own = {file for file in files if re.split("[/.]", file)[0] in modules}
            if distribution.info.name in tops:
                own |= {file for file in files if file.partition("/")[0] == distribution.info.name}
            found += [distribution] if own else []
            strays -= own
        return found, strays

    def owner(self, module: str, file: Path) -> tuple[Distribution | None, bool]:
        """The distribution that a module belongs to, and whether its version fixes the module's code."""
        beside = [found for found in self._all if file.is_relative_to(found.info.parent)]
        beside = [d for d in beside if file.relative_to(d.info.parent).parts[0].split(".")[0] == module.split(".")[0]]
        beside.sort(key=lambda found: found.name != normal_name(module))
        owner = next((found for found in beside if found.provides(module)), None)
        owner = owner or next((found for found in beside if found.name == normal_name(module)), None)
        if owner is not None:  # an egg-info beside its sources is an editable install of the old sort
            return owner, owner.info.suffix == ".dist-info" or owner.info.parent.name in _SITE_FOLDERS
        for found in self._all:
            root = found.editable_root()
            if root and file.is_relative_to(root) and self._is_exposed(found, root, module):
                return found, False
        return None, False

    @staticmethod
    def _is_exposed(found: Distribution, root: Path, module: str) -> bool:
        """A project's scripts and tests lie below its root too, but are not what it installs."""
        top = module.partition(".")[0]
        return (
            found.name == normal_name(top)
            or found.provides(top)
            or (root / "src" / top).exists()
            or (root / top / "__init__.py").exists()
        )
