"""With `-t tree` it takes a folder, and with `-t model` a checkpoint, whose fingerprint it prints.

$ cas hash-object questions.jsonl
$ echo '["example-v1", "2+2", "4"]' | cas hash-object -t example --stdin
"""

import os
import sys
from typing import Annotated, BinaryIO

import typer

from cas.cli import terminal
from cas.cli.common import Json, repository
from cas.errors import UsageError


def run(
    paths: Annotated[list[str] | None, typer.Argument(metavar="[PATH]...", help="The files.")] = None,
    kind: Annotated[
        str,
        typer.Option("-t", metavar="KIND", help="For a record, the file holds the JSON that its id hashes."),
    ] = "blob",
    write: Annotated[bool, typer.Option("-w", help="Also store the object.")] = False,
    stdin: Annotated[bool, typer.Option("--stdin", help="Read standard input, ahead of any files.")] = False,
    json: Json = False,
) -> None:
    """Print the id of a file or a record. It needs no store, unless it writes."""
    sources: list[str | BinaryIO] = [*([sys.stdin.buffer] if stdin else []), *(paths or [])]
    if not sources:
        raise UsageError("nothing to hash", "name a file, or pass --stdin")
    store = repository()
    for source in sources:
        id = store.hash_object(source, kind=kind, write=write)
        if json:
            is_tree = kind == "blob" and isinstance(source, str) and os.path.isdir(source)
            terminal.show_json({"id": id, "kind": "tree" if is_tree else kind})
        else:
            terminal.show(id)
