"""How a step was asked for, in enough detail to ask again. None of it enters an id."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from cas.graph import events, names, refs
from cas.graph.events import Stamp, WasRun
from cas.identity.config import as_hashed, config_json
from cas.store.catalogue.transaction import Transaction
from cas.store.project import top_of
from cas.store.stamp import current_user
from cas.store.store import Store

if TYPE_CHECKING:
    from cas.derivations.inputs import StepInput
    from cas.derivations.request import Request

How = Literal["name", "path", "address", "fixed"]
"""An input follows a ref, a file or an address on the Hub; or it is what the build consumed, for good."""

_PLAIN = ("formats", "sources", "engines", "env", "secrets", "fields", "ignore_network", "policy", "salt", "purpose")
_PATHS = ("metrics", "code", "untracked")


class Recipe(NamedTuple):
    ref: str
    author: str
    top: str
    """The project, on its author's machine."""
    folder: str
    """Where it ran, from there."""
    command: list[str] | None
    """As it was typed. None for a function, a filter or a query."""
    inputs: dict[str, tuple[How, str]]
    options: dict[str, Any]
    """The other `DeriveOptions` that bear on its id or its outcome."""
    copy_to: str | None = None
    files: dict[str, str] | None = None
    """For a function: the blob of each file that defines it."""
    without: list[str] | None = None
    """For a filter: its patterns."""

    @property
    def flags(self) -> dict[str, Any]:
        """It may have come from a remote, so it can say nothing else."""
        return {key: value for key, value in self.options.items() if key in (*_PLAIN, *_PATHS, "config")}


def split_name(name: str) -> tuple[str, str]:
    """The version or id that a NAME begins with, and the rest."""
    head = re.match(r"(?:[^:@]|@(?!\{)|@\{[^{}]*\})*", name)
    return (head[0], name[head.end() :]) if head else (name, "")


def recipe_of(request: "Request", command: Sequence[str] | None) -> Recipe:
    options: Mapping[str, Any] = request.options
    kept = {key: options[key] for key in _PLAIN if options.get(key) and options[key] != "exact"}
    kept |= {key: list(map(os.fspath, options[key])) for key in _PATHS if options.get(key)}
    kept |= {"config": options["config"]} if options.get("config") else {}
    folder, files = request.step.code.folder, None
    top = top_of(folder)
    if "function" in request.step.config:
        from cas.files.trees import hash_files

        own = (file for file in request.step.code.files.values() if isinstance(file, Path))
        found = {os.path.relpath(file, folder): file for file in (*request.step.defined_in, *own) if file.is_file()}
        files = {path: blob for path, (blob, _) in hash_files(found).items()}
    with request.store.read() as txn:
        inputs = {role: _following(txn, input) for role, input in request.inputs.items()}
    return Recipe(
        request.name,
        current_user(),
        str(top),
        os.path.relpath(folder, top),
        None if command is None else list(map(os.fspath, command)),
        inputs,
        config_json(as_hashed(kept)),
        os.path.relpath(request.copy_to, folder) if request.copy_to else None,
        files,
        options.get("without"),
    )


def _following(txn: Transaction, input: "StepInput") -> tuple[How, str]:
    if input.path or input.address:
        return ("path" if input.path else "address"), str(input.name)
    head, part = (input.name, "") if isinstance(input.name, names.Pinned) else split_name(input.name)
    if version := names.find_version(txn, head):
        fitting = [version]
    else:  # a step's id stands for its ref, as in `--in x=$(cas derive ...)`
        fitting = refs.naming(txn, input.target.build) if input.target.build else []
    current = (v for v in fitting if v.ref.startswith(refs.ROOTS) and refs.current(txn, v.ref) == v)
    return next((("name", version.name + part) for version in current), ("fixed", ""))


def recall(txn: Transaction, build: str, ref: str | None = None) -> Recipe | None:
    """The last under that ref, or else under any. One's own goes first."""
    runs = sorted(events.of(txn, build, WasRun), key=lambda event: event.by.order, reverse=True)
    recipes = [
        Recipe(**{**run.recipe, "inputs": {k: tuple(v) for k, v in run.recipe["inputs"].items()}}) for run in runs
    ]
    return max(recipes, key=lambda each: (each.ref == ref, each.author == current_user()), default=None)


def remember(store: Store, build: str, recipe: Recipe) -> None:
    with store.read() as txn:
        if (
            (last := recall(txn, build, recipe.ref))
            and last._replace(top=recipe.top) == recipe
            and _is_here(store, last, recipe)
        ):
            return
    with store.write() as txn:
        events.add(txn, build, WasRun(recipe._asdict(), Stamp.now()))


def _is_here(store: Store, last: Recipe, recipe: Recipe) -> bool:
    """Only a store that several projects share needs to know of each."""
    return last.top == recipe.top or str(store.path.parent) == recipe.top
