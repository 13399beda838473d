"""A clean JSON Lines file, a blob or a tree comes back byte for byte, and any other dataset as the same values in the
same order. A file appears whole or not at all. Reading test rows is logged, and a test pile needs --purpose.

A file is replaced only if the store can give its bytes back. Over another version of a folder, you get exactly this
version, and files of your own stay.

$ cas export questions:train -o train.jsonl
$ cas export questions:test --purpose 'final evaluation'
$ cas export questions --records
"""

from typing import Annotated, BinaryIO, Literal, cast

import typer

from cas.cli import terminal
from cas.cli.common import Name, Overwrite, Purpose, Salt, repository


def run(
    name: Name,
    output: Annotated[str, typer.Option("--output", "-o", metavar="PATH", help="Where to; `-` is stdout.")] = "-",
    format: Annotated[
        Literal["jsonl", "csv", "tsv", "parquet"] | None, typer.Option(help="For rows, if PATH does not say.")
    ] = None,
    records: Annotated[bool, typer.Option("--records", help="Normalised records with their ids.")] = False,
    overwrite: Overwrite = False,
    salt: Salt = None,
    purpose: Purpose = None,
) -> None:
    """Give back what was added."""
    to = cast(BinaryIO, terminal.Stdout()) if output == "-" else output
    repository().export(name, to, format=format, records=records, salt=salt, purpose=purpose, overwrite=overwrite)
