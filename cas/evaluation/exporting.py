"""`export` of a run: the rows of its files, or its traces as records."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from cas.datasets.records import parse_stored
from cas.evaluation.runs import Run
from cas.formats.output import Destination, writing
from cas.formats.values import encode_rows
from cas.identity.bulk import split_lines
from cas.splits.gate import Gate
from cas.store.leases import holding
from cas.store.store import Store


def export_run(store: Store, name: str, to: Destination, format: str, records: bool, purpose: str | None) -> None:
    """Rows come file by file. Of a later file, only those come that added a trace."""
    run, gate = Run(store, name), Gate(store, "export", purpose)
    with holding(store, [run.id]):
        if records:
            traces = run.release(gate)

            def pieces() -> Iterator[bytes]:
                remaining = traces.read(run.entries)
                while batch := list(islice(remaining, 1000)):
                    yield encode_rows(batch)[0]
        else:
            later = {id: sorted({e.position for e in run.entries if e.dataset == id}) for id in list(run.datasets)[1:]}
            parts = gate.parts(
                name, [(id, np.array(later[id], np.intp) if id in later else None) for id in run.datasets]
            )

            def pieces() -> Iterator[bytes]:
                return (block for part in parts for block in part.blocks())

        with writing(to) as file:
            if format == "parquet":
                from cas.formats.parquet import write_parquet

                write_parquet(lambda: (list(map(parse_stored, split_lines(piece))) for piece in pieces()), file)
            else:
                for piece in pieces():
                    file.write(piece)
