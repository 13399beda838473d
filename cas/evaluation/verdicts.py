"""The verdict cache. A verdict belongs to what was judged, so every trace with that content shares it."""

from typing import Literal, NamedTuple, get_args

from cas.errors import BadInputError
from cas.store.stamp import stamp
from cas.store.tables import Table
from cas.store.transaction import Transaction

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


def key_of(content: bytes, criterion: str, judge: str) -> bytes:
    return content + bytes.fromhex(criterion + judge)


def find(txn: Transaction, key: bytes) -> Verdict | None:
    fields = txn.load(Table.VERDICTS, key)
    return None if fields is None else Verdict(*fields)


def all_of(txn: Transaction, content: bytes) -> list[Verdict]:
    return [Verdict(*fields) for _, fields in txn.load_all(Table.VERDICTS, content)]


def add_if_new(txn: Transaction, key: bytes, trace: str, outcome: Outcome, note: str | None) -> Verdict:
    if (verdict := find(txn, key)) is None:
        verdict = Verdict(key[-64:-32].hex(), key[-32:].hex(), outcome, note, trace, **stamp())
        txn.save(Table.VERDICTS, key, verdict)
    return verdict
