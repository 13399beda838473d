"""`pull`: checks what a remote offers, stores its bytes, and then makes it all visible in one transaction."""

from dataclasses import replace

from cas.derivations import engines
from cas.derivations.step import output_names
from cas.errors import BadInputError, CasError, DamagedError
from cas.files.small import blob_id_of
from cas.graph import objects, refs
from cas.graph.objects import Contents
from cas.records.kinds import parse_record
from cas.remotes import assignments, verdicts
from cas.remotes.closure import Closure, Facts
from cas.remotes.exchange import Exchange, Exchanged, Request
from cas.remotes.mirror import Mirror, OvertakenError
from cas.remotes.pull.receiving import Receiver
from cas.splits.assignments import StaleAssignmentsError
from cas.splits.layers import tidy_layers
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.locks.leases import Lease
from cas.store.rows.index_merge import tidy_index
from cas.store.store import Store
from cas.store.writer import Writer


def pull(store: Store, mirror: Mirror, request: Request, holder: Lease | None = None) -> Exchanged:
    """`holder` keeps what comes under no ref."""

    def attempt() -> Exchanged:
        try:
            return _Pull(store, mirror, request).run(holder)
        except StaleAssignmentsError:
            raise OvertakenError from None

    result = mirror.persist(attempt)
    tidy_index(store)
    return replace(result, received=mirror.received)


class _Pull:
    def __init__(self, store: Store, mirror: Mirror, request: Request) -> None:
        self._store, self._mirror, self._request = store, mirror, request
        self._relied_on: set[str] = set()
        self._exchange = Exchange(mirror, store, mirror, request, self._has_bytes)

    def run(self, holder: Lease | None) -> Exchanged:
        exchange, mirror = self._exchange, self._mirror
        exchange.gather()
        with mirror.read() as txn:
            keys = [
                key for id in exchange.closure.held("dataset") for key in txn.keys(Table.ASSIGNED, bytes.fromhex(id))
            ]
        exchange.add_sets(key[32:].hex() for key in keys)
        self._check_records()
        result = exchange.result()
        with Writer(self._store) as writer, Writer(self._store) as locks:
            for id, split_set in exchange.sets.items():
                assignments.absorb(self._store, mirror, split_set, assignments.files_of(mirror, id), locks)
            receiver = Receiver(writer, mirror, exchange)
            result.rows = receiver.plan_rows()
            if self._request.dry_run:
                return result
            arrived = receiver.take_files()
            receiver.download_rows()
            with locks.publish() as txn:  # ahead of the rows, so that no test row is here and not known for one
                exchange.write_sets(txn)
            receiver.take_rows()
            arrived |= receiver.take_datasets()
            with writer.publish() as txn:
                result.warnings = self._write(txn, arrived)
                if holder is not None:
                    holder.hold(txn, self._request.objects)
        for id in exchange.sets:
            tidy_layers(self._store, id)
        return result

    def _has_bytes(self, id: str) -> bool:
        with self._store.read() as txn:
            if has := txn.has(Table.CONTENTS, bytes.fromhex(id)):
                self._relied_on.add(id)
        return has

    def _check_records(self) -> None:
        closure = self._exchange.closure
        with self._store.read() as txn:
            unknown = [
                id
                for id, facts in closure.facts.items()
                if facts.stored.kind == "derivation" or not objects.exists(txn, id)
            ]
        for id in dict.fromkeys([*unknown, *self._exchange.wanted_of("tree")]):
            try:
                _check_record(closure, id, closure.facts[id])
            except CasError as error:
                raise DamagedError(
                    f"{self._mirror.remote.name} has a bad record {id[:12]}: {error.message}", None
                ) from None
        for version in (version for move in self._exchange.moves for version in move.arriving):
            if version.kind != closure.facts[version.id].stored.kind:
                raise DamagedError(f"{self._mirror.remote.name} is wrong about what {version.name} is", None)

    def _write(self, txn: Transaction, arrived: dict[str, Contents]) -> list[str]:
        def has_bytes(id: str) -> bool:
            return txn.has(Table.CONTENTS, bytes.fromhex(id))

        if not all(map(has_bytes, self._relied_on)):  # a gc has run here meanwhile
            raise OvertakenError
        with self._mirror.read() as theirs:
            for id in self._exchange.closure.held("dataset"):
                verdicts.receive(txn, theirs, id)
            # Engines change the ids of our own steps, so only a store that has nothing yet takes them.
            if not refs.all_current(txn, refs.ROOTS) and not engines.configured(txn) and not self._request.objects:
                for kind, names in engines.configured(theirs).items():
                    engines.configure(txn, kind, names)
        return self._exchange.write(txn, {id: contents for id, contents in arrived.items() if not has_bytes(id)})


def _check_record(closure: Closure, id: str, facts: Facts) -> None:
    """That it hashes to its id is known. It must also be a record that this store could have made itself."""
    kind, canonical = facts.stored
    if kind == "blob" and refs.is_hex(digest := canonical[12:-2].decode(errors="replace")) and blob_id_of(digest) == id:
        return
    record = parse_record(kind, canonical)
    parts = {target for _, target in record.links()}
    if record.id != id or not parts <= {link.id for link in facts.links}:
        raise BadInputError("it is not canonical, or lacks a link")
    if (
        kind == "tree"
        and facts.contents
        and id in closure.with_bytes
        and not all(closure.facts[p].contents for p in parts)
    ):
        raise BadInputError("it lacks a file")
    if kind == "derivation":  # the names of its outputs become paths
        outputs, names = (facts.contents or {}).get("outputs", {}), facts.stored.value["config"].get("outputs", ())
        if sorted(outputs) != output_names(names) or not closure.facts.keys() >= set(outputs.values()):
            raise BadInputError("its outputs are not those that it names")
