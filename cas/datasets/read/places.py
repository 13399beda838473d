"""Which file and line a dataset's row came from."""

from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

from cas.graph import events
from cas.graph.events import SourceFile, WasAdded
from cas.store.store import Store


class Place(NamedTuple):
    file: str | None
    """None for a stream."""
    line: int
    unit: str

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.line}" if self.file else f"{self.unit} {self.line}"


class Places:
    """Where one `add` found each row. Rows count from 0, lines from 1."""

    def __init__(self, event: WasAdded | None) -> None:
        self._files = event.files if event else [SourceFile(None)]
        self._starts = list(accumulate((file.rows for file in self._files[:-1]), initial=0))
        self._gaps_at = [list(accumulate(file.gaps[::2])) for file in self._files]
        self._skipped = [list(accumulate(file.gaps[1::2], initial=0)) for file in self._files]

    @staticmethod
    def newest(store: Store, dataset: str) -> "Places":
        with store.read() as txn:
            adds = [event for event in events.of(txn, dataset, WasAdded) if event.files]
        return Places(adds[-1] if adds else None)

    def of(self, row: int) -> Place:
        index = bisect_right(self._starts, row) - 1
        file, row = self._files[index], row - self._starts[index]
        return Place(file.path, row + 1 + self._skipped[index][bisect_right(self._gaps_at[index], row)], file.unit)
