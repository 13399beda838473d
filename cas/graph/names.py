"""The names of versions, of a step's outputs and of the paths in a folder. `cas.access.resolving` has the rest."""

import os
import re
import unicodedata
from collections.abc import Iterable
from typing import Protocol, Self, cast

from cas.errors import NotFoundError, command
from cas.graph import links, objects, ref_names, refs
from cas.graph.forms import Folder
from cas.graph.links import Relation
from cas.graph.origins import Origin, Origins, builds_of, inside, wholes_of
from cas.graph.refs import Version
from cas.graph.target import Target
from cas.store.catalogue.transaction import Transaction

_STEP_KINDS = ("derivation", "build")


class Result(Protocol):
    """What the API gives, and takes wherever it takes a NAME."""

    def as_name(self) -> str: ...


def as_name(name: object) -> str:
    if isinstance(name, Version):
        return Pinned.to(name.ref, name.subject, name.number)
    if isinstance(name, str):
        return name
    if not hasattr(name, "as_name"):
        raise TypeError(f"a NAME is a string or a result of cas, not a {type(name).__name__}")
    return cast(Result, name).as_name()


class Pinned(str):
    """A result of the API, as a NAME. It reads as its ref, and stands for one version wherever that has got to."""

    ref: str
    subject: str
    number: int | None

    @classmethod
    def to(cls, ref: str, subject: str, number: int | None = None) -> Self:
        pinned = cls(refs.short_name(ref))
        pinned.ref, pinned.subject, pinned.number = ref, subject, number
        return pinned


def is_full_id(name: str) -> bool:
    return len(name) == 64 and refs.is_hex(name)


def find_version(txn: Transaction, name: str) -> Version | None:
    """The version that `REF`, `REF@{N}` or `REF@{TIME}` names."""
    if isinstance(name, Pinned):
        return _pinned_version(txn, name)
    if version := ref_names.lookup(txn, name):
        return version
    match = re.fullmatch(r"([^:]+)@\{([^{}]+)\}", name)
    if match is None or (newest := _last_version(txn, match[1])) is None:
        return None
    if re.fullmatch("[0-9]{1,18}", match[2]):
        version = refs.version_at(txn, newest.ref, newest.number - int(match[2]))
    else:
        from cas.graph.dates import parse_moment

        version = refs.current_at(txn, newest.ref, parse_moment(match[2]))
    if version is None:
        raise NotFoundError(f"{newest.name} has no version @{{{match[2]}}}", command("log", newest.name))
    return version


def _last_version(txn: Transaction, name: str) -> Version | None:
    """A live ref goes before a removed one of the same name."""
    return ref_names.lookup(txn, name) or ref_names.lookup(txn, name, removed_too=True)


def _pinned_version(txn: Transaction, name: Pinned) -> Version | None:
    fitting = [version for version in refs.naming(txn, name.subject) if version.ref == name.ref]
    exact = [v for v in fitting if name.number in (v.number, *(number for number, _ in v.earlier_numbers))]
    return (exact or fitting)[-1] if fitting else None


def stored_target(txn: Transaction, id: str) -> Target:
    """A derivation's id stands for its newest build."""
    if (kind := objects.kind_of(txn, id) or "") not in _STEP_KINDS:
        return Target(id, kind)
    from cas.graph.kinds import build

    return Target(id, kind, build=id if kind == build.BuildRecord.object_kind else build.newest(txn, id)[0])


def outputs_of(txn: Transaction, step: Target) -> dict[str, str]:
    return {link.name: link.target for link in links.of(txn, step.subject, Relation.OUTPUT)}


def sole_output(txn: Transaction, target: Target) -> Target:
    """A step with one output stands for that."""
    outputs = outputs_of(txn, target) if target.is_step else {}
    return part_of(txn, target, next(iter(outputs))) or target if len(outputs) == 1 else target


def part_of(txn: Transaction, whole: Target, path: str) -> Target | None:
    """An entry of anything that is a folder as a file, whatever lies inside that, or a subfolder of a tree."""
    path = "/".join(part for part in path.split("/") if part not in ("", "."))
    if not path:
        return whole
    entry = next((x for x in links.named_from(txn, whole.id, Relation.FILE, path, 1) if x.name == path), None)
    if entry is not None:  # without reading the record of a large tree
        return _entry(txn, whole, path, entry.target)
    if not isinstance(form := whole.form(txn), Folder):
        return None
    if path in form.entries:
        return _entry(txn, whole, path, form.entries[path][0])
    if form.has_only_blobs:
        return _subfolder(txn, whole, path, form)
    outer = next((name for name in form.entries if path.startswith(f"{name}/")), None)
    return (
        None if outer is None else part_of(txn, _entry(txn, whole, outer, form.entries[outer][0]), path[len(outer) :])
    )


def _subfolder(txn: Transaction, whole: Target, path: str, form: Folder) -> Target | None:
    from cas.graph.kinds.tree import TreeRecord

    if (record := TreeRecord(dict(form.entries), list(form.empty_folders)).below(path)) is None:
        return None
    entry, files = _entry(txn, whole, path, record.id), (blob for blob, _ in record.files.values())
    partial = {o.build: o._replace(is_partial=True) for own in _made(txn, whole, files).values() for o in own}
    return entry._replace(kind=record.object_kind, unstored=record, origins=(*(entry.origins or ()), *partial.values()))


def _made(txn: Transaction, whole: Target, blobs: Iterable[str]) -> dict[str, Origins]:
    if not any(origin.is_partial for origin in whole.origins or ()):
        return {}
    from cas.graph.sightings import made_files

    return made_files(txn, blobs, whole.origins or ())


def _entry(txn: Transaction, whole: Target, path: str, id: str) -> Target:
    kind = objects.kind_of(txn, id) or ""
    if whole.is_step:
        return Target(id, kind, whole.version, (Origin(None, whole.build, path),), whole.build, path)
    output, origins = whole.output and f"{whole.output}/{path}", whole.use(txn).origins
    tree, above = whole.subfolder_of or (whole.id, "")
    within = tree, f"{above}/{path}".lstrip("/")
    return Target(
        id,
        kind,
        None,
        _made(txn, whole, [id]).get(id) or inside(origins, tree, path),
        whole.build,
        output,
        within=within,
    )


def name_of(txn: Transaction, id: str, origins: Origins = ()) -> str:
    """As it is named now; or else the start of its id."""
    return next(iter(names_of(txn, id, origins)), id[:12])


def names_of(txn: Transaction, id: str, origins: Origins = ()) -> list[str]:
    """Every NAME of an object but its id, the newest first. Given origins, only the names that agree with them."""
    builds, wholes = builds_of(origins), wholes_of(origins)
    names = [ref_names.label(txn, version) for version in reversed(refs.naming(txn, id)) if not version.removed]
    for relation, part, holder in links.to(txn, id, Relation.OUTPUT, Relation.PILE, Relation.WEIGHTS):
        if not origins or holder in (builds if relation is Relation.OUTPUT else wholes):
            names += [f"{name}:{part}" if part else name for name in names_of(txn, holder, origins)]
    for origin in () if names else (origin for origin in origins if not origin.is_partial and not origin.through):
        names += [f"{name}:{origin.place}" for name in (names_of(txn, origin.build) if origin.build else ())]
    return sorted(names, key=lambda name: "@{" in name)


def current_versions(txn: Transaction, prefix: str) -> list[Version]:
    if not prefix:
        return refs.all_current(txn)
    return [each for each in refs.all_current(txn) if each.name.startswith(unicodedata.normalize("NFC", prefix))]


def full_ref(txn: Transaction, name: str) -> str:
    """Of a ref that may have been removed."""
    if (newest := _last_version(txn, name)) is None:
        raise NotFoundError(f"there is no ref {name!r}", name_hint(txn, name))
    return newest.ref


def name_hint(txn: Transaction, name: str) -> str:
    """For a name that stands for nothing."""
    from difflib import get_close_matches

    if (gone := ref_names.lookup(txn, name, removed_too=True)) and gone.removed:
        return f"it was removed; `{command('restore', gone.name)}` brings it back"
    names, stem = refs.all_names(txn), os.path.splitext(name)[0]
    close = [known for known in names if f"/{stem}/" in f"/{known}/"] or get_close_matches(name, names, 1)
    return f"did you mean {' or '.join(close[:3])}? `cas ls` lists the refs" if close else "cas ls"
