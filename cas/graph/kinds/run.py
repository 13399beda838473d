"""One model's pass over examples. It gains files under one id, so each version says which it has."""

from collections import defaultdict
from dataclasses import field
from datetime import UTC
from typing import Annotated, Any

from cas.graph import events, objects
from cas.graph.events import WasImported, WasRunOn
from cas.graph.forms import Form, JsonLines
from cas.graph.kinds.base import Parts, Record
from cas.graph.kinds.rules import Json, Name, Rule, Text, validated
from cas.graph.origins import ADDED, Origins, Use, wholes_of
from cas.graph.trace_table import distinct_traces
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store


def _utc(time: Any) -> str:
    from pydantic import AwareDatetime

    return validated(AwareDatetime, time).astimezone(UTC).isoformat()


class RunRecord(Record):
    object_kind = "run"
    through_role = "traces"
    grows = True

    target_version: Name
    config: dict[Text, Json] = field(default_factory=dict)
    time: Annotated[str, Rule(before=_utc)] = field(kw_only=True)

    def form(self, use: Use) -> Form:
        return JsonLines(tuple(wholes_of(use.origins)), are_traces=True)

    def origins(self, txn: Transaction, id: str) -> Origins:
        return origins_of_files(txn, id, held_files(txn, imported_files(txn, id)))

    def made_with(self, txn: Transaction, id: str) -> dict[str, Use]:
        return {"model": model} if (model := model_of(txn, id)) else {}

    def parts(self, store: Store, use: Use) -> Parts:
        """What it gave, by example and repeat."""
        with store.read() as txn:
            files = held_files(txn, wholes_of(use.origins))
        found = defaultdict(list)
        for entry in distinct_traces(store, files):
            found[f"{entry.example} repeat {entry.repeat}"].append(entry.content.hex())
        return {"trace": {slot: sorted(contents) for slot, contents in found.items()}}


def imported_files(txn: Transaction, run: str) -> list[str]:
    """Oldest first."""
    return list(dict.fromkeys(event.dataset for event in events.of(txn, run, WasImported)))


def origins_of_files(txn: Transaction, run: str, files: list[str]) -> Origins:
    """Each file has the history with which the run first got it."""
    first = {event.dataset: event.origins for event in reversed(events.of(txn, run, WasImported))}
    return tuple(origin._replace(through=file) for file in files for origin in first.get(file) or ADDED)


def model_of(txn: Transaction, run: str) -> Use | None:
    """None if its model is only a label."""
    return next((Use(event.model, event.origins) for event in events.of(txn, run, WasRunOn)), None)


def held_files(txn: Transaction, files: list[str]) -> list[str]:
    """Those that are left, if any are. A run that was removed and collected comes back at its next import."""
    return [id for id in files if objects.has_contents(txn, id)] or files
