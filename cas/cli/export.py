from typing import Annotated, BinaryIO, cast

import typer

from cas.cli import terminal
from cas.cli.common import Name, Purpose, Salt, repository


def run(
    name: Name,
    output: Annotated[str, typer.Option("--output", "-o", metavar="PATH", help="Where to; `-` is stdout.")] = "-",
    records: Annotated[bool, typer.Option("--records", help="Normalised records with their ids.")] = False,
    salt: Salt = None,
    purpose: Purpose = None,
) -> None:
    """Give back what was added."""
    to = cast(BinaryIO, terminal.Stdout()) if output == "-" else output
    repository().export(name, to, records=records, salt=salt, purpose=purpose)
