"""`REF@{N}` names the version N before the newest. Removed versions stay listed until `gc --purge`.

$ cas log questions
"""

from typing import Annotated

from cas.cli import terminal
from cas.cli.common import Json, OnRemote, name_argument, repository


def run(ref: Annotated[str, name_argument("REF", "The ref.")], remote: OnRemote = None, json: Json = False) -> None:
    """List a ref's versions, newest first, with who, when and why."""
    history = repository().log(ref, remote=remote)
    versions = {f"{version.name}@{{{history[0].number - version.number}}}": version for version in history}
    if json:
        terminal.show_json([{"name": name, **version._asdict()} for name, version in versions.items()])
        return
    terminal.show_table(
        ("version", "id", "rows", "by", "when", "from", "message"),
        (
            (
                name + (" (removed)" if version.removed else " (archived)" if version.archived else ""),
                terminal.short(version.id),
                version.rows,
                version.user,
                terminal.when(version.time),
                version.source,
                version.message,
            )
            for name, version in versions.items()
        ),
    )
