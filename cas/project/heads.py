"""Which build each step has in this checkout. The lock decides, and then whatever was derived here since."""

from cas.derivations import recipes
from cas.graph import locked, objects, refs
from cas.graph.locked import Steps
from cas.project import versions
from cas.project.workspace import Project
from cas.store.catalogue.transaction import Transaction

_MOST_VERSIONS = 200


def _in_lock(project: Project) -> dict[str, str]:
    return {entry.ref: entry.build for entry in project.entries.values() if entry.build}


def own_builds(project: Project) -> dict[str, str]:
    """By ref. If git has changed the lock's builds, they and those above them are all that counts."""
    if project.own_builds is None:
        with project.store.read() as txn:
            known, now = locked.steps_of(txn, project.top), _in_lock(project)
            held = [build for build in now.values() if objects.exists(txn, build)]
        project.own_builds = own = dict(known.own) if known.locked == now else {}
        for build in () if known.locked == now else versions.builds_above(project.store, held):
            with project.store.read() as txn:
                own.update(
                    {} if not (recipe := recipes.recall(txn, build)) or recipe.ref in own else {recipe.ref: build}
                )
        own |= {ref: build for ref, build in now.items() if build in held and (known.locked != now or ref not in own)}
    return project.own_builds


def build_of(project: Project, ref: str) -> str | None:
    """Of a step that nothing here has asked for: its last version that was built on this checkout's steps."""
    own = own_builds(project) if project.entries else {}
    with project.store.read() as txn:
        version = refs.current(txn, full := refs.ROOTS + ref)
        if ref in own and objects.exists(txn, own[ref]) and (version or not refs.newest(txn, full)):
            return own[ref] if not version or version.build else None
        if not (version and version.build and own):
            return version.build if version else None
        builds = [v.build for v in refs.history(txn, full)[:_MOST_VERSIONS] if v.build and not v.removed]

    def fits(txn: Transaction, build: str) -> bool:
        return (recipe := recipes.recall(txn, build)) is None or own.get(recipe.ref, build) == build

    fitting = (b for b in builds if all(project.store.read_each(fits, versions.builds_above(project.store, [b]))))
    return next(fitting, version.build)


def remember(project: Project, before: dict[str, str], derived: dict[str, str]) -> None:
    """`before` is what `own_builds` gave ahead of any change to the lock."""
    steps = Steps(_in_lock(project), before | derived)
    with project.store.read() as txn:
        is_known = locked.steps_of(txn, project.top) == steps
    if not is_known and project.store.writable:
        with project.store.write() as txn:
            locked.note_steps(txn, project.top, steps)
    project.own_builds = steps.own
