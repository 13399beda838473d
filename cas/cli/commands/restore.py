"""It brings back every version that one `cas rm` released, each in its old place, unless gc has taken its data.

$ cas rm questions && cas restore questions
"""

from typing import Annotated

import typer

from cas.cli.common import Json, OnRemote, name_argument, report_versions, repository


def run(
    ref: Annotated[str, name_argument("REF", "The ref, or a pattern such as 'tmp/*'.")],
    removed_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Which rm to undo, as it printed; by default the last.")
    ] = None,
    remote: OnRemote = None,
    json: Json = False,
) -> None:
    """Undo an rm."""
    report_versions("restored", ref, repository().restore(ref, removed_at=removed_at, remote=remote), json)
