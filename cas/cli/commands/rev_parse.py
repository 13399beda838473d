"""`--short=N` is the same as `--short --digits N`.

$ cas rev-parse --short questions questions:train

Exit 1: a name stands for nothing, under --quiet.
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, Salt, name_argument, repository
from cas.errors import CasError, NotFoundError


def run(
    names: Annotated[list[str], name_argument("NAME...")],
    short: Annotated[bool, typer.Option("--short", help="Print the shortest unique prefix.")] = False,
    digits: Annotated[int, typer.Option(metavar="N", min=4, max=64, help="The least that --short prints.")] = 7,
    verify: Annotated[bool, typer.Option("--verify", help="Insist on exactly one name.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Exit with 1, silently, if it is absent.")] = False,
    salt: Salt = None,
    json: Json = False,
) -> None:
    """Print the id that each name stands for."""
    if verify and len(names) != 1:
        raise typer.Exit(1) if quiet else CasError("--verify needs exactly one name")
    store = repository()
    try:
        ids = [store.rev_parse(name, short=digits if short else None, salt=salt) for name in names]
    except NotFoundError:
        if quiet:
            raise typer.Exit(1) from None
        raise
    if json:
        terminal.show_json([{"name": name, "id": id} for name, id in zip(names, ids, strict=True)])
    else:
        terminal.show(*ids)
