"""What the user asks of `derive`, and the form in which commands and functions both reach the cache."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple, TypedDict

from cas.errors import UsageError
from cas.graph.names import Pinned, Result
from cas.graph.refs import ROOTS

INPUTS_FOLDER = "_inputs"
PLACEHOLDER = r"[A-Za-z_][\w.-]*"

Policy = Literal["exact", "logical"]
StrPath = str | os.PathLike[str]


class FieldOptions(TypedDict, total=False):
    """As for `add`."""

    input: str | Sequence[str]
    reference: str | None
    group: str | None
    tags: str | Sequence[str]
    raw: bool


class DeriveOptions(TypedDict, total=False):
    """The flags of `cas derive`."""

    name: str | None
    message: str | None
    inputs: Mapping[str, "StrPath | Result"]
    config: Mapping[str, Any]
    sources: Sequence[str]
    fingerprints: Mapping[str, Mapping[str, Any]]
    engines: Sequence[str]
    code: Sequence[StrPath]
    untracked: Sequence[StrPath]
    env: Sequence[str]
    secrets: Sequence[str]
    fields: Mapping[str, Any]
    """The `FieldOptions` of JSONL outputs."""
    force: bool
    policy: Policy
    salt: str | None
    purpose: str | None
    copy_to: StrPath | None
    """Where the outputs are copied: by default here for a command, and nowhere for a function."""
    overwrite: bool
    remote: str | bool
    """Where else to look for a build: on all remotes, as by default, on the one that is named, or on none."""
    environment: Mapping[str, str]
    """What a command's variables are picked from; by default `os.environ`."""


@dataclass
class Derived:
    """What `derive` did. As a NAME it stands for this very build."""

    id: str
    logical_id: str
    ref: str
    hit: bool
    outputs: dict[str, str]
    reasons: list[str] = field(default_factory=list)
    """Why it was built."""
    warnings: list[str] = field(default_factory=list)
    volatile: bool = False
    remote: str | None = None
    """The remote that the hit came from."""
    build: str = ""
    """The id of the build that gave these outputs."""

    def as_name(self) -> str:
        return Pinned.to(ROOTS + self.ref, self.build)


class Workspace(NamedTuple):
    """What a function is handed. The paths are absolute, and lie in a fresh folder."""

    inputs: dict[str, Path]
    outputs: dict[str, Path]
    config: dict[str, Any]
    folder: Path


@dataclass
class Step:
    config: dict[str, Any]
    """What it adds to the derivation's config."""
    code: dict[str, Path | bytes]
    engines: dict[str, str]
    run: Callable[[Workspace], None]
    runtime: dict[str, Any]
    """Recorded with a build, and never hashed."""


def output_names(outputs: Sequence[StrPath]) -> list[str]:
    if isinstance(outputs, (str, os.PathLike)):
        outputs = [outputs]
    paths = sorted({PurePosixPath(output) for output in outputs})
    if not paths:
        raise UsageError("a step needs an output", "--out model.safetensors")
    for path in paths:
        if path.is_absolute() or not path.parts or ".." in path.parts or path.parts[0] in (INPUTS_FOLDER, ".cas"):
            raise UsageError(f"the output {path} must be a relative path inside the step's folder")
        if ":" in str(path):
            raise UsageError(f"the output {path} must not have ':' in its name")
        if any(other in path.parents for other in paths):
            raise UsageError(f"the output {path} lies inside another output")
    return sorted(map(str, paths))


def check_role(role: str) -> None:
    if not re.fullmatch(PLACEHOLDER, role):
        raise UsageError(f"the role {role!r} must be made of letters, digits, '_', '-' and '.'")
