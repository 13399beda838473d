"""What an object is as a file. `export`, `diff`, `audit` and a step's inputs go by this, and never by the kind."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class JsonLines(NamedTuple):
    """JSON Lines: the rows of some datasets or piles, which leave through the gate."""

    datasets: tuple[str, ...]
    are_traces: bool = False
    """Then a later dataset gives only the rows that add a trace."""


class Bytes(NamedTuple):
    """The bytes of a blob or a tensor."""

    id: str


class Weights(NamedTuple):
    """A safetensors file."""

    tensors: Mapping[str, str]


class Folder(NamedTuple):
    entries: Mapping[str, tuple[str, bool]]
    """By path: an object, and whether it is executable."""
    has_only_blobs: bool = False
    empty_folders: Sequence[str] = ()


Form = JsonLines | Bytes | Weights | Folder | None
"""None for an object that is nothing but its record."""

SUFFIXES = {JsonLines: ".jsonl", Weights: ".safetensors", Folder: "", type(None): ".json"}
"""Bytes keep the suffix of the file that they came from."""
