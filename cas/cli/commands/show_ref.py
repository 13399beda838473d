"""It prints each id with the ref's full name.

$ cas show-ref questions

Exit 1: no ref matches.
"""

from itertools import takewhile
from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, name_argument, repository
from cas.errors import CasError, NotFoundError


def run(
    patterns: Annotated[list[str] | None, name_argument("[PATTERN]...", "The last parts of a ref's name.")] = None,
    only_id: Annotated[bool, typer.Option("--hash", "-s", help="Print only the ids.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Each pattern is a ref's full name.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print nothing.")] = False,
    json: Json = False,
) -> None:
    """List refs with their ids. Exit with 1 if none matches."""
    ids = {version.ref: version.id for version in repository().ls()}
    if verify and not patterns:
        raise CasError("--verify needs a ref")
    endings = tuple(f"/{pattern}" for pattern in patterns or ())
    fitting = (ref for ref in ids if not endings or f"/{ref}".endswith(endings))
    found = list(takewhile(ids.__contains__, patterns or ()) if verify else fitting)
    if json:
        terminal.show_json([{"ref": ref, "id": ids[ref]} for ref in found])
    elif not quiet:
        terminal.show(*(ids[ref] if only_id else f"{ids[ref]} {ref}" for ref in found))
    if verify and (absent := (patterns or [])[len(found) :]):
        raise typer.Exit(1) if quiet else NotFoundError(f"there is no ref {absent[0]!r}", "cas show-ref")
    if not found:
        raise typer.Exit(1)
