"""`push`: data first, in files that nothing names yet, and then one new state with all the refs."""

from dataclasses import replace

import numpy as np

from cas.datasets.trace_table import all_traces
from cas.derivations import engines
from cas.provenance.nodes import caption, node
from cas.remotes import assignments, merging
from cas.remotes.exchange import Exchange, Exchanged, Request
from cas.remotes.files import File, Uploader
from cas.remotes.mirror import Mirror, OvertakenError, note_files
from cas.remotes.sending import Holdings, Sender
from cas.splits import sets
from cas.splits.gate import Gate
from cas.store import objects
from cas.store.leases import Lease
from cas.store.objects import Contents, Link, Tie
from cas.store.store import Store
from cas.store.tables import Table, number_key
from cas.store.transaction import Transaction


def push(store: Store, mirror: Mirror, request: Request, purpose: str | None) -> Exchanged:
    gate = Gate(store, "push", purpose or f"push to {mirror.remote.name}")

    def attempt() -> Exchanged:
        listing = mirror.listing()
        with Lease(store) as lease, mirror.uploader(listing) as uploader:
            return _Push(store, mirror, request, Holdings(mirror, listing), uploader).run(lease, gate)

    return replace(mirror.persist(attempt), sent=mirror.sent, received=mirror.received)


class _Push:
    def __init__(self, store: Store, mirror: Mirror, request: Request, holdings: Holdings, uploader: Uploader) -> None:
        self._store, self._mirror, self._request, self._holdings, self._uploader = (
            store,
            mirror,
            request,
            holdings,
            uploader,
        )
        self._exchange = Exchange(store, mirror, mirror, request, lambda id: holdings.contents(id) is not None)
        self._sender = Sender(store, mirror, holdings, uploader)
        self._arrived: dict[str, Contents] = {}
        self._assignments: dict[str, list[File]] = {}
        self._assigned: dict[bytes, bool] = {}
        self._checked: set[File] = set()

    def run(self, lease: Lease, gate: Gate) -> Exchanged:
        exchange, sender, epoch = self._exchange, self._sender, self._mirror.state.epoch
        with self._store.write() as txn:
            lease.hold(txn, exchange.roots)
        exchange.gather()
        gatherers = self._gather_assignments()
        self._check_assignments()
        if not self._request.dry_run:
            self._mirror.check_fit()
        # Large ones first: a pile then has no rows of its own to send.
        for id, contents in sorted(exchange.wanted_of("dataset").items(), key=lambda each: -each[1]["rows"]):
            self._arrived[id] = sender.plan_rows(id, contents, self._request.dry_run)
        result = self._result()
        if self._request.dry_run:
            return result
        self._send(gate, gatherers)
        verdicts = self._verdicts()
        while True:
            try:
                result.warnings = self._mirror.commit(lambda txn: self._write(txn, verdicts))
                return result
            except OvertakenError:
                self._mirror.sync()
                with self._mirror.read() as txn:
                    # After a gc, neither what we found there nor what we sent need be there any more.
                    if self._mirror.state.epoch != epoch or exchange.is_stale(txn) or sender.is_stale(txn):
                        raise
                self._check_assignments()

    def _gather_assignments(self) -> dict[str, assignments.Gatherer]:
        exchange, gatherers = self._exchange, {}
        held = exchange.closure.held("dataset")
        piles = [facts.stored.value for facts in exchange.closure.of_kind("pile").values()]
        with self._mirror.read() as txn:
            assigned = dict(txn.load_all(Table.ASSIGNED))
        for locked in sets.open_sets(self._store).values():
            id = locked.split_set
            with self._store.read() as txn:
                split_set = sets.load_set(txn, id)
            is_intact = self._holdings.lost.isdisjoint(f.segment for f in assignments.files_of(self._mirror, id))
            covered = [
                k[:32].hex() for k, is_whole in assigned.items() if is_whole and is_intact and k[32:].hex() == id
            ]
            bodies = [body for _, body, of_set, _ in piles if of_set == id and body in held and body not in covered]
            others = exchange.wanted_of("dataset") if is_intact else held
            gatherer = assignments.Gatherer(self._store, split_set, locked, covered)
            for dataset in dict.fromkeys([*bodies, *others]):
                if gatherer.take(dataset) or dataset in bodies:
                    key = bytes.fromhex(dataset + id)
                    self._assigned[key] = dataset in bodies or (is_intact and assigned.get(key, False))
                    gatherers[id] = gatherer
        exchange.add_sets(gatherers)
        self._assignments = {id: [] for id in gatherers}
        return gatherers

    def _check_assignments(self) -> None:
        """A remote whose assignments contradict each other could never be pulled again."""
        for id in self._assignments:
            files = [f for f in assignments.files_of(self._mirror, id) if f.segment not in self._holdings.lost]
            if unchecked := [file for file in files if file not in self._checked]:
                assignments.absorb(self._store, self._mirror, self._exchange.sets[id], unchecked, None)
                self._checked.update(unchecked)

    def _send(self, gate: Gate, gatherers: dict[str, assignments.Gatherer]) -> None:
        exchange, sender = self._exchange, self._sender
        name = ", ".join(self._request.names) or "all refs"
        parts = [
            (id, None if np.array_equal(positions, np.arange(exchange.wanted[id]["rows"])) else positions)
            for id, positions in sender.lacking.items()
        ]
        released = gate.parts(name, parts) if parts else []
        with self._mirror.read() as txn:
            examples = [(id, f) for id, f in exchange.closure.of_kind("example").items() if not objects.exists(txn, id)]
        for id, facts in examples:
            gate.example(id, facts.stored.canonical)
        sender.send_rows(released)
        files = exchange.wanted_of("blob", "tensor", "tree")
        sender.send_chunks([chunk for contents in files.values() for chunk in contents["chunks"]])
        self._arrived |= files
        sending = {
            id: [self._uploader.start("assignments", d) for d in each.encoded()] for id, each in gatherers.items()
        }
        sender.finish()
        self._assignments = {id: [task.result() for task in tasks] for id, tasks in sending.items()}
        with self._store.write() as txn:
            assignments.mark_absorbed(txn, [file for files in self._assignments.values() for file in files])

    def _verdicts(self) -> list[tuple[bytes, bytes]]:
        """Those on the traces that are sent, by a criterion and a judge that are."""
        closure, found = self._exchange.closure, []
        tables = {id: contents for id, contents in closure.held("dataset").items() if "trace_chunks" in contents}
        if not tables or not closure.of_kind("judge"):
            return []
        verdicts: dict[bytes, list[tuple[bytes, bytes]]] = {}
        for key, value in self._store.scan(Table.VERDICTS):
            if value is not None and {key[-64:-32].hex(), key[-32:].hex()} <= closure.facts.keys():
                verdicts.setdefault(key[:-64], []).append((key, value))
        for id, contents in tables.items():
            for content in {entry.content for entry in all_traces(self._store, id, contents)}:
                found += [(bytes.fromhex(id) + key, value) for key, value in verdicts.get(content, ())]
        return found

    def _write(self, txn: Transaction, verdicts: list[tuple[bytes, bytes]]) -> list[str]:
        # Whatever another push has brought meanwhile stands.
        arrived = {id: contents for id, contents in self._arrived.items() if self._holdings.contents(id) is None}
        self._sender.write(txn)
        for id, files in self._assignments.items():
            lost = [f for f in assignments.files_of(self._mirror, id) if f.segment in self._holdings.lost]
            for file in lost:
                txn.delete(Table.ASSIGNMENT_FILES, bytes.fromhex(id) + number_key(file.segment))
            for key in txn.keys(Table.ASSIGNED) if lost else ():  # so that others send theirs again too
                if key[32:].hex() == id:
                    txn.save(Table.ASSIGNED, key, False)
            note_files(txn, files)
            for file in files:
                txn.put(Table.ASSIGNMENT_FILES, bytes.fromhex(id) + number_key(file.segment))
        for key, is_whole in self._assigned.items():
            txn.save(Table.ASSIGNED, key, is_whole)
        merging.append_missing(txn, Table.RUN_VERDICTS, verdicts)
        kinds = {facts.stored.value["kind"] for facts in self._exchange.closure.of_kind("derivation").values()}
        with self._store.read() as ours:
            configured = engines.configured(ours)
        for kind, names in configured.items():
            if (self._request.is_for_everything or kind in kinds) and engines.configured(txn).get(kind) != names:
                engines.configure(txn, kind, names)
        return self._exchange.write(txn, arrived)

    def _result(self) -> Exchanged:
        result, closure = self._exchange.result(), self._exchange.closure
        result.rows = sum(map(len, self._sender.lacking.values()))
        newest = [move.wanted[-1] for move in self._exchange.moves if move.wanted]
        own = {*newest, *(link.id for id in newest for link in closure.facts[id].links if _is_part(link))}
        piles = {facts.stored.value[1]: id for id, facts in closure.of_kind("pile").items()}
        own.update(body for body, pile in piles.items() if pile in own)
        with self._store.read() as txn:
            result.upstream = [caption(node(txn, piles.get(id, id))) for id in self._sender.lacking.keys() - own]
        result.upstream.sort()
        return result


def _is_part(link: Link) -> bool:
    return link.role.startswith("output ") if link.tie is Tie.HOLDS else link.role == "traces"
