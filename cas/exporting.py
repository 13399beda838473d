"""`export`: gives back what was added."""

from collections.abc import Iterable, Iterator
from functools import partial

from cas.errors import UsageError, command
from cas.files.blobs import read_blob
from cas.formats.output import Destination, writing
from cas.names import resolve
from cas.parallel import Workers
from cas.splits.gate import Gate, Released
from cas.store.leases import holding
from cas.store.store import Store


def export(
    store: Store, name: str, to: Destination, *, records: bool, salt: str | None, purpose: str | None
) -> None:
    target = resolve(store, name, salt)
    pieces: Iterable[bytes]
    with holding(store, [target.id]):
        if target.kind in ("dataset", "pile"):
            rows = Gate(store, "export", purpose).dataset(name, target.id)
            pieces = _records(rows) if records else rows.blocks()
        elif target.kind == "blob" and not records:
            pieces = read_blob(store, target.id)
        else:
            lacks = "rows" if records else "file to give back"
            raise UsageError(f"{name} is a {target.kind}, which has no {lacks}", command("cat-file", "-p", name))
        with writing(to) as file:
            for piece in pieces:
                file.write(piece)


def _records(rows: Released) -> Iterator[bytes]:
    from cas.datasets.records import record_lines

    with Workers(record_lines.__module__) as workers:
        workers.expect(rows.dataset.contents["size"])
        for _, lines in workers.map(partial(record_lines, rows.dataset.mapping), rows.blocks(), len):
            yield lines
