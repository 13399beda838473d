"""It prints each id with the ref's full name.

$ cas show-ref questions

Exit 1: no ref matches.
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, name_argument, repository
from cas.errors import NotFoundError


def run(
    patterns: Annotated[list[str] | None, name_argument("[PATTERN]...", "The last parts of a ref's name.")] = None,
    only_id: Annotated[bool, typer.Option("--hash", "-s", help="Print only the ids.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Each pattern is a ref's full name.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print nothing.")] = False,
    json: Json = False,
) -> None:
    """List refs with their ids. Exit with 1 if none matches."""
    ids = {version.ref: version.id for version in repository().ls()}
    if verify and (absent := [ref for ref in patterns or () if ref not in ids]):
        raise typer.Exit(1) if quiet else NotFoundError(f"there is no ref {absent[0]!r}", "cas show-ref")
    endings = tuple(f"/{pattern}" for pattern in patterns or ())
    found = {ref: id for ref, id in ids.items() if not endings or f"/{ref}".endswith(endings)}
    if json:
        terminal.show_json([{"ref": ref, "id": id} for ref, id in found.items()])
    elif not quiet:
        terminal.show(*(id if only_id else f"{id} {ref}" for ref, id in found.items()))
    if not found:
        raise typer.Exit(1)
