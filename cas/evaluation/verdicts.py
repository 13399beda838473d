"""The verdict cache. A verdict belongs to what was judged, so every trace with that content shares it."""

import json
from typing import Any, Literal, NamedTuple, get_args

from cas.errors import BadInputError
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.stamp import stamp

Outcome = Literal["PASS", "FAIL", "UNKNOWN"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


class Verdict(NamedTuple):
    criterion: str
    judge: str
    outcome: Outcome
    note: str | None
    first_trace: str
    """The one that was sent to the judge."""
    user: str
    host: str
    time: str


def as_outcome(value: object) -> Outcome:
    if isinstance(value, bool):
        return "PASS" if value else "FAIL"
    for outcome in OUTCOMES:
        if isinstance(value, str) and value.strip().upper() == outcome:
            return outcome
    raise BadInputError(f"an outcome is PASS, FAIL or UNKNOWN, not {value!r:.60}")


def key_suffix(criterion: str, judge: str) -> bytes:
    """A verdict's key is the digest of what was judged, and then this."""
    return bytes.fromhex(criterion + judge)


def _verdict(key: bytes, fields: list[Any]) -> Verdict:
    return Verdict(key[-64:-32].hex(), key[-32:].hex(), *fields)


def outcome_at(txn: Transaction, key: bytes) -> Outcome | None:
    fields: list[Outcome] | None = txn.load(Table.VERDICTS, key)
    return None if fields is None else fields[0]


def all_of(txn: Transaction, content: bytes) -> list[Verdict]:
    return [_verdict(*entry) for entry in txn.load_all(Table.VERDICTS, content)]


def add_if_new(txn: Transaction, said: dict[bytes, tuple[Outcome, str | None, str]]) -> list[Outcome]:
    """Takes an outcome, a note and a trace for each key, and gives the outcomes that stand."""
    by = stamp().values()
    fresh = {key: json.dumps([*said[key], *by]).encode() for key in txn.absent(Table.VERDICTS, said)}
    txn.put_missing(Table.VERDICTS, fresh)
    return [fields[0] if key in fresh else outcome_at(txn, key) or fields[0] for key, fields in said.items()]
