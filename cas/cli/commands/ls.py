"""In a pipe it prints a line for each ref, with tabs between name, id, kind, rows, size, owner and time.

$ cas ls
$ cas ls --remote origin --json
"""

from typing import Annotated

from cas.cli import terminal
from cas.cli.common import Json, OnRemote, name_argument, repository


def run(
    prefix: Annotated[str | None, name_argument("[PREFIX]", "Only the refs whose names begin so.")] = None,
    remote: OnRemote = None,
    json: Json = False,
) -> None:
    """List the refs, with owner and size."""
    versions = repository().ls(prefix or "", remote=remote)
    if json:
        terminal.show_json([{"name": version.name, **version._asdict()} for version in versions])
        return
    terminal.show_table(
        ("ref", "id", "kind", "rows", "size", "owner", "updated"),
        (
            (
                version.name,
                terminal.short(version.id),
                version.kind + (" (archived)" if version.archived else ""),
                version.rows,
                terminal.size(version.size),
                version.user,
                terminal.when(version.time),
            )
            for version in versions
        ),
    )
