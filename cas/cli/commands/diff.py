"""Datasets are compared row by row, whatever their order. A changed row has the same input as before, and another
reference or other metadata. Trees, models, derivations and runs are compared by the names of their parts. Two
steps also show the old and new values of their settings and metrics.

B may be a working file or folder. --git compares the `cas.lock` of two commits, and shows no test row.

$ cas diff questions questions:train
$ cas diff questions questions.jsonl
$ cas diff small large --rows

Exit 1: A and B differ, and --exit-code was given.
"""

from typing import Annotated, Literal

import typer

from cas.cli import terminal
from cas.cli.changes import as_markdown, as_text, change_lines
from cas.cli.common import Json, Purpose, Salt, name_argument, repository
from cas.errors import UsageError


def run(
    old: Annotated[
        str | None, name_argument("A", "The old version; or, alone, a ref to compare with its last version.")
    ] = None,
    new: Annotated[str | None, name_argument("[B]", "The new version, or a path.")] = None,
    git: Annotated[
        str | None,
        typer.Option(metavar="A..B", help="Two commits; `A...B` from where they parted.", show_default=False),
    ] = None,
    format: Annotated[Literal["text", "markdown"], typer.Option(help="Under --git, how to print it.")] = "text",
    rows: Annotated[bool, typer.Option("--rows", help="Also print the rows that differ.")] = False,
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit with 1 if A and B differ.")] = False,
    salt: Salt = None,
    purpose: Purpose = None,
    json: Json = False,
) -> None:
    """Show the rows, files or tensors that were added, removed or changed."""
    if git is not None and old is None and not rows:
        _diff_commits(git, "json" if json else format, exit_code)
        return
    if old is None or git is not None or format != "text":
        raise UsageError("give A and perhaps B; or else --git, which alone takes --format", "cas diff --help")
    if new is None:
        ref, colon, part = old.partition(":")
        old, new = f"{ref}@{{1}}{colon}{part}", old
    difference = repository().diff(old, new, rows=rows, salt=salt, purpose=purpose)
    if json:
        summary = {"old": difference.old, "new": difference.new, **difference.counts}
        terminal.show_json({**summary, "reordered": difference.reordered, "changes": list(difference.changes)})
    else:
        for change in difference.changes:
            terminal.show(*change_lines(change))
        words = {"changed_reference": "relabelled"} if "moved" in difference.counts else {}
        terminal.show(*(f"{words.get(k, k).replace('_', ' ')}: {count}" for k, count in difference.counts.items()))
        if difference.reordered:
            terminal.show("the unchanged rows are in another order")
    if exit_code and difference.differs:
        raise typer.Exit(1)


def _diff_commits(revisions: str, format: str, exit_code: bool) -> None:
    changes = repository().diff_commits(revisions)
    if format == "json":
        terminal.show_json(changes)
    else:
        terminal.show(*(as_markdown if format == "markdown" else as_text)(changes))
    if exit_code and changes:
        raise typer.Exit(1)
