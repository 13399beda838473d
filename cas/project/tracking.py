"""`track`, and keeping the lock's entries current as `add` and `derive` run."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cas.access.default_names import default_name, source_path
from cas.access.intake import Added, Staged
from cas.access.planning import AddOptions, Item, asked_fields, plan, read_options
from cas.derivations import recipes
from cas.derivations.step import Derived
from cas.errors import CasError, UsageError, command
from cas.files.folders import gather, is_executable
from cas.formats import detect
from cas.formats.blocks import RowSource
from cas.formats.checkpoints import is_index
from cas.formats.input import Input
from cas.formats.lockfile import Entry, path_fault
from cas.graph import links, locked, names, objects, refs
from cas.graph.kinds.derivation import DerivationRecord
from cas.graph.kinds.tree import tree_files
from cas.graph.links import Relation
from cas.identity.formulas import blob_id_of
from cas.operations.add import add_items
from cas.project import git_files, heads
from cas.project.workspace import Project
from cas.store.contents import RowList
from cas.store.project import LOCK_NAME, overlap, path_in
from cas.support.paths import StrPath, is_within

Group = Sequence[Input | RowSource]


class Tracked(NamedTuple):
    path: str
    """From the top of the project."""
    entry: Entry
    added: Added | None = None
    """None for a step's output."""


def track(project: Project, given: Sequence[StrPath], options: AddOptions) -> list[Tracked]:
    paths = list(dict.fromkeys(map(project.path_of, given)))
    if options.get("name") and paths[1:]:
        raise UsageError("each path gets a ref of its own", "give --name with one path")
    paths = [next((p for p, e in project.entries.items() if path == f"{p}/{e.manifest}"), path) for path in paths]
    for path in paths:
        _refuse_unfit(project, path, paths)
    git_files.refuse_if_in_git(project.top, paths)
    is_plain = not any(value for key, value in options.items() if key != "message")
    made = {path: entry for path in paths if is_plain and (entry := _as_output(project, path))}
    files = {path: Input(os.path.relpath(project.top / path)) for path in paths if path not in made}
    items = [_plan(project, path, file, options) for path, file in files.items()]
    staged = add_items(project.store, items, options) if items else []
    stored = {
        path: Tracked(path, _entry(project, path, file, each, options), each.added)
        for (path, file), each in zip(files.items(), staged, strict=True)
    }
    tracked = [stored.get(path) or Tracked(path, made[path]) for path in paths]
    named = {path: each for (path, file), each in zip(files.items(), staged, strict=True) if file.path}
    tracked = [new for each in tracked for new in _with_files(project, each, named.get(each.path), options)]
    git_files.set_ignored(project.top, [each.path for each in tracked])
    _write(project, {each.path: each.entry for each in tracked})
    git_files.teach_merging(project.top, project.store.reporter)
    return tracked


def _with_files(project: Project, manifest: Tracked, staged: Staged | None, options: AddOptions) -> list[Tracked]:
    """The folder of the files that its rows name is tracked too; or in its place, if it lies among them."""
    if not (staged and staged.attacher and (place := staged.attacher.folder())):
        return [manifest]
    if (folder := project.path_in(place)) in (None, "."):
        raise UsageError(
            f"{manifest.path} is added, and cannot be tracked: "
            f"its files lie {'all over' if folder else 'outside'} the project",
            "move them into one folder of it",
        )
    assert folder
    root = project.path_of(given) if (given := options.get("root")) else manifest.entry.root
    if not manifest.path.startswith(f"{folder}/"):
        own = manifest._replace(entry=manifest.entry._replace(files=folder, root=root))
        return [own, *([] if project.tracked_at(place) else track(project, [place], AddOptions()))]
    _refuse_unfit(project, folder, [])
    git_files.refuse_if_in_git(project.top, [folder])
    entry = manifest.entry._replace(manifest=manifest.path[len(folder) + 1 :], root=root)
    item = _plan(project, folder, file := Input(os.path.relpath(place)), options, entry)
    [again] = add_items(project.store, [item], options)
    return [Tracked(folder, _entry(project, folder, file, again, options, entry), manifest.added)]


def untrack(project: Project, given: Sequence[StrPath]) -> list[str]:
    paths = project.chosen(list(given))
    project.write(dict.fromkeys(paths))
    git_files.set_ignored(project.top, (), paths)
    return paths


def _refuse_unfit(project: Project, path: str, others: list[str]) -> None:
    if fault := path_fault(path) or (path in (LOCK_NAME, ".gitignore") and "belongs in git"):
        raise UsageError(f"{path} {fault}", "track the files and folders that hold data")
    if not path.isprintable() and any(char < " " or "\ud800" <= char <= "\udfff" for char in path):
        raise UsageError(f"the name of {path} has a control character, or is not UTF-8", "rename it")
    file = Input(project.top / path)
    if not (file.path or file.folder):
        raise UsageError(f"{path} is neither a file nor a folder")
    for other in (other for other in (*project.entries, *others) if other != path and overlap(path, other)):
        inner, outer = sorted((path, other), key=len, reverse=True)
        way = command("add", os.path.relpath(project.top / outer)) if other == outer else None
        raise UsageError(
            f"{inner} lies in {outer}, and only one of them can be tracked",
            way or command("track", "--stop", os.path.relpath(project.top / inner)),
        )


def add(project: Project, groups: Sequence[Group], options: AddOptions) -> list[Added]:
    """As without a lock; but a tracked path keeps its ref and its bytes, and its entry follows."""

    def tracked(group: Group) -> tuple[str, Input] | None:
        place = isinstance(file := group[0], Input) and not group[1:] and (file.path or file.folder)
        path = path_in(project.top, place) if place else None
        for folder in (
            each for each, entry in project.entries.items() if entry.manifest and path == f"{each}/{entry.manifest}"
        ):
            return folder, Input(os.path.relpath(project.top / folder))
        return (path, file) if isinstance(file, Input) and path and path in project.entries else None

    found = list(map(tracked, groups))
    for path in (each[0] for each in found if each and project.entries[each[0]].build is None):
        with project.store.read() as txn:
            placed = locked.placed_in(txn, project.top).get(path)
        if placed not in (None, project.entries[path].bytes_id):
            project.store.reporter.notice(f"warning: git had changed the entry of {path}, which this replaces")
    items = [
        _plan(project, *each, options) if each else plan(project.store, list(group), options)
        for group, each in zip(groups, found, strict=True)
    ]
    staged, changes = add_items(project.store, items, options), {}
    for (path, file), each in ((at, each) for at, each in zip(found, staged, strict=True) if at):
        old, new = project.entries[path], _entry(project, path, file, each, options)
        # The same file under a second name is still what the lock says.
        changes[path] = old if old.bytes_id == new.bytes_id and (old.ref != new.ref or old.build) else new
    if changes:
        _write(project, changes)
        _add_companions(project, changes)
    return [each.added for each in staged]


def _add_companions(project: Project, changed: dict[str, Entry]) -> None:
    """A manifest and the folder of its files change together."""
    for path, entry in list(project.entries.items()):
        folders = project.tracked_at(project.top / entry.files) if entry.files else []
        project.forget_files()
        if path in changed and (edited := [x for x in folders if project.look(x) and not project.is_clean(x)]):
            add_again(project, edited)
        elif path not in changed and changed.keys() & set(folders) and project.look(path):
            add_again(project, [path])


def add_again(project: Project, paths: Sequence[str]) -> list[Added]:
    groups = [[Input(os.path.relpath(project.top / path))] for path in paths]
    project.forget_files()
    return add(project, groups, AddOptions())


def _plan(project: Project, path: str, file: Input, options: AddOptions, entry: Entry | None = None) -> Item:
    store, old = project.store, entry or project.entries.get(path)
    old, own = None if old is None or old.build else old, AddOptions(**options)
    own["name"] = options.get("name") or (old.ref if old else _ref_from(project, file))
    own["exclude"] = _excluded(project, path, options)
    is_asked = asked_fields(options).given or any(read_options(options))
    was_bytes = bool(old and old.rows is None) or (project.top / path / "dataset_dict.json").is_file()
    if is_index(path) or (was_bytes and not is_asked and file.path and detect.format_of(path)):
        own["blob"] = True
    own["root"] = options.get("root") or (project.top / old.root if old and old.root else None)
    if old and old.manifest:
        gather(file, own["exclude"])
    item = plan(store, [file.inside(old.manifest) if old and old.manifest else file], own, is_bytes=was_bytes)
    item.tracked = file
    return item


def _ref_from(project: Project, file: Input) -> str | None:
    """One that was added from this path under another name. None for the default."""
    source = source_path(project.store, file.path or file.folder or Path())
    with project.store.read() as txn:
        named = [v.name for v in refs.all_current(txn, refs.ROOTS) if v.source == source and v.kind != "run"]
    return named[0] if len(named) == 1 and named != [default_name(source, file.folder)] else None


def _excluded(project: Project, path: str, options: AddOptions) -> tuple[str, ...]:
    given, old = options.get("exclude") or (), project.entries.get(path)
    return (given,) if isinstance(given, str) else tuple(given) or (old.exclude if old else ())


def _entry(
    project: Project, path: str, file: Input, staged: Staged, options: AddOptions, old: Entry | None = None
) -> Entry:
    added, saved, old = staged.added, staged.file, old or project.entries.get(path)
    assert saved
    return Entry(
        added.ref,
        added.id,
        added.rows,
        saved.size,
        None if saved.id == added.id else saved.id,
        executable=bool(file.path and is_executable(file.path)),
        exclude=_excluded(project, path, options) if file.folder else (),
        **{key: getattr(old, key) for key in ("manifest", "files", "root") if old and added.files},
    )


def _write(project: Project, changes: dict[str, Entry]) -> None:
    before = heads.own_builds(project)
    project.write(changes)
    heads.remember(project, before, {entry.ref: entry.build for entry in changes.values() if entry.build})
    with project.store.write() as txn:
        locked.hold_again(txn, (id for entry in changes.values() for id in (entry.id, entry.bytes_id, entry.subject)))


def _as_output(project: Project, path: str) -> Entry | None:
    """If a ref names a build that wrote just these bytes there."""
    with project.store.read() as txn:
        steps = [version for version in refs.all_current(txn, refs.ROOTS) if version.build]
        outputs = [(v, link.name) for v in steps for link in links.of(txn, v.subject, Relation.OUTPUT)]
    parts = path.split("/")
    endings = ["/".join(parts[at:]) for at in range(len(parts))]
    for version, output in sorted(outputs, key=lambda each: each[0].time, reverse=True):
        for ending in (each for each in endings if is_within(each, output)):
            if entry := _output_entry(project, path, version.name, version.subject, ending):
                return entry
    return None


def _output_entry(project: Project, path: str, ref: str, build: str, output: str) -> Entry | None:
    """None unless the working file is that output."""
    with project.store.read() as txn:
        if (part := names.part_of(txn, names.stored_target(txn, build), output)) is None:
            return None
        rows = objects.find_contents_as(txn, part.id, RowList)
        file = blob_id_of(digest) if rows and (digest := part.record(txn).bytes_digest()) else None
    if (index := project.look_at(project.top / path, None)) is None or index.id != (file or part.id):
        return None
    return Entry(ref, part.id, rows and rows.rows, index.size, file, build, output, index.is_executable)


def after_derive(project: Project, derived: Derived) -> None:
    """The entries of its outputs and of the files that it was given follow. Call it in the step's folder."""
    project.forget_files()
    ref, build = derived.ref, derived.build
    heads.remember(project, heads.own_builds(project), {ref: build})
    with project.store.read() as txn:
        recipe = recipes.recall(txn, build, ref)
        assert recipe
        code = objects.load_as(txn, derived.id, DerivationRecord).code
        given = [
            *(name for how, name in recipe.inputs.values() if how == "path"),
            *(tree_files(txn, code) if code else ()),
        ]
        followed = {recipes.split_name(name)[0] for how, name in recipe.inputs.values() if how == "name"}
        parted = [
            p
            for p, e in project.entries.items()
            if e.ref in followed and (v := refs.current(txn, e.full_ref)) and v.subject != e.subject
        ]
    for path in parted:
        project.store.reporter.notice(
            f"warning: the ref {project.entries[path].ref} is not the version of {path} that {LOCK_NAME} names; "
            "`cas checkout` moves it there"
        )
    changes, touched, copied_to = {}, [path for each in given for path in project.tracked_at(each)], recipe.copy_to
    for output in derived.outputs if copied_to else ():
        place = path_in(project.top, Path(copied_to or "", output))
        for path in project.tracked_at(Path(copied_to or "", output)):
            inner = output + path.removeprefix(place or "") if place is not None and is_within(path, place) else None
            if inner and (entry := _output_entry(project, path, ref, build, inner)):
                changes[path] = entry
            else:
                touched.append(path)
    if any(project.entries[path] != entry for path, entry in changes.items()):
        _write(project, changes)
    for path in dict.fromkeys(touched):
        if path not in changes and project.look(path) and not (project.is_clean(path) or project.is_left_over(path)):
            try:
                if project.entries[path].build:
                    raise CasError(f"it is not what {project.entries[path].ref} gave")
                add_again(project, [path])
            except CasError as error:
                project.store.reporter.notice(f"warning: {LOCK_NAME} keeps its entry for {path}: {error.message}")
