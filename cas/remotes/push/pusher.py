"""`push`: data first, in files that nothing names yet, and then one new state with all the refs."""

from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cas.derivations import engines
from cas.graph import objects
from cas.graph.kinds import record_type
from cas.graph.kinds.base import Record
from cas.graph.kinds.derivation import DerivationRecord
from cas.graph.kinds.pile import PileRecord
from cas.graph.links import PARTS
from cas.graph.walk import path_to
from cas.provenance.nodes import caption, node
from cas.remotes import erasing, verdicts
from cas.remotes.exchange import Exchange, Exchanged, Request
from cas.remotes.files import Uploader
from cas.remotes.mirror import Mirror, OvertakenError
from cas.remotes.push.assignment_sender import AssignmentSender
from cas.remotes.push.sending import Holdings, Sender
from cas.splits.gate import Gate
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import Chunked, Contents, Listing, RowList
from cas.store.locks.leases import Lease
from cas.store.store import Store

if TYPE_CHECKING:
    from cas.erasing.report import Erased


def push(store: Store, mirror: Mirror, request: Request, purpose: str | None) -> Exchanged:
    gate = Gate(store, "push", purpose or f"push to {mirror.remote.name}")

    erased: dict[str, Erased] = {}

    def attempt() -> Exchanged:
        if here := erasing.take(store, mirror, request.consent, request.dry_run):
            erased["here"] = here
        if there := erasing.give(store, mirror, request.force or request.consent is True, request.dry_run):
            erased["there"] = there
        if erased and request.dry_run:  # what moves depends on them
            return Exchanged(*mirror.remote, dry_run=True)
        listing = mirror.listing()
        with Lease(store) as lease, mirror.uploader(listing) as uploader:
            return _Push(store, mirror, request, Holdings(mirror, listing), uploader).run(lease, gate)

    return replace(mirror.persist(attempt), sent=mirror.sent, received=mirror.received, erased=erased)


class _Push:
    def __init__(self, store: Store, mirror: Mirror, request: Request, holdings: Holdings, uploader: Uploader) -> None:
        self._store, self._mirror, self._request, self._holdings = store, mirror, request, holdings
        self._uploader = uploader
        self._exchange = Exchange(store, mirror, mirror, request, lambda id: holdings.contents(id) is not None)
        self._sender = Sender(store, mirror, holdings, uploader)
        self._arrived: dict[str, Contents] = {}

    def run(self, lease: Lease, gate: Gate) -> Exchanged:
        exchange, sender, epoch = self._exchange, self._sender, self._mirror.state.epoch
        with self._store.write() as txn:
            lease.hold(txn, exchange.roots)
        exchange.gather()
        self._assignments = AssignmentSender(self._store, self._mirror, exchange, self._holdings.lost)
        self._assignments.check()
        if not self._request.dry_run:
            self._mirror.check_fit()
        # Large ones first: a pile then has no rows of its own to send.
        for id, contents in sorted(exchange.wanted_of(RowList).items(), key=lambda each: -each[1].rows):
            self._arrived[id] = sender.plan_rows(id, contents, self._request.dry_run)
        result = self._result()
        if self._request.dry_run:
            return result
        self._send(gate)
        judged = verdicts.to_send(self._store, self._mirror, exchange.closure)
        while True:
            try:
                result.warnings = self._mirror.commit(lambda txn: self._write(txn, judged))
                return result
            except OvertakenError:
                self._mirror.sync()
                with self._mirror.read() as txn:
                    # After a gc, neither what we found there nor what we sent need be there any more.
                    if self._mirror.state.epoch != epoch or exchange.is_stale(txn) or sender.is_stale(txn):
                        raise
                if erasing.known(self._mirror) - erasing.known(self._store):
                    raise
                self._assignments.check()

    def _send(self, gate: Gate) -> None:
        exchange, sender = self._exchange, self._sender
        name = ", ".join(self._request.names) or "all refs"
        datasets = exchange.wanted_of(RowList)
        parts = [
            (id, None if np.array_equal(positions, np.arange(datasets[id].rows)) else positions)
            for id, positions in sender.lacking.items()
        ]
        released = gate.parts(name, parts) if parts else []
        with self._mirror.read() as txn:
            showing = [
                (id, facts.stored.record)
                for id, facts in exchange.closure.facts.items()
                if record_type(facts.stored.kind).inputs_shown is not Record.inputs_shown
                and not objects.exists(txn, id)
            ]
        for id, record in showing:
            gate.record(id, record)
        sender.send_rows(released)
        files = exchange.wanted_of(Chunked)
        by_root: dict[str, list[str]] = defaultdict(list)
        for id, contents in files.items():
            by_root[path_to(exchange.closure.with_bytes, id)[0]] += contents.chunks
        sender.send_chunks(list(by_root.values()))
        self._arrived |= {**files, **exchange.wanted_of(Listing)}
        self._assignments.send(self._uploader)
        sender.finish()

    def _write(self, txn: Transaction, judged: dict[bytes, bytes]) -> list[str]:
        # Whatever another push has brought meanwhile stands.
        arrived = {id: contents for id, contents in self._arrived.items() if self._holdings.contents(id) is None}
        self._sender.write(txn)
        self._assignments.write(txn)
        txn.put_missing(Table.RUN_VERDICTS, judged)
        kinds = {step.kind for step in self._exchange.closure.records(DerivationRecord).values()}
        with self._store.read() as ours:
            configured = engines.configured(ours)
        for kind, names in configured.items():
            if (self._request.is_for_everything or kind in kinds) and engines.configured(txn).get(kind) != names:
                engines.configure(txn, kind, names)
        return self._exchange.write(txn, arrived)

    def _result(self) -> Exchanged:
        result, closure = self._exchange.result(), self._exchange.closure
        result.rows = sum(map(len, self._sender.lacking.values()))
        tips = (move.tip.subject for move in self._exchange.moves if move.tip)
        newest = [id for id in tips if id in closure.facts]
        own = {*newest, *(link.target for id in newest for link in closure.facts[id].links if link.relation in PARTS)}
        piles = {pile.dataset: id for id, pile in closure.records(PileRecord).items()}
        with self._store.read() as txn:
            result.upstream = [caption(node(txn, piles.get(id, id))) for id in self._sender.lacking.keys() - own]
        result.upstream.sort()
        return result
