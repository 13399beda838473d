"""A row counts once, however many datasets hold it.

$ cas count-objects -v -H
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, repository


def run(
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="A line for each count.")] = False,
    human: Annotated[bool, typer.Option("--human-readable", "-H", help="The size with a unit.")] = False,
    json: Json = False,
) -> None:
    """Count the stored records and rows, and the space that they take."""
    counts = repository().count_objects()
    size = terminal.size(counts.size) if human else str(counts.size // 1024)
    if json:
        terminal.show_json(counts)
    elif verbose:
        lines = {"count": counts.objects + counts.rows, **counts._asdict(), "size": size}
        terminal.show(*(f"{name}: {value}" for name, value in lines.items()))
    else:
        terminal.show(f"{counts.objects + counts.rows} objects, {size}{'' if human else ' kilobytes'}")
