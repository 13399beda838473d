"""Storing what a step has written. No link or mode among its outputs costs it the build."""

import contextlib
import os
import stat
from pathlib import Path
from typing import NamedTuple, cast

from cas.access.intake import add_held
from cas.access.planning import AddOptions
from cas.derivations.environment import refuse_secrets
from cas.derivations.request import Request
from cas.derivations.step import Workspace
from cas.errors import CasError
from cas.files.bases import Likely
from cas.files.folders import is_executable, list_files
from cas.formats.input import Input
from cas.graph.origins import joined


class Outputs(NamedTuple):
    ids: dict[str, str]
    executables: list[str]
    from_outside: list[str]
    """The files and folders that links among them lead to."""


def store_outputs(request: Request, space: Workspace, likely: Likely) -> Outputs:
    lease, secrets, warn = request.lease, request.secrets, request.warn
    fields = cast(AddOptions, request.options.get("fields") or {})
    linked: list[str] = []

    def look_at(path: Path) -> bool:
        if not (real := path.resolve() if os.path.exists(path) and path.is_symlink() else path).is_relative_to(
            space.folder
        ):
            linked.append(str(real))
        elif not os.access(path, os.R_OK | os.X_OK * os.path.isdir(path)):
            with contextlib.suppress(OSError):
                path.chmod(path.stat().st_mode | stat.S_IRUSR | stat.S_IXUSR * path.is_dir())
        return False

    def enter(link: Path) -> bool:
        if not os.path.isdir(link):
            cause = "a broken link" if link.is_symlink() else "a pipe, socket or device"
        elif not link.resolve().is_relative_to(space.folder):
            cause = "a link to a folder outside the step's"
            linked.remove(str(link.resolve()))
        elif any(up.resolve().is_relative_to(link.resolve()) for up in link.parents):
            cause = "a link to a folder above it"
        else:
            return True
        warn(f"{link.relative_to(space.folder)} is {cause}, and is left out")
        return False

    inputs = {}
    for name, path in space.outputs.items():
        look_at(path)
        if not (os.path.isfile(path) or os.path.isdir(path)):
            raise CasError(
                f"the step did not write its output {name}", "it must write it below the folder that it runs in"
            )
        inputs[name] = file = Input(path)
        file.empty_folders = empty = list[str]()
        file.files = list_files(path, look_at, enter, empty=empty) if file.folder else None
        files = {"": str(path)} if file.files is None else file.files
        linked += [] if path.resolve().is_relative_to(space.folder) else map(os.path.realpath, files.values())
        refuse_secrets(secrets, {joined(name, inner): source for inner, source in files.items()}, "the output")
    ids: dict[str, str] = {}
    for name, file in inputs.items():
        earlier = likely if likely.are_all else Likely([*likely.ids, *ids.values()])
        ids[name] = add_held(lease.store, lease, file, fields, name, earlier).id
    return Outputs(ids, [name for name, file in inputs.items() if file.path and is_executable(file.path)], linked)
