"""What the user asks of `derive`, and the form in which commands and functions both reach the cache."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

from cas.errors import UsageError
from cas.graph.names import Pinned, Result
from cas.graph.refs import ROOTS
from cas.support.paths import StrPath

if TYPE_CHECKING:
    from cas.derivations.code import Code
    from cas.derivations.git import Checkout
    from cas.derivations.interpreter import Interpreter, OtherInterpreter
    from cas.derivations.recipes import Recipe
    from cas.derivations.request import Request
    from cas.derivations.watching.activity import Activity

INPUTS_FOLDER = "_inputs"
PLACEHOLDER = r"[A-Za-z_][\w.-]*"

Policy = Literal["exact", "logical"]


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
    filter_by: Mapping[str, "StrPath | Result"]
    """Further inputs, which only say what to leave out."""
    formats: Mapping[str, str]
    """By role: "csv", "tsv", "parquet" or "jsonl", for the file in which the step gets those rows."""
    config: Mapping[str, Any]
    metrics: Sequence[StrPath]
    """JSON files of numbers that it writes. Each is an output, unless it lies in one."""
    sources: Sequence[str]
    fingerprints: Mapping[str, Mapping[str, Any]]
    engines: Sequence[str]
    code: Sequence[StrPath]
    untracked: Sequence[StrPath]
    env: Sequence[str]
    secrets: Sequence[str]
    fields: Mapping[str, Any]
    """The `FieldOptions` of outputs that are rows."""
    base: "str | Result | None"
    """As for `add`."""
    force: bool
    resume: bool
    """Run in the folder that an unfinished build of the same derivation has left, if there is one."""
    ignore_network: bool
    """Its connections only report, as to a metrics server."""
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


class Asking(DeriveOptions, total=False):
    """What cas's own callers may add."""

    without: list[str]
    recipe: "Recipe"
    """To be remembered in place of what this call says."""
    before_build: "Callable[[Request], None]"
    shared: "Shared"


@dataclass
class Shared:
    """What several steps may learn only once, for as long as nothing is built."""

    interpreters: dict[Any, "OtherInterpreter"] = field(default_factory=dict)
    checkouts: dict[Path, "Checkout"] = field(default_factory=dict)

    def close(self) -> None:
        while self.interpreters:
            self.interpreters.popitem()[1].stop()
        self.checkouts.clear()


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
    code: "Code"
    interpreter: "Interpreter"
    variables: Mapping[str, str]
    run: Callable[[Workspace, Path], "Activity"] | None
    """Under watch, with its log at that path. None for one that is built in."""
    runtime: dict[str, Any]
    """Recorded with a build, and never hashed."""
    defined_in: Sequence[Path] = ()
    """The files of its functions."""
    lacks: str | None = None
    """Something in its id of which the store gets only a digest."""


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
