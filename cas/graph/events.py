"""Events: what happened to an object, by whom and when. They never enter an id."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from cas.graph.origins import Origins, origins_from_json
from cas.store.catalogue.tables import Table, key_number, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.stamp import stamp


class Stamp(NamedTuple):
    user: str
    host: str
    time: str
    order: int
    """Nanoseconds since 1970."""

    @staticmethod
    def now(after: int = 0) -> "Stamp":
        return Stamp(**stamp(), order=max(time.time_ns(), after + 1))


class SourceFile(NamedTuple):
    """A file that was added, and for a dataset the rows that it gave."""

    path: str | None
    unit: str = "row"
    rows: int = 0
    gaps: Sequence[int] = ()
    """Two numbers for each stretch of lines that began no row: the rows since the last one, and its length."""


class WasAdded(NamedTuple):
    ref: str | None
    message: str | None
    files: list[SourceFile]
    cas: str
    by: Stamp
    unicode: str | None = None
    reading: dict[str, Any] | None = None
    """The flags by which it was read, and a digest of its `first_line`."""
    types: str | None = None
    """The Arrow schema of its columns, in base64."""

    @property
    def path(self) -> str | None:
        return next((file.path for file in self.files if file.path), None)


class WasRead(NamedTuple):
    """Of a dataset that a step's table gave, or that was picked from one with typed columns."""

    types: str | None
    by: Stamp


class WasWritten(NamedTuple):
    """Stored under no ref, by `hash-object -w`."""

    by: Stamp


class WasBuilt(NamedTuple):
    """Of a build. A forced step that gives the same outputs has several."""

    seconds: float
    ref: str
    runtime: dict[str, Any]
    folder: str
    by: Stamp


class WasRun(NamedTuple):
    """Of a build: how it was asked for, whether that built it or found it. See `cas.derivations.recipes`."""

    recipe: dict[str, Any]
    by: Stamp


class WasUnsteady(NamedTuple):
    """Of a derivation: it gave other outputs for the same inputs. This outlasts the builds that showed it."""

    by: Stamp


class WasImported(NamedTuple):
    """A file into a run."""

    dataset: str
    by: Stamp
    origins: Origins = ()
    """Where its rows came from, if a step made any."""
    log: dict[str, Any] | None = None
    """What an evaluator's log says besides its rows."""


class WasRunOn(NamedTuple):
    """Of a run, once: the stored model or build that gave its outputs."""

    model: str
    origins: Origins
    by: Stamp


class WasJudged(NamedTuple):
    """Of a run."""

    criterion: str
    judge: str
    by: Stamp


class WasScored(NamedTuple):
    """Of a run: a field of its rows is a score, in all of them or in those of one pile."""

    field: str
    criterion: str
    judge: str
    pile: str | None
    salt: str | None
    by: Stamp


class WasAsked(NamedTuple):
    """Of a judge: a program that has answered for it."""

    criterion: str
    program: dict[str, str]
    """The name of each part, by its digest."""
    by: Stamp


class WasMeasured(NamedTuple):
    """Of a build: the numbers in one of its output files. They outlast that file."""

    file: str
    metrics: dict[str, float | None]
    by: Stamp


class WasCollected(NamedTuple):
    """Its bytes are absent on purpose. This stays in the store where it happened."""

    by: Stamp


Event = (
    WasAdded
    | WasRead
    | WasWritten
    | WasBuilt
    | WasRun
    | WasUnsteady
    | WasImported
    | WasCollected
    | WasRunOn
    | WasJudged
    | WasScored
    | WasAsked
    | WasMeasured
)
E = TypeVar("E", bound=Event)

_TYPES: dict[str, Any] = {
    "add": WasAdded,
    "write": WasWritten,
    "build": WasBuilt,
    "run": WasRun,
    "unsteady": WasUnsteady,
    "import": WasImported,
    "read": WasRead,
    "run-on": WasRunOn,
    "judge": WasJudged,
    "score": WasScored,
    "ask": WasAsked,
    "measure": WasMeasured,
    "collect": WasCollected,
}
_NAMES = {sort: name for name, sort in _TYPES.items()}


def from_json(fields: dict[str, Any]) -> Event:
    order = fields.pop("order", None) or int(datetime.fromisoformat(fields["time"]).timestamp()) * 10**9
    by = Stamp(fields.pop("user"), fields.pop("host"), fields.pop("time"), order)
    if "files" in fields:
        fields["files"] = [SourceFile(**{**file, "gaps": tuple(file.get("gaps", ()))}) for file in fields["files"]]
    if "origins" in fields:
        fields["origins"] = origins_from_json(fields["origins"])
    event: Event = _TYPES[fields.pop("type")](**fields, by=by)
    return event


def to_json(event: Event) -> dict[str, Any]:
    fields = {"type": _NAMES[type(event)], **event._asdict(), **event.by._asdict()}
    del fields["by"]
    if isinstance(event, WasAdded):
        fields = {key: value for key, value in fields.items() if value is not None or key not in ("reading", "types")}
        fields["files"] = [file._asdict() if file.rows or file.gaps else {"path": file.path} for file in event.files]
    return fields


def add(txn: Transaction, id: str, event: Event) -> None:
    key = bytes.fromhex(id)
    last = txn.last_key(Table.EVENTS, key)
    txn.save(Table.EVENTS, key + number_key(key_number(last[32:]) + 1 if last else 0), to_json(event))


def add_once(txn: Transaction, id: str, event: Event) -> bool:
    """Unless it only says again what an earlier one did. Says whether it was added."""
    is_new = not any(known._replace(by=event.by) == event for known in of(txn, id, type(event)))
    if is_new:
        add(txn, id, event)
    return is_new


def merge(txn: Transaction, id: str, offered: Iterable[Event]) -> list[Event]:
    """Add those that are not here yet, and give them."""

    def identity(event: Event) -> str:  # two stores may have given an event of format 1 different orders
        return json.dumps({**to_json(event), "order": None})

    if (held := all_of(txn, id)) == (offered := list(offered)):
        return []
    known, new = Counter(map(identity, held)), []
    for event in offered:
        known[text := identity(event)] -= 1
        if known[text] < 0:
            add(txn, id, event)
            new.append(event)
    return new


def all_of(txn: Transaction, id: str) -> list[Event]:
    """In the order in which this store learnt of them."""
    return [from_json(fields) for _, fields in txn.load_all(Table.EVENTS, bytes.fromhex(id))]


def of(txn: Transaction, id: str, sort: type[E]) -> list[E]:
    return [event for event in all_of(txn, id) if isinstance(event, sort)]
