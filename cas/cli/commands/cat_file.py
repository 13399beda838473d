"""What -p prints of a record has the record's id as its SHA-256. In a batch, a name that stands for nothing gives the
line `NAME missing`. Printing a test example is logged.

$ cas cat-file -p questions | sha256sum
$ echo questions | cas cat-file --batch-check

Exit 1: the object is absent, under -e.
"""

import os
import select
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Purpose, Salt, name_argument, repository
from cas.errors import NotFoundError, UsageError
from cas.graph.kinds.blob import BlobRecord

_BATCH_BYTES = 32 << 20
_MOST_NAMES = 1 << 16


def run(
    name: Annotated[str | None, name_argument("[NAME]")] = None,
    kind: Annotated[bool, typer.Option("-t", help="Print the kind.")] = False,
    size: Annotated[bool, typer.Option("-s", help="Print the size of what -p prints.")] = False,
    pretty: Annotated[bool, typer.Option("-p", help="Print the JSON that the id hashes, or a blob's bytes.")] = False,
    exists: Annotated[bool, typer.Option("-e", help="Print nothing; exit with 1 if it is absent.")] = False,
    batch: Annotated[bool, typer.Option("--batch", help="For each name on stdin: id, kind, size, content.")] = False,
    batch_check: Annotated[bool, typer.Option("--batch-check", help="The same, without content.")] = False,
    salt: Salt = None,
    purpose: Purpose = None,
) -> None:
    """Print an object's kind, size or content."""
    if sum((kind, size, pretty, exists, batch, batch_check)) != 1 or (name is None) != (batch or batch_check):
        raise UsageError("give one of -t, -s, -p and -e with a name, or --batch or --batch-check with none")
    if name is None:
        _serve(batch, salt, purpose)
        return
    store = repository()
    try:
        found = store.cat_file(name, salt=salt, purpose=purpose)
    except NotFoundError:
        if exists and store.path.exists():
            raise typer.Exit(1) from None
        raise
    if kind or size:
        terminal.show(found.kind if kind else str(found.size))
    elif pretty:
        for piece in found.pieces():
            terminal.write(piece)
        if (
            sys.stdout.isatty() and found.kind != BlobRecord.object_kind
        ):  # a pipe gets exactly the bytes that were hashed
            terminal.write(b"\n")


def _serve(with_content: bool, salt: str | None, purpose: str | None) -> None:
    asked: list[str] = []
    most = 64

    def batches() -> Iterator[list[str]]:
        for waiting in _waiting_lines():
            while waiting:
                asked[:] = waiting[:most]
                del waiting[:most]
                yield asked

    for answers in repository().cat_files(batches(), salt=salt, purpose=purpose):
        out, total = bytearray(), 1
        for name, found in zip(asked, answers, strict=True):
            if isinstance(found, str):
                out += os.fsencode(f"{name} {found}\n")
                continue
            total += found.size
            out += f"{found.id} {found.kind} {found.size}\n".encode()
            for piece in found.pieces() if with_content else ():
                out += piece
                if len(out) > 1 << 20:
                    terminal.write(bytes(out))
                    out.clear()
            out += b"\n" * with_content
        terminal.write(bytes(out))
        sys.stdout.buffer.flush()
        most = min(max(_BATCH_BYTES * len(asked) // total, 1), _MOST_NAMES)


def _waiting_lines() -> Iterator[list[str]]:
    """All the lines that can be had without waiting: a caller may want each answer before it asks again."""
    fd, rest, ended = sys.stdin.fileno(), b"", False
    while not ended:
        while True:
            piece = os.read(fd, 1 << 20)
            rest, ended = rest + piece, not piece
            # A writer that is only refilling the pipe is worth a moment.
            if ended or len(rest) > 65 * _MOST_NAMES or not select.select([fd], [], [], len(piece) / 1e7)[0]:
                break
        *lines, rest = (rest + b"\n" if ended and rest[-1:] not in b"\n" else rest).split(b"\n")
        yield [os.fsdecode(line.rstrip(b"\r")) for line in lines]
