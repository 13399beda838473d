"""git calls it, once `cas track` has run in a clone. The result goes into OURS.

$ cas track forum.jsonl && cp cas.lock theirs && cas merge-lock /dev/null cas.lock theirs

Exit 1: both sides changed one entry, and OURS is as it was.
"""

from pathlib import Path
from typing import Annotated

import typer

from cas.formats.lockfile import as_text, merged, parse_lock


def run(
    base: Annotated[str, typer.Argument(metavar="BASE", help="The lock where the branches parted.")],
    ours: Annotated[str, typer.Argument(metavar="OURS", help="This branch's.")],
    theirs: Annotated[str, typer.Argument(metavar="THEIRS", help="The other's.")],
) -> None:
    """Merge two versions of `cas.lock` by their entries."""
    if (lock := merged(*(parse_lock(Path(path).read_bytes(), path) for path in (base, ours, theirs)))) is None:
        raise typer.Exit(1)
    Path(ours).write_bytes(as_text(lock))
