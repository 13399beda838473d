"""Whatever fits any selector goes. Each version is replaced by one without those rows, and a file goes whole. Models
stay. It cannot be undone, and the data can never be added again. The next push erases it on the remote.

After an interruption, the same command finishes the job.

$ cas erase --text jane@example.com --reason 'request 41'
$ cas erase --where user=7 --reason 'request 42' --delete

Exit 1: with --delete, some copy is left, and a warning says where.
"""

from typing import Annotated

import typer

from cas.cli import erasures, terminal
from cas.cli.common import Json, pairs, repository


def _selector(flag: str, metavar: str, help: str) -> object:
    return typer.Option(flag, metavar=metavar, help=f"{help} Repeatable.", show_default=False)


def run(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. It is kept for ever.", show_default=False)],
    where: Annotated[list[str] | None, _selector("--where", "FIELD=VALUE", "Rows with this value.")] = None,
    text: Annotated[list[str] | None, _selector("--text", "TEXT", "Whatever holds this very text.")] = None,
    example: Annotated[list[str] | None, _selector("--example", "ID", "The rows of this example.")] = None,
    file: Annotated[list[str] | None, _selector("--file", "PATH", "These bytes, and rows that name them.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Really erase it.")] = False,
    force: Annotated[bool, typer.Option("--force", "-f", help="Even from other people's work.")] = False,
    json: Json = False,
) -> None:
    """List every place that holds some data; with --delete, take it out for good."""
    report = repository().erase(
        reason=reason,
        where=[pair for word in where or () for pair in pairs("--where", [word]).items()],
        text=text or (),
        example=example or (),
        file=file or (),
        delete=delete,
        force=force,
    )
    if json:
        terminal.show_json(report)
    elif report.places:
        terminal.show("erased from:" if delete else "it is in:", *erasures.lines_of(report))
    else:
        terminal.say("nothing here holds it")
    erasures.warn_of_rest(report)
    terminal.say("`cas push` erases it on a remote" if delete else "this was a dry run; --delete does it")
    if delete and report.left:
        raise typer.Exit(1)
