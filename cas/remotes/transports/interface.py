"""The little that a remote asks of a folder or a bucket."""

from typing import NamedTuple, Protocol

from cas.errors import CasError

REQUESTS_AT_ONCE = 6


class RemoteError(CasError):
    """A remote cannot be reached, refuses us, or is not fit to be one."""


class Listed(NamedTuple):
    name: str
    size: int
    modified: float


class Transport(Protocol):
    """A key is `folder/name`. Threads may call at once, and no reader ever sees part of a file."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, data: bytes) -> None: ...

    def create(self, key: str, data: bytes) -> bool:
        """False if the key exists, or is being written. Of several who try at once, at most one succeeds."""

    def list(self, folder: str, after: str = "") -> list[Listed]:
        """The files directly in it whose names sort after `after`. Some may be other people's."""

    def delete(self, key: str) -> None: ...
