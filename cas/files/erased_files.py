"""Telling the files that some erasures name."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, TYPE_CHECKING

from blake3 import blake3

from cas.errors import BadInputError, ErasedError
from cas.formats.checkpoints import is_checkpoint
from cas.formats.input import Input
from cas.identity.formulas import blob_id_of

if TYPE_CHECKING:
    from cas.datasets.erased_rows import Matcher

Read = Callable[[], Iterable[bytes]]


def read_again(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, 1 << 20), b"")


def in_file(matcher: "Matcher", names: Iterable[str], read: Read, unread: list[str] | None = None) -> str | None:
    """The erasure whose text or rows it holds. `unread` gets the names of parts that could not be searched."""
    from cas.files.unpacking import has_structure, is_table, pieces_of

    rest = b""
    for piece in read() if matcher.texts.longest else ():
        if found := matcher.in_text(rest + piece):
            return found
        rest = (rest + piece)[-matcher.texts.longest :]
    for name in {"".join(name.lower().split(".")[1:][-2:]): name for name in names if has_structure(name)}.values():
        members: list[str] = []
        for inner, block, _, _, media in pieces_of(name, read(), members=members if matcher.files else None):
            if media is not None:
                found = matcher.files.get(blob_id_of(blake3(media).hexdigest())) or matcher.in_text(media)
            elif block and block.are_rows:
                found = next(iter(matcher.in_rows(None, block.data).values()), None)
            else:
                found = matcher.in_text(block.data) if block else None
                if unread is not None and (block is None or (matcher.needs_fields and is_table(inner))):
                    unread.append(inner)
            if found:
                return found
        if found := next(filter(None, map(matcher.files.get, members)), None):
            return found
    return None


def refuse(matcher: "Matcher", name: str, blob: str, read: Read | None) -> None:
    """A checkpoint has nothing to `read`."""
    if id := matcher.files.get(blob) or (read and in_file(matcher, [name], read)):
        raise ErasedError(
            f"{name} holds data that was erased {matcher.erasures[id]}", "take that out, or leave out the file"
        )


def files_below(matcher: "Matcher", folder: str) -> Iterator[str]:
    """Those that must go. Links are not followed."""
    for path in (os.path.join(inner, name) for inner, _, names in os.walk(folder) for name in names):
        if os.path.isfile(path) and not os.path.islink(path) and not is_checkpoint(path):
            with contextlib.suppress(FileNotFoundError, BadInputError), open(path, "rb") as file:
                is_named = matcher.files and blob_id_of(Input(path).digest()) in matcher.files
                if is_named or in_file(matcher, [path], partial(read_again, file)):
                    yield path
