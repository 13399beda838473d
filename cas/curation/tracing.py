"""Which inputs a stored query gives if it sees only some of its sources' rows. Nobody gets those rows."""

import contextlib
from typing import cast

import numpy as np

from cas.access.step_tables import as_table
from cas.curation import sql
from cas.curation.results import Result, roles_of, table_of
from cas.datasets.mapping.extract import extract
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.spellings import as_keys, own_keys
from cas.derivations.inputs import as_consumed
from cas.errors import BadInputError
from cas.formats.objects import batched_blocks
from cas.graph.forms import JsonLines
from cas.graph.kinds.build import load_build
from cas.splits.gate import Released
from cas.splits.inheriting import Parts
from cas.store.rows.row_reader import load_numbers
from cas.store.sorting import Entries
from cas.store.store import Store


def inputs_given(store: Store, build: str, result: str, cases: list[Parts]) -> list[Entries]:
    """For each case, the spellings of those inputs, under the mapping of the dataset `result`."""

    def rows(*ids: str | None) -> list[Released]:
        datasets = (load_dataset(store, id) for id in ids if id)
        return [Released(store, each, load_numbers(store, each.contents), True) for each in datasets]

    with store.read() as txn:
        text = (record := load_build(txn, build)).step(txn).config["set"]["sql"]
    mapping, tables, found = load_dataset(store, result).mapping, {}, []
    with sql.connected(store) as connection:
        roles = roles_of(statement := sql.parse(connection, text))
        for role in record.inputs:
            with store.read() as txn:
                taken = as_consumed(txn, record, role).target
            target = as_table(store, roles[role], taken, reads=True)
            with store.read() as txn:
                form = cast(JsonLines, target.form(txn))
            tables[role] = table_of(store, roles[role], target, rows(*form.datasets), statement)
        for case in cases:
            keys = [as_keys([])]
            given = {roles[role]: t.of(rows(case[role])) if role in case else t for role, t in tables.items()}
            with contextlib.suppress(BadInputError, sql.Failure):  # those rows then stay untraced
                for block in batched_blocks(Result(connection, text, given)):
                    keys.append(own_keys(extract(block.payload, mapping)))
            found.append(np.concatenate(keys))
    return found
