"""These are the pages that `man cas-COMMAND` shows.

$ cas help split
"""

from typing import Annotated

import typer

from cas.cli import main, manual, terminal
from cas.cli.registry import NAMES


def _complete(incomplete: str) -> list[str]:
    return [name for name in NAMES if name.startswith(incomplete)]


def run(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[COMMAND]", help="By default, cas itself.", autocompletion=_complete)
    ] = None,
) -> None:
    """Show a command's manual page."""
    terminal.page(manual.as_text(manual.page_of(main.app, words[0] if words else None)))
