"""An id says what some bytes are. Their origins say where they came from, which may differ from one use to the next."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class Origin(NamedTuple):
    through: str | None = None
    """The object by way of which they came: a pile's dataset, a file's folder, a model's checkpoint, a run's file."""
    build: str | None = None
    """The build that made them. None if they were added."""
    place: str = ""
    """Their path among that build's outputs, or else the name of the file that they were added from."""
    is_partial: bool = False
    """For a folder: whether that build made only some of its files, of which `place` is one."""


Origins = tuple[Origin, ...]
ADDED: Origins = (Origin(),)


class Use(NamedTuple):
    """An object with one history. A build needs no origins: its history is in its record."""

    id: str
    origins: Origins = ()


def origins_from_json(listed: Iterable[Sequence[Any]]) -> Origins:
    return tuple(map(Origin._make, listed))


def builds_of(origins: Origins) -> list[str]:
    return list(dict.fromkeys(origin.build for origin in origins if origin.build))


def wholes_of(origins: Origins) -> list[str]:
    return list(dict.fromkeys(origin.through for origin in origins if origin.through))


def joined(outer: str, inner: str) -> str:
    """Either path may be empty."""
    return "/".join(filter(None, [outer, inner]))


def inside(origins: Origins, whole: str, path: str = "") -> Origins:
    """The origins of a part, from those of all of its whole."""

    def place(origin: Origin) -> str:
        return joined(origin.place, path) if origin.build else path.rpartition("/")[2]

    return tuple(
        dict.fromkeys(
            Origin(whole, origin.build, place(origin)) for origin in origins or ADDED if not origin.is_partial
        )
    )


def of_pile(origins: Origins, whole: str) -> Origins:
    """Its rows may name any of the files that a build gave."""
    return (*inside(origins, whole), *(origin._replace(through=whole) for origin in origins if origin.is_partial))
