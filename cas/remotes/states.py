"""A remote's states: small numbered files. Creating the next one is the only way to change a remote.

They are never deleted, so a slow writer cannot take a number that was used before.
"""

import contextlib
import json
import os
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

from blake3 import blake3

from cas.errors import DamagedError
from cas.remotes.transports.interface import RemoteError, Transport
from cas.remotes.transports.waiting import pauses

FORMAT_VERSION = 2
_DIGITS = 12
_PROBE_ROUNDS = 3
_CONFLICT_RETRIES = 7


class State(NamedTuple):
    number: int
    """Counts from 1."""
    changes: str
    """The file of catalogue entries that it adds to the state before."""
    epoch: int
    """The newest state whose changes are the whole catalogue. Each gc begins an epoch."""
    nonce: str
    format: int = 1
    """Of the catalogue. All states of an epoch have the same."""


NO_STATE = State(0, "", 0, "", FORMAT_VERSION)


def _key(number: int) -> str:
    return f"state/{number:0{_DIGITS}}"


def _sealed(text: bytes) -> bytes:
    return b"%b\n%b\n" % (text, blake3(text).hexdigest().encode())


def numbers_from(transport: Transport, first: int) -> set[int]:
    names = (file.name for file in transport.list("state", f"{first - 1:0{_DIGITS}}" if first > 1 else ""))
    return {int(name) for name in names if len(name) == _DIGITS and name.isdecimal()}


def read(transport: Transport, url: str, number: int) -> State:
    data = transport.get(_key(number)) or b""
    if data != _sealed(text := data.partition(b"\n")[0]):
        raise DamagedError(
            f"{url}/{_key(number)} is {'damaged' if data else 'missing'}",
            "delete it if it is there, and push from a store that was up to date with this remote",
        )
    fields = json.loads(text)
    if (version := fields["format"]) > FORMAT_VERSION:
        raise RemoteError(f"{url} has format {version}, and this cas reads up to {FORMAT_VERSION}", "upgrade cas")
    return State(**fields)


def create(transport: Transport, state: State) -> bool:
    """False if someone else was first."""
    data = _sealed(json.dumps(state._asdict()).encode())
    for pause in chain([0.0], pauses(_CONFLICT_RETRIES)):
        time.sleep(pause)
        transport.create(key := _key(state.number), data)
        # A request that was repeated, because its answer got lost, is refused although it succeeded.
        if (found := transport.get(key)) == data:
            return True
        # A refusal may only mean that another write is under way. Unless its state shows, we would try this one again.
        if found is not None and state.number in numbers_from(transport, state.number):
            return False
    raise RemoteError(
        f"the remote keeps refusing to create {key} because of a conflict, but shows no such file",
        "run the command again later; if this lasts, check the server and any cache in front of it",
    )


def probe(transport: Transport, url: str) -> None:
    """A fault counts only if it shows twice: moto, which many test against, loses a race once in a long while."""
    if not any(_is_fair(transport) for _ in range(2)):
        raise RemoteError(
            f"{url} does not honour conditional writes, so two pushes could overwrite each other",
            "upgrade the server to one that supports them (If-None-Match on S3), or use a folder",
        )


def _is_fair(transport: Transport) -> bool:
    """Race against ourselves: of two writers of one key, only one may win."""
    keys = [f"probe/{os.urandom(8).hex()}" for _ in range(_PROBE_ROUNDS)]
    try:
        with ThreadPoolExecutor(2 * len(keys)) as pool:
            won = list(pool.map(lambda key: transport.create(key, b"probe"), sorted(keys * 2)))
        return not any(won[at] and won[at + 1] for at in range(0, len(won), 2)) and not transport.create(
            keys[0], b"again"
        )
    finally:
        # A user who pushes need not have the right to delete, and one who interrupts is not kept waiting.
        with contextlib.suppress(RemoteError, PermissionError, CancelledError):
            for key in keys:
                transport.delete(key)
