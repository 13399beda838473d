"""`alone` is what nothing else holds, and `shared` what another ref or user holds too. Both count every version that
was not removed, with its inputs, as it lies on disk after compression.

$ cas du
$ cas du --by user
"""

from typing import Annotated, Literal

import typer

from cas.cli import terminal
from cas.cli.common import Json, repository
from cas.cli.terminal import size


def run(
    by: Annotated[Literal["ref", "user"], typer.Option(help="Whose bytes to count.")] = "ref", json: Json = False
) -> None:
    """Say how much of the disk each ref or user holds."""
    usage = repository().du(by=by)
    if json:
        terminal.show_json(usage)
        return
    rows = ((each.name, size(each.alone), size(each.shared), each.versions) for each in usage.holders)
    terminal.show_table((by, "alone", "shared", "versions"), rows)
    terminal.say(f"they hold {size(usage.held)} of the {size(usage.stored)} of files and rows")
