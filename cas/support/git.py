"""Asking git."""

import os
from pathlib import Path


def git(folder: Path, *words: str, stdin: bytes = b"") -> bytes | None:
    """Its output; None if it fails, or is not installed."""
    import subprocess

    command = ["git", "--literal-pathspecs", "--no-optional-locks", "-c", "core.fsmonitor=false", *words]
    try:
        done = subprocess.run(command, cwd=folder, input=stdin, capture_output=True)
    except OSError:
        return None
    return None if done.returncode else done.stdout


def git_names(folder: Path, *words: str) -> list[str]:
    """For a command that ends each name with a NUL."""
    return list(filter(None, os.fsdecode(git(folder, *words) or b"").split("\0")))


def git_top(folder: Path) -> Path | None:
    return next((up for up in (folder, *folder.parents) if os.path.exists(f"{up}/.git")), None)
