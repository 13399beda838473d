"""What `describe` says of an example: where it stands, and in which piles. It never shows a test row."""

import json
from typing import Any

from cas.datasets.read.lookup import ExampleFinder
from cas.datasets.read.places import Places
from cas.errors import command
from cas.graph import objects
from cas.graph.objects import Tie
from cas.identity.piles import PILES
from cas.provenance.nodes import names_of
from cas.splits import sets
from cas.splits.gate import test_salts
from cas.store.rows.row_lists import datasets_drawing_on, positions_of
from cas.store.store import Store


def example_details(store: Store, id: str) -> dict[str, Any]:
    finder = ExampleFinder(store)
    found = finder.find_all([id])[0]
    with store.read() as txn:
        _, input, reference = json.loads(found.example.canonical if found else objects.get(txn, id).canonical)
    locked = sets.open_sets(store)
    piles = [
        {"salt": salt, "split_set": of_set.split_set, "pile": PILES[assigned[0]], "key": assigned[1]}
        for salt, of_set in locked.items()
        if (assigned := of_set.of_example(id))
    ]
    shown: dict[str, Any] = {"input": input, "reference": reference}
    if test_salts(locked, input):
        shown = {"withheld": f"this is test data; `{command('cat-file', '-p', id[:12])}` shows it, and is logged"}
    return {**shown, "piles": piles, "found_in": _occurrences(store, finder.rows_of(id))}


def _occurrences(store: Store, numbers: set[int]) -> list[dict[str, Any]]:
    """The first row of each dataset that holds one of these rows; the dataset that was added first leads."""
    found = []
    with store.read() as txn:
        datasets = datasets_drawing_on(txn, numbers)
    for dataset in datasets:
        with store.read() as txn:
            contents, versions = objects.find_contents(txn, dataset), names_of(txn, dataset)
            adds = objects.events(txn, dataset, "add")
            if contents is None or not (adds or versions or objects.links(txn, dataset, Tie.BUILT_BY)):
                continue  # collected, or only the body of a pile
        if positions := list(positions_of(store, contents, numbers)):
            event = adds[0] if adds else None
            found.append(
                {
                    "dataset": dataset,
                    "versions": versions,
                    **Places(event).of(positions[0])._asdict(),
                    "rows": len(positions),
                    **{key: event and event[key] for key in ("user", "host", "time")},
                }
            )
    return sorted(found, key=lambda place: place["time"] or "~")
