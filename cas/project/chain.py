"""What a recorded step's inputs stand for today, and which steps and tracked files they come from."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cas.access.resolving import resolve_data
from cas.datasets.ingest.seen import datasets_read_from
from cas.derivations.inputs import Found, InStore, as_consumed
from cas.derivations.recipes import split_name
from cas.formats.input import Input
from cas.graph import links, objects, ref_names, refs
from cas.graph.kinds.tree import tree_files
from cas.graph.links import Relation
from cas.graph.origins import Origins, builds_of, wholes_of
from cas.identity.formulas import blob_id_of
from cas.project import heads, steps, versions
from cas.project.steps import Recorded
from cas.project.workspace import Project
from cas.store.project import overlap


class Needs(NamedTuple):
    steps: list[Recorded]
    paths: list[str]
    """Those that are tracked, and that no step writes."""
    added: dict[str, Path]
    """The refs that were added from a step's output, each with that file."""


def _by_role(project: Project, step: Recorded) -> dict[str, tuple[str, str]]:
    given = dict(step.recipe.inputs) if step.recipe else dict.fromkeys(step.record.inputs, ("fixed", ""))
    return {role: ("name", name) for role, name in steps.filters_of(project, step).items()} | given


def _place(project: Project, step: Recorded, path: str) -> Path:
    return Path(os.path.normpath(steps.folder_of(project, step) / steps.moved(project, step, path)))


def needs_of(project: Project, step: Recorded) -> Needs:
    store, found = project.store, Needs([], [], {})

    def makers(origins: Origins, places: list[Path] | None) -> Iterator[Recorded]:
        for build in builds_of(origins):
            maker = steps.as_now(project, build)
            written = steps.places_of(project, maker)
            if any(places is None or any(overlap(str(one), str(other)) for other in places) for one in written):
                yield maker

    places: list[Path] = []
    for role, (how, given) in _by_role(project, step).items():
        origins = consumed.origins if (consumed := step.record.inputs.get(role)) else ()
        if how == "path":
            places.append(place := _place(project, step, given))
            found.steps.extend(makers(origins, [place]))
        elif how == "name":
            ref = split_name(given)[0]
            with store.read() as txn:
                version = refs.current(txn, refs.ROOTS + ref)
                made = [steps.recorded(txn, build) for build in (() if version else builds_of(origins))]
            made = [above] if (above := steps.named(project, ref)) else made
            found.steps.extend(each for each in made if each.ref == ref)
            places += [project.top / path for path, e in project.entries.items() if e.ref == ref and not e.build]
            if version and version.source and builds_of(version.origins):
                source = store.path.parent / version.source
                found.steps.extend(writers := list(makers(version.origins, [source])))
                found.added.update({ref: source} if writers and not project.tracked_at(source) else {})
    if step.recipe and step.derivation.code:
        with store.read() as txn:
            code = [_place(project, step, path) for path in tree_files(txn, step.derivation.code)]
        found.steps.extend(makers(step.record.code_origins, code))
        places += code if project.entries else ()
    found.steps.extend(makers(step.record.read_origins, None))
    for path in dict.fromkeys(path for place in places for path in project.tracked_at(place)):
        entry = project.entries[path]
        found.steps.extend(filter(None, [steps.named(project, entry.ref) if entry.build else None]))
        found.paths.extend(() if entry.build else [*project.tracked_at(project.top / (entry.files or path)), path])
    return found._replace(
        paths=list(dict.fromkeys(found.paths)),
        steps=list({each.ref: each for each in found.steps if each.ref != step.ref}.values()),
    )


class ChangedError(Exception):
    """An input is not what it was, and only storing it would tell what it is."""


def inputs_now(project: Project, step: Recorded, *, only_looks: bool) -> dict[str, Found | InStore | str | Path]:
    """If it `only_looks`, they are all `Found`."""
    inputs: dict[str, Found | InStore | str | Path] = {}
    for role, (how, given) in _by_role(project, step).items():
        with project.store.read() as txn:
            then = as_consumed(txn, step.record, role) if role in step.record.inputs else None
        if how == "name" and (name := _name_now(project, step, given, then)):
            salt = step.recipe and step.recipe.options.get("salt")
            inputs[role] = Found(given, resolve_data(project.store, name, salt)) if only_looks else InStore(name)
        elif how == "path" and then:
            place = _place(project, step, given)
            is_same = _is_as_consumed(project, place, then)
            if only_looks and not is_same:
                raise ChangedError(f"input {role}, {given}, {'has changed' if place.exists() else 'is missing'}")
            inputs[role] = then._replace(name=given, path=place) if only_looks else place
        elif how == "address" and not only_looks:
            inputs[role] = given
        elif then:
            inputs[role] = then
    return inputs


def _name_now(project: Project, step: Recorded, name: str, then: Found | None) -> str | None:
    """None if it stays what it was: the ref is the step's own, or was never in this store."""
    ref, part = split_name(name)
    entry = next((entry for entry in project.entries.values() if entry.ref == ref and not entry.build), None)
    with project.store.read() as txn:
        if entry and (version := versions.version_of(txn, entry.full_ref, entry.id)):
            return ref_names.label(txn, version) + part
        is_known = ref_names.lookup(txn, ref, removed_too=True) is not None
    if ref != step.ref and (build := heads.build_of(project, ref)):
        with project.store.read() as txn:
            version = versions.version_of(txn, refs.ROOTS + ref, build)
            if version or (then and build not in builds_of(then.target.origins or ())):
                return (ref_names.label(txn, version) if version else build) + part
    if entry and then and entry.id not in (then.target.id, *wholes_of(then.target.origins or ())):
        raise ChangedError(f"the lock has another version of {ref}")
    return name if is_known and ref != step.ref else None


def _is_as_consumed(project: Project, place: Path, then: Found) -> bool:
    index, id = project.look_at(place), then.target.id
    entry = project.entries.get(os.path.relpath(place, project.top))
    if index is None:  # in a clone, what nobody has checked out or built yet has not changed
        return (
            id in (entry.id, entry.file)
            if entry
            else bool(builds_of(then.target.origins or ()) or project.tracked_at(place))
        )
    if index.id == id:
        return True
    with project.store.read() as txn:
        if then.target.kind != "dataset" or not place.is_file():
            return False
        saved = links.targets(links.of(txn, id, Relation.SAVED_AS))
        if index.id in (blob_id_of(objects.load(txn, id).bytes_digest() or ""), *saved):
            return True
    digest = Input(place).digest()
    with project.store.read() as txn:
        return id in datasets_read_from(txn, digest)
