"""`query`: SQL in which refs and piles are tables."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, cast

from cas.access.intake import staging
from cas.access.planning import AddOptions, Item
from cas.access.resolving import resolve, resolve_rows
from cas.access.writing import release_rows
from cas.curation import sql
from cas.curation.results import Result, Row, roles_of, table_of
from cas.curation.steps import Curated, StepOptions, carry_out, rows_of
from cas.datasets.mapping import fields
from cas.datasets.mapping.paths import FieldPath, may_be_absent, spelling
from cas.datasets.mapping.recognise import is_whole_row
from cas.derivations.built_in import BuiltIn
from cas.derivations.request import Request
from cas.derivations.reuse import Fetch
from cas.derivations.step import Derived, FieldOptions
from cas.errors import CasError, UsageError
from cas.formats.blocks import RowSource
from cas.formats.objects import batched_blocks
from cas.graph import names
from cas.graph.forms import JsonLines
from cas.graph.target import Target
from cas.splits import sets
from cas.splits import split as splitting
from cas.splits.gate import Gate
from cas.store.locks.leases import holding
from cas.store.store import Store


class QueryOptions(StepOptions, FieldOptions, total=False):
    """The fields are those of the stored rows."""


def _result(
    store: Store,
    connection: sql.Connection,
    text: str,
    statement: sql.Statement,
    gate: Gate,
    targets: Mapping[str, Target],
) -> tuple[Result, list[fields.Mapping]]:
    """With the mappings of its tables, which pass the gate."""
    tables, mappings = {}, []
    for name, target in targets.items():
        with store.read() as txn:
            if not isinstance(form := target.form_if_any(txn), JsonLines):
                raise UsageError(f"{name} is a {target.kind}, which has no rows")
        gate.apart.add(name)
        parts = release_rows(store, gate, name, form)
        tables[name] = table_of(store, name, target, parts, statement)
        mappings += [part.dataset.mapping for part in parts]
    return Result(connection, text, tables), mappings


def result_rows(store: Store, text: str, salt: str | None, purpose: str | None) -> Iterator[Row]:
    gate = Gate(store, "query", purpose)
    with sql.connected(store) as connection:
        statement = sql.parse(connection, text)
        targets = {name: _table(store, gate, name, salt) for name in roles_of(statement).values()}
        for name, target in targets.items():
            gate.require_purpose(name, target.id)
        with holding(store, [id for target in targets.values() for id in target.needs]):
            yield from _result(store, connection, text, statement, gate, targets)[0]


def _table(store: Store, gate: Gate, name: str, salt: str | None) -> Target:
    target = resolve(store, name, salt, locks=gate)
    return target if target.kind == "run" else resolve_rows(store, name, salt, locks=gate)


def store_query(store: Store, text: str, name: str, options: QueryOptions, fetch: Fetch | None) -> Curated:
    asked = {
        key: value
        for key, value in options.items()
        if key in FieldOptions.__annotations__ and value not in (None, (), [], False)
    }
    with query_work(store, text) as (work, roles):
        curated = carry_out(store, work, name, roles, options, fetch, config={"sql": text}, fields=asked)
    lock_if_tested(store, curated)
    return curated


@contextlib.contextmanager
def query_work(store: Store, text: str) -> Iterator[tuple[BuiltIn, dict[str, str]]]:
    """With the NAME of each role."""
    with sql.connected(store) as connection:
        roles = roles_of(statement := sql.parse(connection, text))

        def make(request: Request) -> tuple[str, dict[str, Any]]:
            targets = {roles[role]: rows_of(store, input) for role, input in request.inputs.items()}
            result, mappings = _result(store, connection, text, statement, request.gate, targets)
            source = RowSource("the result", lambda: batched_blocks(result), unit="row", reading="objects")
            item = Item(None, [source], [None], "", fallback=_inherited(mappings, result.columns))
            with staging(store, [item], cast(AddOptions, request.options.get("fields") or {})) as (txn, [staged]):
                request.lease.hold(txn, [staged.added.id])
            return staged.added.id, {}

        yield BuiltIn("query-v1", sql.engines(), make, statement.unsteady), roles


def lock_if_tested(store: Store, made: Derived) -> None:
    """A reworded test row is known for one only once it is locked, and reads of it must be logged from the start."""
    with store.read() as txn:
        whole = names.sole_output(txn, names.stored_target(txn, made.build))
        lineage = list(sets.lineage_of(txn, whole)) if sets.curation_of(txn, whole) else []
        tested = {each.split_set for each in lineage if each.declared in (None, "test")}
        salts = [sets.load_set(txn, id).salt for id in tested if not sets.find_split(txn, whole.id, id)]
    for salt in sorted(salts):
        try:
            splitting.split(store, made.ref, whole, splitting.Request(salt))
        except CasError as error:
            store.reporter.notice(f"warning: {made.ref} has no piles, and reading it is not logged: {error.message}")


def _inherited(mappings: list[fields.Mapping], columns: list[str]) -> fields.Mapping | None:
    """Rows that still have their sources' input keep it, and so their examples and their piles."""

    def has(path: FieldPath | None) -> bool:
        return bool(path) and path is not None and spelling(str(path[0]), columns) in columns

    if (
        len({str(each._replace(tags=())) for each in mappings}) != 1
        or is_whole_row(mapping := mappings[0])
        or mapping.traces
    ):
        return None
    if not all(has(path) or may_be_absent(path) for path in mapping.input) or not (
        mapping.reference is None or has(mapping.reference)
    ):
        return None
    return mapping._replace(
        files=tuple(filter(has, mapping.files)),
        group=mapping.group if has(mapping.group) else None,
        tags=tuple(filter(has, mapping.tags)),
    )
