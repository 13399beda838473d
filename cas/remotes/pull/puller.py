"""`pull`: checks what a remote offers, stores its bytes, and then makes it all visible in one transaction."""

from dataclasses import replace

from cas.derivations import engines
from cas.derivations.step import output_names
from cas.errors import BadInputError, CasError, DamagedError
from cas.fsck.damage import damaged_objects
from cas.graph import erasures, events, objects, owners, refs
from cas.graph.events import Stamp, WasWritten
from cas.graph.kinds import blob, parse_record, record_type
from cas.graph.kinds.base import UnknownRecord
from cas.graph.kinds.build import BuildRecord
from cas.graph.kinds.derivation import DerivationRecord
from cas.graph.links import Relation
from cas.graph.origins import builds_of
from cas.graph.refs import Version
from cas.remotes import assignments, erasing, verdicts
from cas.remotes.closure import Closure, Facts
from cas.remotes.exchange import Exchange, Exchanged, Request
from cas.remotes.mirror import Mirror, OvertakenError
from cas.remotes.pull.receiving import Receiver
from cas.splits.assignments import StaleAssignmentsError
from cas.splits.layers import tidy_layers
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import Contents, Listing, Made, RowList
from cas.store.locks.leases import Lease
from cas.store.rows.index_merge import tidy_index
from cas.store.store import Store
from cas.store.writer import Writer


def pull(store: Store, mirror: Mirror, request: Request, holder: Lease | None = None) -> Exchanged:
    """`holder` keeps what comes under no ref."""

    erased = {}

    def attempt() -> Exchanged:
        if here := erasing.take(store, mirror, request.consent, request.dry_run):
            erased["here"] = here
        if erased and request.dry_run:  # what moves depends on them
            return Exchanged(*mirror.remote, dry_run=True)
        try:
            with erasing.as_if_given(store, mirror):
                return _Pull(store, mirror, request).run(holder)
        except StaleAssignmentsError:
            raise OvertakenError from None

    result = mirror.persist(attempt)
    tidy_index(store)
    return replace(result, received=mirror.received, erased=erased)


class _Pull:
    def __init__(self, store: Store, mirror: Mirror, request: Request) -> None:
        self._store, self._mirror, self._request = store, mirror, request
        self._relied_on: set[str] = set()
        self._damaged = set[str]() if request.objects else damaged_objects(store)
        self._exchange = Exchange(mirror, store, mirror, request, self._has_bytes)

    def run(self, holder: Lease | None) -> Exchanged:
        exchange, mirror = self._exchange, self._mirror
        exchange.gather()
        with mirror.read() as txn:
            keys = [key for id in exchange.closure.held(RowList) for key in txn.keys(Table.ASSIGNED, bytes.fromhex(id))]
        exchange.add_sets(key[32:].hex() for key in keys)
        self._check_records()
        result = exchange.result()
        with Writer(self._store) as writer, Writer(self._store) as locks:
            for id, split_set in exchange.sets.items():
                assignments.absorb(self._store, mirror, split_set, assignments.files_of(mirror, id), locks)
            receiver = Receiver(writer, mirror, exchange, self._damaged)
            result.rows = receiver.plan_rows()
            if self._request.dry_run:
                return result
            arrived = receiver.take_files()
            receiver.download_rows()
            with locks.publish() as txn:  # ahead of the rows, so that no test row is here and not known for one
                exchange.write_sets(txn)
                with mirror.read() as theirs:
                    erasures.copy_fates(txn, theirs)
            receiver.take_rows()
            arrived |= receiver.take_datasets()
            with writer.publish() as txn:
                result.warnings = self._write(txn, arrived)
                for id in (id for pick in exchange.picks if pick.version is None for id in pick.objects):
                    events.add(txn, id, WasWritten(Stamp.now()))  # so it has the grace period
                if holder is not None:
                    holder.hold(txn, self._request.objects)
        if healed := len(self._damaged & arrived.keys()):
            self._store.reporter.notice(f"mended {healed:,} damaged object(s) from {mirror.remote.name}")
        for id in exchange.sets:
            tidy_layers(self._store, id)
        return result

    def _has_bytes(self, id: str) -> bool:
        with self._store.read() as txn:
            if has := id not in self._damaged and txn.has(Table.CONTENTS, bytes.fromhex(id)):
                self._relied_on.add(id)
        return has

    def _check_records(self) -> None:
        closure = self._exchange.closure
        with self._store.read() as txn:
            unknown = [id for id in closure.facts if not objects.exists(txn, id)]
        for id in dict.fromkeys([*unknown, *self._exchange.wanted_of(Listing)]):
            try:
                _check_record(closure, id, closure.facts[id])
            except CasError as error:
                raise DamagedError(
                    f"{self._mirror.remote.name} has a bad record {id[:12]}: {error.message}", None
                ) from None
        for version in (version for move in self._exchange.moves for version in (*move.arriving, *move.mended)):
            if not _agrees(closure, version):
                raise DamagedError(f"{self._mirror.remote.name} is wrong about what {version.name} is", None)

    def _write(self, txn: Transaction, arrived: dict[str, Contents]) -> list[str]:
        def has_bytes(id: str) -> bool:
            return txn.has(Table.CONTENTS, bytes.fromhex(id))

        if not all(map(has_bytes, self._relied_on)):  # a gc has run here meanwhile
            raise OvertakenError
        with self._mirror.read() as theirs:
            owners.receive_notes(txn, theirs, self._mirror.remote.name)
            for id in self._exchange.closure.held(RowList):
                verdicts.receive(txn, theirs, id)
            # Engines change the ids of our own steps, so only a store that has nothing yet takes them.
            if not refs.all_named_by_users(txn) and not engines.configured(txn) and not self._request.objects:
                for kind, names in engines.configured(theirs).items():
                    engines.configure(txn, kind, names)
        needed = {id: contents for id, contents in arrived.items() if id in self._damaged or not has_bytes(id)}
        return self._exchange.write(txn, needed)


def _check_record(closure: Closure, id: str, facts: Facts) -> None:
    """That it hashes to its id is known. It must also be a record that this store could have made itself."""
    kind, canonical = facts.stored
    if record_type(kind) is UnknownRecord or (kind == blob.BlobRecord.object_kind and blob.is_canonical(canonical)):
        return
    record = parse_record(kind, canonical)
    own = set(record.links())
    if record.id != id or not own <= set(facts.links):
        raise BadInputError("it is not canonical, or lacks a link")
    files = (closure.facts[link.target] for link in own if link.relation is Relation.FILE)
    if facts.contents and id in closure.with_bytes and not all(file.contents for file in files):
        raise BadInputError("it lacks a file")
    if isinstance(record, BuildRecord):
        _check_build(closure, record, facts)


def _check_build(closure: Closure, record: BuildRecord, facts: Facts) -> None:
    step = closure.facts[record.derivation].stored.record
    # The names of its outputs become paths.
    if not isinstance(step, DerivationRecord) or sorted(record.outputs) != output_names(step.output_names):
        raise BadInputError("its outputs are not those that its step names")
    named = (input for input in record.inputs.values() if input.how == "output")
    if not isinstance(facts.contents, Made) or not all(builds_of(input.origins) for input in named):
        raise BadInputError("part of it is missing")


def _agrees(closure: Closure, version: Version) -> bool:
    if version.kind != closure.facts[version.id].stored.kind:
        return False
    if version.build is None:
        return version.kind != DerivationRecord.object_kind
    build = closure.facts[version.build].stored.record
    return isinstance(build, BuildRecord) and version.content == (build.derivation, build.outputs_digest)
