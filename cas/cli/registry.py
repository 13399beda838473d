"""The commands, by the heading under which they are listed."""

import importlib
from types import ModuleType

COMMANDS = {
    "Everyday commands": (
        "init",
        "add",
        "ls",
        "log",
        "tag",
        "describe",
        "split",
        "export",
        "diff",
        "access-log",
        "help",
    ),
    "In a git repository": ("track", "status", "checkout", "repro"),
    "Curation": ("show", "grep", "filter", "query"),
    "Provenance": ("derive", "audit", "source", "engine", "stream", "prediction"),
    "Evaluation": ("scores", "compare", "judge", "label", "pairs"),
    "Remotes": ("remote", "push", "pull", "clone"),
    "Upkeep": ("du", "archive", "unarchive", "rm", "restore", "gc", "erase", "fsck"),
    "Plumbing": (
        "hash-object",
        "cat-file",
        "ls-tree",
        "rev-parse",
        "update-ref",
        "show-ref",
        "count-objects",
        "merge-lock",
    ),
}
FIRST = ("add", "ls", "show", "split", "export", "derive", "audit", "describe", "gc")
"""Those that `cas --help` explains."""
NAMES = [name for names in COMMANDS.values() for name in names]


def module_of(command: str) -> ModuleType:
    return importlib.import_module(f"cas.cli.commands.{command.replace('-', '_')}")
