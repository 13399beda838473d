"""The verdict cache. A verdict belongs to what was judged, so every trace with that content shares it."""

import json
from itertools import product
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from cas.errors import BadInputError
from cas.evaluation.values import Floats
from cas.graph import events, links, objects
from cas.graph.events import Stamp, WasJudged
from cas.graph.kinds.criterion import CriterionRecord
from cas.graph.links import Relation
from cas.store import sorting
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.sorting import Entries, Mask
from cas.store.stamp import stamp
from cas.store.store import Store

Outcome = Literal["PASS", "FAIL", "UNKNOWN"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
_KEYS_PER_TRANSACTION = 20_000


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


def at(txn: Transaction, key: bytes) -> Verdict | None:
    fields = txn.load(Table.VERDICTS, key)
    return None if fields is None else _verdict(key, fields)


def outcome_at(txn: Transaction, key: bytes) -> Outcome | None:
    return verdict.outcome if (verdict := at(txn, key)) else None


def values_of(store: Store, contents: Entries, criterion: str, judge: str) -> tuple[Mask, Floats]:
    """Which have a verdict, and for those 1 for PASS, 0 for FAIL and NaN for UNKNOWN."""
    order, letters = np.argsort(sorting.heads(contents)), np.zeros(len(contents), np.uint8)
    for start in range(0, len(order), _KEYS_PER_TRANSACTION):
        part = order[start : start + _KEYS_PER_TRANSACTION]
        keys = sorting.join_fields(contents[part], np.full(len(part), key_suffix(criterion, judge), "S64"))
        with store.read() as txn:
            found = txn.get_all(Table.VERDICTS, keys.view(f"V{keys.itemsize}").tolist())
        letters[part] = [value[len(b'["')] if value else 0 for value in found]
    return letters > 0, np.select([letters == ord("P"), letters == ord("F")], [1.0, 0.0], np.nan)


def counted(values: Floats) -> dict[str, int]:
    """How many have each outcome. Partial credit has none."""
    masks = values == 1, values == 0, np.isnan(values)
    return {outcome: int(mask.sum()) for outcome, mask in zip(OUTCOMES, masks, strict=True)}


def judged_pairs(txn: Transaction, run: str) -> list[tuple[str, str]]:
    """Each criterion and judge that were used on a run together. Format 1 did not note which went with which."""
    if noted := events.of(txn, run, WasJudged):
        return list(dict.fromkeys((event.criterion, event.judge) for event in noted))
    used = links.targets(links.of(txn, run, Relation.JUDGED_WITH))
    criteria = [id for id in used if objects.type_of(txn, id) is CriterionRecord]
    return list(product(criteria, (id for id in used if id not in criteria)))


def note_pair(txn: Transaction, run: str, criterion: str, judge: str) -> None:
    """Call it before the two are linked to the run."""
    for pair in [*judged_pairs(txn, run), (criterion, judge)]:
        events.add_once(txn, run, WasJudged(*pair, Stamp.now()))


def all_of(txn: Transaction, content: bytes) -> list[Verdict]:
    return [_verdict(*entry) for entry in txn.load_all(Table.VERDICTS, content)]


def add_if_new(txn: Transaction, key: bytes, outcome: Outcome, note: str | None, trace: str) -> Outcome:
    """Gives the outcome that stands."""
    txn.put_missing(Table.VERDICTS, {key: json.dumps([outcome, note, trace, *stamp().values()]).encode()})
    return outcome_at(txn, key) or outcome
