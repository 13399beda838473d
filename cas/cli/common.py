"""Arguments that several commands take, and the store that they work on."""

from typing import Annotated

import typer

import cas
from cas.cli import terminal


def repository() -> cas.Repository:
    return cas.open(reporter=terminal.reporter)


def complete_ref(incomplete: str) -> list[str]:
    try:
        return [version.name for version in cas.open().ls() if version.name.startswith(incomplete)]
    except (cas.CasError, OSError):
        return []


def name_argument(metavar: str = "NAME", help: str = "A ref, REF@{N}, an id or a prefix of one.") -> object:
    return typer.Argument(metavar=metavar, help=help, autocompletion=complete_ref, show_default=False)


Name = Annotated[str, name_argument()]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Message = Annotated[str | None, typer.Option("--message", "-m", metavar="TEXT", help="Say why, for the log.")]
Salt = Annotated[
    str | None, typer.Option("--salt", metavar="S", help="The split set that `NAME:train` and the like come from.")
]
Purpose = Annotated[
    str | None, typer.Option("--purpose", metavar="TEXT", help="Why test rows are read, for the access log.")
]
