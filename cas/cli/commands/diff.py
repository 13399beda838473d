"""Datasets are compared row by row, whatever their order. A changed row has the same input as before, and another
reference or other metadata. Trees, models, derivations and runs are compared by the names of their parts. Two
steps also show the old and new values of their settings and metrics.

$ cas diff questions questions:train
$ cas diff small large --rows

Exit 1: A and B differ, and --exit-code was given.
"""

from collections.abc import Mapping
from json import dumps
from typing import Annotated, Any

import typer

from cas.cli import terminal
from cas.cli.common import Json, Purpose, Salt, name_argument, repository


def run(
    old: Annotated[str, name_argument("A", "The old version; or, alone, a ref to compare with its last version.")],
    new: Annotated[str | None, name_argument("[B]", "The new version.")] = None,
    rows: Annotated[bool, typer.Option("--rows", help="Also print the rows that differ.")] = False,
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit with 1 if A and B differ.")] = False,
    salt: Salt = None,
    purpose: Purpose = None,
    json: Json = False,
) -> None:
    """Show the rows, files or tensors that were added, removed or changed."""
    if new is None:
        ref, colon, part = old.partition(":")
        old, new = f"{ref}@{{1}}{colon}{part}", old
    difference = repository().diff(old, new, rows=rows, salt=salt, purpose=purpose)
    if json:
        summary = {"old": difference.old, "new": difference.new, **difference.counts}
        terminal.show_json({**summary, "reordered": difference.reordered, "changes": list(difference.changes)})
    else:
        for change in difference.changes:
            terminal.show(*_lines(change))
        terminal.show(*(f"{kind.replace('_', ' ')}: {count}" for kind, count in difference.counts.items()))
        if difference.reordered:
            terminal.show("the unchanged rows are in another order")
    if exit_code and difference.differs:
        raise typer.Exit(1)


def _lines(change: Mapping[str, Any]) -> list[str]:
    kind = change["change"].replace("_", " ")
    if "name" in change:
        values = " -> ".join(terminal.value(change[side]) for side in ("old", "new") if side in change)
        return [f"{kind} {'tensor ' * (change['sort'] == 'tensor')}{change['name']}{': ' * bool(values)}{values}"]
    sides = [(sign, side) for sign, side in (("-", "old"), ("+", "new")) if side in change]
    lines = " ".join(f"{sign}{change[f'{side}_line']}" for sign, side in sides)
    return [
        f"@@ {lines} @@ {kind}",
        *(sign + dumps(change[side], ensure_ascii=False) for sign, side in sides),
    ]
