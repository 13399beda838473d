"""The rows stay as they were written, and none is stored again. The result is a derivation, so it is built only if
something has changed. The rules go in this order: --where, --without, --dedupe, --sample.

--without drops each row in which `audit` would find a copy or a near copy of an input of DATA.

$ cas filter questions --name few --where "'geography' in tags" --dedupe near --sample 10
$ cas filter questions:train --name clean --without questions:test --dropped review
"""

from typing import Annotated, Literal

import typer

from cas.cli import terminal
from cas.cli.common import (
    Force,
    Json,
    Message,
    Name,
    Purpose,
    Salt,
    Scheduler,
    complete_ref,
    report_curated,
    repository,
)
from cas.support.phrases import counted


def run(
    source: Name,
    name: Annotated[str, typer.Option(metavar="REF", help="The ref of the result.", show_default=False)],
    where: Annotated[str | None, typer.Option(metavar="SQL", help="A condition on a row's fields.")] = None,
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="DATA", help="A NAME, or a pattern of refs. Repeatable.", autocompletion=complete_ref),
    ] = None,
    dedupe: Annotated[
        Literal["exact", "near"] | None,
        typer.Option(
            metavar="[exact|near]", help="Keep the first row of each input, or of each cluster of near copies."
        ),
    ] = None,
    sample: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Keep so many, by their inputs' hashes.")
    ] = None,
    dropped: Annotated[str | None, typer.Option(metavar="REF", help="Keep the other rows under this ref.")] = None,
    force: Force = False,
    salt: Salt = None,
    purpose: Purpose = None,
    message: Message = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Keep some rows of a dataset, as a new one."""
    curated = repository().filter(
        source,
        name=name,
        where=where,
        without=without or (),
        dedupe=dedupe,
        sample=sample,
        dropped=dropped,
        force=force,
        salt=salt,
        purpose=purpose,
        message=message,
        scheduler=scheduler,
    )
    for rule, count in curated.dropped.items():
        terminal.say(f"{rule}: dropped {counted(count, 'row')}")
    report_curated(curated, json)
