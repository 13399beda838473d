"""`export` of a run: the rows of its files, or its traces as records."""

from collections.abc import Iterator

import numpy as np

from cas.access.writing import write_rows
from cas.evaluation.runs import Run
from cas.formats.output import Destination
from cas.formats.values import encode_rows
from cas.graph.target import Target
from cas.splits.gate import Gate
from cas.store.locks.leases import holding
from cas.store.store import Store
from cas.support.batching import batched


def export(
    store: Store, gate: Gate, name: str, target: Target, to: Destination, format: str | None, records: bool
) -> None:
    """Rows come file by file. Of a later file, only those come that added a trace."""
    run = Run(store, name, target=target)
    with holding(store, [run.id]):
        if records:
            traces = run.release(gate)

            def pieces() -> Iterator[bytes]:
                return (encode_rows(batch)[0] for batch in batched(traces.read(run.entries), 1000))
        else:
            later = {id: sorted({e.position for e in run.entries if e.dataset == id}) for id in list(run.datasets)[1:]}
            parts = gate.parts(
                name, [(id, np.array(later[id], np.intp) if id in later else None) for id in run.datasets]
            )

            def pieces() -> Iterator[bytes]:
                return (block for part in parts for block in part.blocks())

        write_rows(pieces, to, format)
