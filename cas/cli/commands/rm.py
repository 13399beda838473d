"""It deletes nothing itself, and whatever a live object needs stays. If the newest version is removed, the one before
becomes current. `cas restore` undoes it. A split set cannot be removed.

A version that a `cas.lock` names, now or in any git commit, needs --force.

$ cas rm count
$ cas rm count --remote origin
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, Name, OnRemote, report_versions, repository
from cas.errors import command


def run(
    name: Name,
    force: Annotated[bool, typer.Option("--force", "-f", help="Even if a `cas.lock` names it.")] = False,
    remote: OnRemote = None,
    json: Json = False,
) -> None:
    """Release a ref or one version, even data that cannot be rebuilt. gc takes it after the grace period."""
    versions = repository().rm(name, force=force, remote=remote)
    report_versions("removed", name, versions, json)
    there = [] if remote is None else [f"--remote={remote}"]
    undo = command("restore", versions[0].name, "--removed-at", versions[0].removed, *there)
    terminal.say(f"until gc takes it, this brings it back: {undo}")
