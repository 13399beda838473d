"""It makes the folder `.cas` in DIR, or else `$CAS_DIR`, or else `.cas` here. An existing store is kept, so --shared
can be applied later.

$ cas init team --shared
"""

from typing import Annotated

import typer

import cas
from cas.cli import terminal
from cas.cli.common import Json


def run(
    folder: Annotated[str | None, typer.Argument(metavar="[DIR]", help="Where to put `.cas`.")] = None,
    shared: Annotated[bool, typer.Option("--shared", help="Make it writable by the folder's group.")] = False,
    json: Json = False,
) -> None:
    """Make a store. `cas add` does so too, if there is none."""
    repository = cas.init(folder, shared=shared, reporter=terminal.reporter)
    if json:
        terminal.show_json({"path": str(repository.path)})
