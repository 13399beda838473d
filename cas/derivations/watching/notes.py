"""What a build was seen to read, besides its inputs and code. The notes are a blob that the build links to."""

import json
from enum import StrEnum
from typing import NamedTuple

from cas.errors import DamagedError
from cas.files.blobs import read_blob
from cas.store.store import Store


class Sort(StrEnum):
    """Each comment gives a note's name and state."""

    FILE = "file"  # a path; the BLAKE3 of its bytes
    GLANCE = "glance"  # a file that it only asked about; its digest or, if it is large, its size and time
    CACHE = "cache"  # a file that it looked for in vain and then wrote; as GLANCE, though it may also be absent
    PLACE = "place"  # a path; whether it is absent, a folder, or a link to one
    LISTING = "listing"  # a folder; the BLAKE3 of the names in it
    PATTERN = "pattern"  # a glob that a function names; the BLAKE3 of the paths that it matches
    VALUE = "value"  # the name of a function's value that holds text, of which the store has only a digest
    MODULE = "module"  # a folder and a name that Python sought there; the files that answer to it
    PROGRAM = "program"  # a path, or a name on PATH; its digest, or one of RUNTIMES
    DISTRIBUTION = "distribution"  # a name, with its folder if that is another interpreter's; its version
    HUB = "hub"  # a repository and a revision; the commit
    VARIABLE = "variable"  # its name; its value, or a digest that only this store can check
    ADDRESS = "address"  # a host and port, or a socket's path; UNPINNED, or the flag that accounted for it
    UNSEEN = "unseen"  # why cas cannot know what it read


ABSENT, UNPINNED = "absent", "unpinned"
SYSTEM, PYTHON = RUNTIMES = "the system's", "python"
PATH_SORTS = frozenset(
    {Sort.FILE, Sort.GLANCE, Sort.CACHE, Sort.PLACE, Sort.LISTING, Sort.PATTERN, Sort.MODULE, Sort.PROGRAM}
)
VERBS: dict[str, str] = {Sort.FILE: "read", Sort.LISTING: "listed", Sort.PROGRAM: "ran", Sort.HUB: "read"}


class Note(NamedTuple):
    sort: str
    name: str
    state: str = ""

    @property
    def is_outside_data(self) -> bool:
        """Whether it stands for something that went into the build, and lies outside the store."""
        sorts = Sort.FILE, Sort.GLANCE, Sort.LISTING, Sort.PROGRAM, Sort.HUB
        return self.sort in sorts and self.state not in (ABSENT, *RUNTIMES)


class Notes(NamedTuple):
    items: list[Note]
    roots: dict[str, str]
    """The builder's `folder` and `home`, if a path lies in them. Whoever checks the notes has their own."""

    def to_bytes(self) -> bytes:
        return json.dumps({"roots": self.roots, "notes": self.items}, separators=(",", ":")).encode()


def load_notes(store: Store, blob: str | None) -> Notes:
    if blob is None:
        return Notes([], {})
    try:
        fields = json.loads(b"".join(read_blob(store, blob)))
        return Notes(list(map(Note._make, fields["notes"])), dict(fields["roots"]))
    except (ValueError, KeyError, TypeError):
        raise DamagedError(f"{blob[:12]} is not a list of a build's reads") from None
