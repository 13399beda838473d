"""What `describe` says of an example: where it stands, and in which piles. It never shows a test row."""

from typing import Any

from cas.datasets.read.lookup import ExampleFinder
from cas.datasets.read.places import Places
from cas.errors import command
from cas.graph import events, links, objects
from cas.graph.events import WasAdded
from cas.graph.kinds.dataset import drawing_on, row_list
from cas.graph.kinds.example import ExampleRecord
from cas.graph.links import Relation
from cas.graph.names import names_of
from cas.graph.target import Target
from cas.identity.piles import PILES
from cas.splits import sets
from cas.splits.gate import test_salts
from cas.store.contents import MANY_BATCHES
from cas.store.rows.packs import batch_of
from cas.store.rows.row_lists import positions_of
from cas.store.store import Store


def withheld(store: Store, id: str, inputs: list[Any]) -> dict[str, Any] | None:
    """What to show in place of an object that gives away these inputs, if one is a test row."""
    locked = sets.open_sets(store) if inputs else {}
    if not any(test_salts(locked, input) for input in inputs):
        return None
    return {"withheld": f"this is test data; `{command('cat-file', '-p', id[:12])}` shows it, and is logged"}


def example_details(store: Store, target: Target) -> dict[str, Any]:
    finder = ExampleFinder(store)
    found = finder.find_all([id := target.id])[0]
    with store.read() as txn:
        example = found.example if found else objects.load_as(txn, id, ExampleRecord)
    locked = sets.open_sets(store)
    piles = [
        {"salt": salt, "split_set": of_set.split_set, "pile": PILES[assigned[0]], "key": assigned[1]}
        for salt, of_set in locked.items()
        if (assigned := of_set.of_example(id))
    ]
    shown = withheld(store, id, [example.input]) or {"input": example.input, "reference": example.reference}
    return {**shown, "piles": piles, "found_in": _occurrences(store, finder.rows_of(id))}


def _occurrences(store: Store, numbers: set[int]) -> list[dict[str, Any]]:
    """The first row of each dataset that holds one of these rows; the dataset that was added first leads."""
    found = []
    with store.read() as txn:
        datasets = drawing_on(txn, {MANY_BATCHES, *map(batch_of, numbers)}) if numbers else []
    for dataset in datasets:
        with store.read() as txn:
            contents, versions, adds = row_list(txn, dataset), names_of(txn, dataset), events.of(txn, dataset, WasAdded)
            if contents is None or not (adds or versions or links.to(txn, dataset, Relation.OUTPUT)):
                continue  # collected, or only the body of a pile
        if positions := list(positions_of(store, contents, numbers)):
            event = adds[0] if adds else None
            found.append(
                {
                    "dataset": dataset,
                    "versions": versions,
                    **Places(event).of(positions[0])._asdict(),
                    "rows": len(positions),
                    **{key: event and getattr(event.by, key) for key in ("user", "host", "time")},
                }
            )
    return sorted(found, key=lambda place: place["time"] or "~")
