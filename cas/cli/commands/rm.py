"""It deletes nothing itself, and whatever a live object needs stays. If the newest version is removed, the one before
becomes current. `cas restore` undoes it. A split set cannot be removed. NAME may be a pattern, which takes no tag.

A colleague's version needs --force, and so does one that a `cas.lock` names, now or in any git commit.

$ cas rm count
$ cas rm count --remote origin
$ cas rm 'q*' --keep-last 2 --older-than 30d
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, KeepLast, Name, OnRemote, report_versions, repository
from cas.errors import command


def run(
    name: Name,
    keep_last: KeepLast = 0,
    older_than: Annotated[str | None, typer.Option(metavar="TIME", help="Only versions older than this.")] = None,
    force: Annotated[bool, typer.Option("--force", "-f", help="Even a colleague's, or one in a `cas.lock`.")] = False,
    remote: OnRemote = None,
    json: Json = False,
) -> None:
    """Release a ref or one version, even data that cannot be rebuilt. gc takes it after the grace period."""
    versions = repository().rm(name, keep_last=keep_last, older_than=older_than, force=force, remote=remote)
    report_versions("removed", name, versions, json)
    there = [] if remote is None else [f"--remote={remote}"]
    for ref, time in {version.name: version.removed for version in versions}.items():
        terminal.say(f"until gc takes it, this brings it back: {command('restore', ref, '--removed-at', time, *there)}")
