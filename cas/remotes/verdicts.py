"""Verdicts that travel. A remote files them under each dataset whose traces they judge, and a store does not."""

from collections import defaultdict

from cas.graph.kinds.criterion import CriterionRecord
from cas.graph.kinds.judge import JudgeRecord
from cas.graph.kinds.judge_wrapper import JudgeWrapperRecord
from cas.graph.trace_table import judged_contents
from cas.remotes.closure import Closure
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import RowList
from cas.store.store import Store

_ID_BYTES = 32
_KEYS_PER_TRANSACTION = 20_000


def to_send(store: Store, remote: Store, closure: Closure) -> dict[bytes, bytes]:
    """The entries that the remote lacks: on the traces that are sent, by a criterion and a judge that are."""
    tables = {id: contents for id, contents in closure.held(RowList).items() if contents.trace_chunks}
    criteria = set(map(bytes.fromhex, closure.records(CriterionRecord)))
    judges = set(map(bytes.fromhex, [*closure.records(JudgeRecord), *closure.records(JudgeWrapperRecord)]))
    if not tables or not judges:
        return {}
    holders = defaultdict(list)
    for id, contents in tables.items():
        for content in judged_contents(store, contents):
            holders[content].append(bytes.fromhex(id))
    entries: dict[bytes, bytes] = {}
    after = None
    while True:
        with store.read() as txn:
            keys = txn.keys(Table.VERDICTS, after=after, limit=_KEYS_PER_TRANSACTION)
        if not keys:
            return entries
        going = (key for key in keys if key[-_ID_BYTES:] in judges and key[-2 * _ID_BYTES : -_ID_BYTES] in criteria)
        filed = [dataset + key for key in going for dataset in holders.get(key[: -2 * _ID_BYTES], ())]
        with remote.read() as txn:
            lacking = txn.absent(Table.RUN_VERDICTS, filed)
        with store.read() as txn:
            values = txn.salvage_all(Table.VERDICTS, (key[_ID_BYTES:] for key in lacking))
        entries.update((key, values[key[_ID_BYTES:]]) for key in lacking if key[_ID_BYTES:] in values)
        after = keys[-1]


def receive(ours: Transaction, theirs: Transaction, dataset: str) -> None:
    prefix = bytes.fromhex(dataset)
    lacking = ours.absent(Table.VERDICTS, [key[_ID_BYTES:] for key in theirs.keys(Table.RUN_VERDICTS, prefix)])
    ours.put_missing(Table.VERDICTS, {key: theirs.get(Table.RUN_VERDICTS, prefix + key) or b"" for key in lacking})
