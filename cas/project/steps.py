"""A recorded step, and how to ask for it again in this project."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cas.derivations import recipes
from cas.derivations.code import Code
from cas.derivations.interpreter import Interpreter
from cas.derivations.recipes import Recipe
from cas.derivations.request import Work
from cas.derivations.step import Asking, Step
from cas.derivations.watching.places import PYTHON_NAME
from cas.errors import CasError, ConflictError
from cas.formats.lockfile import path_fault
from cas.graph import ref_names, refs
from cas.graph.kinds.build import BuildRecord, load_build
from cas.graph.kinds.derivation import DerivationRecord
from cas.project import git_files, heads
from cas.project.workspace import Project
from cas.store.catalogue.transaction import Transaction
from cas.store.project import LOCK_NAME, path_in
from cas.store.stamp import current_user


class CannotRunError(CasError):
    """cas does not know how to run a step again."""


class Recorded(NamedTuple):
    ref: str
    """The short name under which it is run again."""
    build: str
    record: BuildRecord
    derivation: DerivationRecord
    recipe: Recipe | None
    """None for a build of an older cas."""

    @property
    def is_function(self) -> bool:
        return "function" in self.derivation.config

    @property
    def is_foreign(self) -> bool:
        return self.recipe is not None and self.recipe.author != current_user()

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.recipe.options.get("config", {}) if self.recipe else self.derivation.config.get("set", {}))

    def with_settings(self, settings: dict[str, Any]) -> "Recorded":
        assert self.recipe
        return self._replace(recipe=self.recipe._replace(options={**self.recipe.options, "config": settings}))


def recorded(txn: Transaction, build: str, ref: str | None = None) -> Recorded:
    record, recipe = load_build(txn, build), recipes.recall(txn, build, ref)
    ref = ref or (recipe.ref if recipe else next((v.name for v in refs.naming(txn, build)), build[:12]))
    return Recorded(ref, build, record, record.step(txn), recipe and recipe._replace(ref=ref))


def as_now(project: Project, build: str) -> Recorded:
    """The step that its ref stands for today; or itself, if there is none."""
    with project.store.read() as txn:
        step = recorded(txn, build)
    return named(project, step.ref) or step


def named(project: Project, ref: str) -> Recorded | None:
    if build := heads.build_of(project, ref):
        with project.store.read() as txn:
            return recorded(txn, build, ref)
    return None


def folder_of(project: Project, step: Recorded) -> Path:
    if step.recipe is None:
        return Path.cwd()
    top, then = project.top, Path(step.recipe.top)
    # With a store that serves several projects, one's own step runs where it ran, unless that is a clone of this.
    if (
        not step.is_foreign
        and top != then
        and then.is_dir()
        and not any((top / m).exists() for m in (".git", LOCK_NAME))
    ):
        top = then if project.store.path.parent != top else top
    if path_in(top, (folder := top / step.recipe.folder).resolve()) is None:
        raise CannotRunError(f"{step.ref} ran in {step.recipe.folder}, which lies outside this project")
    return folder


def moved(project: Project, step: Recorded, word: str) -> str:
    """A word that spells out its author's project comes to mean ours."""
    assert step.recipe
    ours = os.path.normpath(folder_of(project, step) / os.path.relpath(".", step.recipe.folder))
    word = word.replace(f"{step.recipe.top}/", f"{ours}/") if step.recipe.top != "/" else word
    name = os.path.basename(word)
    is_python = PYTHON_NAME.fullmatch(name) and os.path.basename(os.path.dirname(word)) in ("bin", "shims")
    is_their_python = is_python and not os.path.exists(folder_of(project, step) / word)
    return name if is_their_python and shutil.which(name) else word


def places_of(project: Project, step: Recorded) -> list[Path]:
    """Where its outputs are copied."""
    if step.recipe is None or step.recipe.copy_to is None:
        return []
    return [
        Path(os.path.normpath(folder_of(project, step) / step.recipe.copy_to / name)) for name in step.record.outputs
    ]


@contextlib.contextmanager
def asking(project: Project, step: Recorded, environment: Any) -> Iterator[tuple[Work, Asking]]:
    """All that `derive` needs but the inputs. Meanwhile the working folder is the step's."""
    if (recipe := step.recipe) is None:
        raise CannotRunError(
            f"an older cas built {step.ref}, and kept too little to run it again", "run its `cas derive` once more"
        )
    for place in places_of(project, step) if step.is_foreign else ():
        if fault := path_fault(path_in(project.top, place) or ".."):
            raise ConflictError(f"{step.ref} would write {place}, which {fault}")
    options: Any = recipe.flags | {"name": step.ref, "recipe": recipe, "environment": environment}
    options |= {key: [moved(project, step, each) for each in options.get(key, ())] for key in ("code", "untracked")}
    # A hit needs no secret.
    options |= {"copy_to": recipe.copy_to, "secrets": [x for x in options.get("secrets", ()) if x in environment]}
    (folder := folder_of(project, step)).mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(folder), _work(project, step) as work:
        options |= {"force": True} if getattr(work, "lacks", None) and step.derivation.built_in else {}
        yield work, options


@contextlib.contextmanager
def _work(project: Project, step: Recorded) -> Iterator[Work]:
    assert step.recipe
    if step.derivation.built_in == "query":
        from cas.curation.query import query_work

        with query_work(project.store, step.settings["sql"]) as (work, _):
            yield work
    elif step.derivation.built_in:
        from cas.curation.filtering import filter_work

        yield filter_work(project.store, step.settings, filters_of(project, step))
    elif step.is_function:
        yield stored_step(step, {name: _version_of(name) for name in step.derivation.engine_versions})
    else:
        yield [moved(project, step, word) for word in step.recipe.command or ()]


def filters_of(project: Project, step: Recorded) -> dict[str, str]:
    """By role, the names of the inputs that only say what to drop. A pattern may fit more refs today."""
    inputs = step.recipe.inputs if step.recipe else {}
    found = {role: inputs.get(role, ("fixed", ""))[1] or role for role in step.derivation.filter_roles}
    if step.recipe and (patterns := list(filter(ref_names.is_pattern, step.recipe.without or ()))):
        from cas.curation.filtering import roles_without

        with contextlib.suppress(CasError):  # this store may have none of them
            found |= roles_without(project.store, patterns, step.recipe.options.get("salt"))
    return found


def _version_of(engine: str) -> str:
    return found.version if (found := Interpreter().installation.named(engine)) else "absent"


def stored_step(step: Recorded, engines: dict[str, str]) -> Step:
    """With the code that it had."""
    code = Code(Path.cwd(), interpreter := Interpreter())
    code.engines = engines
    return Step(step.derivation.config, code, interpreter, dict(os.environ), None, {})


def brings_its_python(project: Project, step: Recorded, work: Work, options: Asking) -> bool:
    """Working out a step's id runs its Python. That of someone else's step must not be a file that came with it."""
    if not step.is_foreign or step.is_function or step.derivation.built_in:
        return False
    from cas.derivations.command import Command

    assert isinstance(work, list)
    python = Command(work, [], {}, options).python
    own = [path for word in python if "/" in word and (path := path_in(project.top, word))]
    is_plain = len(python) == 1 or (python[0] == "/usr/bin/env" and len(python) == 2)
    return (
        not is_plain
        or any(project.tracked_at(project.top / path) for path in own)
        or bool(git_files.in_git(project.top, own))
    )
