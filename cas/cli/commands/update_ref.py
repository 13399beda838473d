"""The old value stays in the ref's log.

$ cas update-ref best count ''
$ cas update-ref -d best

Exit 1: under -d, the ref is not where OLD says.
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Message, name_argument, repository
from cas.errors import ConflictError, UsageError


def run(
    ref: Annotated[str, name_argument("REF", "The ref.")],
    new: Annotated[str | None, name_argument("NEW", "What it is to name. Left out with -d.")] = None,
    old: Annotated[str | None, name_argument("[OLD]", "What it must name now; '' if it must not exist.")] = None,
    delete: Annotated[bool, typer.Option("-d", help="Remove the ref, as `cas rm` does.")] = False,
    message: Message = None,
) -> None:
    """Move a ref, atomically, and only if it is where you expect."""
    if old is not None if delete else new is None:
        raise UsageError("wrong number of arguments", "cas update-ref REF NEW [OLD], or cas update-ref -d REF [OLD]")
    if delete:
        new, old = None, new
    try:
        repository().update_ref(ref, new, old=old, message=message)
    except ConflictError as error:
        if not (delete and old):
            raise
        terminal.say(f"error: {error.message}")
        raise typer.Exit(1) from None
