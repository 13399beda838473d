"""Which of the things that a step touched can change its outputs, and so become notes."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from cas.derivations.watching import places
from cas.derivations.watching.activity import Activity, Found, ancestors
from cas.derivations.watching.agent import log
from cas.derivations.watching.digests import is_file
from cas.derivations.watching.notes import ABSENT, PATH_SORTS, UNPINNED, Note, Notes, Sort
from cas.derivations.watching.present import Present, listing_digest, matches_of
from cas.support.paths import is_within

_SITE = re.compile(r"(.*?/(?:site|dist)-packages)/(.+)")
_COMPILED = re.compile(r"__pycache__/([^/.]+)\.[^/]+\.pyc$")
# Python runs these as it starts, whatever the step is.
_AT_START_UP = re.compile(r"[^/]*\.pth$|_distutils_hack/|_virtualenv\.py|__editable__")
_HUB = re.compile(r"(.*)/(models|datasets|spaces)--([^/]+)(?:/snapshots/([0-9a-f]{40})|/refs/(.+))?")
_PREPARED = re.compile(r"/([^/]+)/[^/]+/[\d.]+/([0-9a-f]{40})/")


def notes_of(activity: Activity, present: Present, free: Collection[str], engines: Collection[str]) -> Notes:
    """`free` are folders and files whose reads do not count. The id has the versions of the `engines` already."""
    items = sorted(set(_Noting(activity, present, free).notes()))
    items = [note for note in items if note.sort != Sort.DISTRIBUTION or note.name not in engines]
    paths = [note.name for note in items if note.sort in PATH_SORTS]
    roots = {name: root for name, root in present.places.roots.items() if any(is_within(p, root) for p in paths)}
    return Notes(items, roots)


class _Noting:
    def __init__(self, activity: Activity, present: Present, free: Collection[str]) -> None:
        self._activity, self._present, self._places = activity, present, present.places
        self._free = tuple(f"{form.rstrip('/')}/" for path in free for form in (path, os.path.realpath(path)))
        self._store = str(present.store.path)
        folders = {os.path.dirname(path) for path, found in activity.found.items() if found.signature != log.ABSENT}
        folders |= {os.path.dirname(path) for path in (*activity.made, *activity.written, *free)}
        self._prefixes = places.python_prefixes(folders)
        self._on_the_way = folders.union(*map(ancestors, folders), [self._places.folder, self._places.home])
        """Programs look at each folder above a path that they use. That it is there follows from the rest."""

    def notes(self) -> Iterator[Note]:
        activity, present = self._activity, self._present
        installed: dict[str, set[str]] = defaultdict(set)
        on_hub, others = [], {}
        for path, found in activity.found.items():
            if found.signature == log.NOT_TAKEN and (match := _SITE.match(path)):
                installed[match[1]].update(() if places.is_agent(path) else [_COMPILED.sub(r"\1.py", match[2])])
            elif "--" in path and (match := _HUB.match(path)) and self._is_hub(match):
                on_hub.append(match)
            else:
                others[path] = found
        present.digests.expect(path for path, found in others.items() if is_file(found.signature))
        by_path = [note for path, found in others.items() for note in self._of_path(path, found)]
        yield from by_path
        yield from self._of_folders()
        yield from (note for site, files in installed.items() for note in self._of_site(site, files))
        yield from (present.note(Sort.DISTRIBUTION, name) for name, _ in activity.said[log.DISTRIBUTION])
        yield from (Note(Sort.VALUE, name) for name, _ in activity.said[log.VALUE])
        yield from self._of_hub(on_hub)
        yield from (present.note(Sort(sort), path) for sort, path in activity.not_here_either)
        yield from self._of_variables([note.name for note in by_path if note.sort == Sort.FILE])
        for address in activity.addresses():
            if not places.is_service(address):
                yield Note(Sort.ADDRESS, address, present.network or UNPINNED)
        yield from (Note(Sort.UNSEEN, cause) for cause, _ in activity.said[log.UNSEEN])

    def _is_free(self, path: str) -> bool:
        return f"{path}/".startswith(self._free) or is_within(path, self._store)

    def _is_quiet(self, path: str, was_read: bool = False) -> bool:
        return self._places.is_system(path) or places.is_interpreter(path, self._prefixes, was_read=was_read)

    def _of_path(self, path: str, found: Found) -> Iterator[Note]:
        (action, signature), present = found, self._present
        folder, name = os.path.split(path)
        if path == f"{self._store}/lock" and action == log.READ:
            yield Note(Sort.UNSEEN, "it opened the store, where it may have read anything; give it data with --in")
        if action == log.NAME and signature == log.ABSENT and log.is_pattern(path) and not self._is_no_data(path):
            yield present.note(Sort.PATTERN, path)
            matches = (match for match in matches_of(path) if not self._is_free(match))
            yield from (present.note(Sort.FILE, match) for match in matches if not self._activity.is_own(match))
        if self._is_free(path) or (action == log.NAME and not is_file(signature)):
            return
        if folder in self._places.search_path:
            # Which program a name stands for depends on PATH, so it is noted by that name.
            yield present.note(Sort.PROGRAM, name)
            if (program := present.which(name)) and (program == path or signature == log.ABSENT):
                yield from self._if_changed(path, signature) if program == path else ()
                return
        if self._is_quiet(path, is_file(signature) and (action != log.GLANCE or name.endswith(".py"))):
            return
        if action == log.RUN or (is_file(signature) and places.PYTHON_NAME.fullmatch(name)):
            if not self._is_quiet(os.path.realpath(path), was_read=True) and not places.PYTHON_NAME.fullmatch(name):
                yield from self._if_changed(path, signature) or [present.note(Sort.PROGRAM, path)]
            elif action == log.RUN and (note := present.note(Sort.PROGRAM, path)).is_outside_data:
                yield note
        elif self._places.is_cache(path) and not self._is_module(folder, name):
            if (
                path.startswith(self._places.datasets_cache)
                and (match := _PREPARED.search(path))
                and is_file(signature)
            ):
                yield Note(Sort.HUB, f"hf://datasets/{match[1].replace('___', '/')}@{match[2]}", match[2])
        elif signature == log.ABSENT:
            yield from self._of_absent(path)
        elif signature == log.FOLDER:
            if not os.path.isdir(path):
                yield from () if action == log.GLANCE else self._if_changed(path, signature)
            elif path not in self._on_the_way or os.path.islink(path):
                yield present.note(Sort.PLACE, path)
        elif signature == log.SPECIAL:
            if action == log.READ and not self._is_quiet(os.path.realpath(path)):
                yield Note(Sort.UNSEEN, f"it read {path}, which is a pipe or a device")
        elif action == log.READ or not (path in self._activity.made or path in self._activity.written):
            # Python reads a module's compiled copy once it has looked at the source.
            sort = Sort.GLANCE if action == log.GLANCE and not name.endswith(".py") else Sort.FILE
            note = present.note(sort, path)
            yield from self._if_changed(path, signature) or [note]

    def _is_module(self, folder: str, name: str) -> bool:
        return name.endswith((".py", ".so")) and not self._activity.imported.isdisjoint(
            [folder, f"{folder}/{name.partition('.')[0]}"]
        )

    def _if_changed(self, path: str, signature: str) -> list[Note]:
        before, after = (facts.split() for facts in (signature, log.signature(path)))
        if before[:2] + before[3:] == after[:2] + after[3:]:  # a new link or mode changes only the third
            return []
        return [Note(Sort.UNSEEN, f"it read {path}, which changed before it ended and is not --untracked")]

    def _of_absent(self, path: str) -> Iterator[Note]:
        if not self._activity.is_own(path):
            yield Note(Sort.PLACE, path, ABSENT)
        elif os.path.isfile(path) or not (
            os.path.exists(path) or self._activity.is_own(os.path.dirname(path)) or self._places.is_temporary(path)
        ):
            yield self._present.note(Sort.CACHE, path)  # the next run may find one, such as SQLite's log, and read it

    def _of_folders(self) -> Iterator[Note]:
        activity = self._activity
        for folder, names in (activity.searched | activity.listed).items():
            if not (self._is_no_data(folder) or log.is_installed(folder) or _HUB.match(folder)):
                yield Note(Sort.LISTING, folder, listing_digest(names))
        for path in activity.imported:
            if not (self._is_free(path) or self._is_quiet(path) or activity.is_own(os.path.dirname(path))):
                yield self._present.note(Sort.MODULE, path)
        for folder, found in activity.found.items():
            if found == (log.NAME, log.FOLDER) and self._was_read_unseen(folder):
                files = [f"{inner}/{name}" for inner, _, names in os.walk(folder) for name in names]
                yield from (self._present.note(Sort.LISTING, inner) for inner, _, _ in os.walk(folder))
                yield from (self._present.note(Sort.FILE, file) for file in files)

    def _was_read_unseen(self, folder: str) -> bool:
        """A folder that a function names, and in which Python itself used nothing, went to a native library."""
        return not (self._is_no_data(folder) or folder in self._on_the_way or folder in self._activity.listed)

    def _is_no_data(self, folder: str) -> bool:
        return self._is_free(folder) or self._is_quiet(folder) or self._places.is_cache(folder)

    def _of_site(self, site: str, files: set[str]) -> Iterator[Note]:
        files = {file for file in files if not _AT_START_UP.match(file) and os.path.isfile(f"{site}/{file}")}
        if not files:
            return
        owners, strays = self._present.installation_in(site).owners(files)
        prefix = "" if self._present.installation.has_folder(site) else f"{site}/"
        yield from (self._present.note(Sort.DISTRIBUTION, prefix + owner.name) for owner in owners)
        for path in (f"{site}/{file}" for file in strays if not self._places.is_system(site)):
            yield from () if self._is_free(path) else [self._present.note(Sort.FILE, path)]

    def _is_hub(self, match: re.Match[str]) -> bool:
        """As opposed to a folder of the user's with such a name."""
        repository = match.string[: match.end(3)]
        return self._places.is_cache(repository) or os.path.isdir(f"{repository}/snapshots")

    def _of_hub(self, matches: Iterable[re.Match[str]]) -> Iterator[Note]:
        by_ref, by_commit = set(), set()
        for match in (match for match in matches if not self._is_free(match.string) and os.path.isfile(match.string)):
            cache, sort, name, commit, ref = match.groups()
            short = name if sort == "models" else f"{sort}/{name}"
            is_usual = cache == self._places.hub_cache
            repository = f"hf://{short.replace('--', '/')}" if is_usual else match.string[: match.end(3)]
            if ref:
                by_ref.add((repository, (note := self._present.note(Sort.HUB, f"{repository}@{ref}")).state))
                yield note
            elif commit:
                by_commit.add((repository, commit))
        yield from (Note(Sort.HUB, f"{repository}@{commit}", commit) for repository, commit in by_commit - by_ref)

    def _of_variables(self, files: list[str]) -> Iterator[Note]:
        """Under other search paths, the same files may be unchanged and yet not be the ones that are found."""
        libraries = tuple(
            f"{f.rstrip('/')}/" for f in self._places.variables.get("LD_LIBRARY_PATH", "").split(":") if f
        )
        names = {name for name, _ in self._activity.said[log.VARIABLE]}
        names |= {"PYTHONPATH"} if self._prefixes and self._activity.watcher != "function" else set()
        names |= {"LD_LIBRARY_PATH"} if any(file.startswith(libraries) for file in files) else set()
        return (self._present.note(Sort.VARIABLE, name) for name in names)
