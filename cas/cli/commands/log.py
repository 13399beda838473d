"""`REF@{N}` names the version N before the newest, and `REF@{2027-01-31}` the one that was current then. For a step,
the last column is the build that the version pins. Removed versions stay listed until `gc --purge`.

$ cas log questions
$ cas log -n 1 count
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, OnRemote, name_argument, repository


def run(
    ref: Annotated[str, name_argument("REF", "The ref.")],
    limit: Annotated[
        int | None, typer.Option("--max-count", "-n", metavar="N", min=0, help="Only the newest N.")
    ] = None,
    remote: OnRemote = None,
    json: Json = False,
) -> None:
    """List a ref's versions, newest first, with who, when and why."""
    history = repository().log(ref, limit=limit, remote=remote)
    versions = {f"{version.name}@{{{history[0].number - version.number}}}": version for version in history}
    if json:
        terminal.show_json([{"name": name, **version._asdict()} for name, version in versions.items()])
        return
    has_builds = any(version.build for version in history)
    terminal.show_table(
        ("version", "id", "rows", "by", "when", "from", "message", *["build"] * has_builds),
        (
            (
                name + (" (removed)" if version.removed else " (archived)" if version.archived else ""),
                terminal.short(version.id),
                version.rows,
                version.user,
                terminal.when(version.time),
                version.source,
                version.message,
                *[version.build and terminal.short(version.build)] * has_builds,
            )
            for name, version in versions.items()
        ),
    )
