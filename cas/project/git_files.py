"""Keeping tracked paths out of git, and having git merge the lock by its entries."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Collection
from pathlib import Path

from cas.errors import ConflictError
from cas.formats.output import writing
from cas.store.project import LOCK_NAME
from cas.support.git import git, git_names, git_top
from cas.support.paths import is_within
from cas.support.reporting import Reporter

_BEGIN, _END = b"# tracked by cas", b"# end of what cas tracks"
_DRIVER = "merge.cas-lock.driver"


def in_git(top: Path, paths: Collection[str]) -> list[str]:
    """The files at or below these paths that git tracks."""
    return git_names(top, "ls-files", "-z", "--", *paths) if paths and git_top(top) else []


def committed(top: Path, paths: Collection[str]) -> set[str]:
    """Those of some files that git has as they are."""
    known = in_git(top, paths)
    return set(known).difference(git_names(top, "ls-files", "-zm", "--", *known) if known else ())


def refuse_if_in_git(top: Path, paths: Collection[str]) -> None:
    if found := in_git(top, paths):
        tops = (os.path.relpath(top / p) for p in paths if any(is_within(name, p) for name in found))
        raise ConflictError(
            f"git tracks {found[0]}", f"take it out of git, and keep the file: git rm -r --cached {shlex.join(tops)}"
        )


def _pattern(path: str) -> bytes:
    return os.fsencode("/" + re.sub(r"[\\*?\[]| $", r"\\\g<0>", path))


def set_ignored(top: Path, added: Collection[str], dropped: Collection[str] = ()) -> None:
    """Our lines are sorted, as the lock is, so that two branches seldom add theirs at the same place."""
    file = top / ".gitignore"
    text = file.read_bytes() if file.is_file() else b""
    lines, ending = text.splitlines(), b"\r\n" if b"\r\n" in text else b"\n"
    if _BEGIN not in lines or _END not in lines[lines.index(_BEGIN) :]:
        lines += [b""] * bool(lines) + [_BEGIN, _END]
    start = lines.index(_BEGIN) + 1
    stop = lines.index(_END, start)
    lines[start:stop] = sorted({*lines[start:stop], *map(_pattern, added)} - set(map(_pattern, dropped)))
    if (new := ending.join([*lines, b""])) != text:
        with writing(file) as stream:
            stream.write(new)


def teach_merging(top: Path, reporter: Reporter) -> None:
    """In this clone alone. Without it, git's own merge fails only where both sides add entries at one place."""
    if not (git_top(top) and (place := git(top, "rev-parse", "--git-path", "info/attributes"))):
        return
    driver = f"{shlex.quote(sys.executable)} -m cas merge-lock %O %A %B || git merge-file %A %O %B"
    if (old := git(top, "config", "--local", _DRIVER)) != os.fsencode(f"{driver}\n"):
        git(top, "config", "--local", _DRIVER, driver)
    file, prefix = top / os.fsdecode(place.rstrip(b"\n")), os.path.relpath(top / ".gitignore", git_top(top))
    wanted = [f"{LOCK_NAME} merge=cas-lock", *([] if re.search(r"\s", prefix) else [f"/{prefix} merge=union"])]
    with contextlib.suppress(OSError):
        lines = file.read_text().splitlines() if file.exists() else []
        if not set(wanted) <= set(lines):
            with writing(file) as stream:
                stream.write("\n".join([*dict.fromkeys(lines + wanted), ""]).encode())
    if old is None:
        reporter.notice(f"git now merges {LOCK_NAME} by its entries in this clone")
        if git(top, "check-ignore", "-q", LOCK_NAME) is not None:
            reporter.notice(f"warning: git ignores {LOCK_NAME}; `git add -f {LOCK_NAME}` commits it all the same")
