"""It writes only what differs, byte for byte as it was tracked, and points each ref at the lock's version. What the
store lacks comes from the remote. After a plain `git clone` it makes the store, and takes the remote from the lock.

If a file has changes that no version has, nothing is written.

$ cas track forum.jsonl && rm forum.jsonl
$ cas checkout
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, Purpose, repository


def run(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH]...", help="Tracked paths, or folders of them; by default all.", show_default=False
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", "-f", "--overwrite", help="Let changes go that no version has.")
    ] = False,
    purpose: Purpose = None,
    json: Json = False,
) -> None:
    """Make the tracked files equal `cas.lock`."""
    done = repository().checkout(paths or (), force=force, purpose=purpose)
    for verb, listed in (("wrote", done.written), ("removed", done.removed)):
        for path in listed:
            terminal.say(f"{verb} {path}")
    fetched = f"; fetched {terminal.size(done.received)}" if done.received else ""
    terminal.say(f"{len(done.written):,} written, {done.unchanged:,} unchanged{fetched}")
    if json:
        terminal.show_json(done)
