"""Adding datasets within one write."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Self

from cas.datasets.ingest.named_files import NamedFiles
from cas.datasets.ingest.seen import SeenFiles
from cas.datasets.ingest.staged import Late, StagedDataset
from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.recognise import Fields
from cas.errors import DamagedError
from cas.formats.blocks import RowSource
from cas.graph import objects
from cas.graph.kinds.dataset import DatasetRecord
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.contents import RowList
from cas.store.rows import row_index
from cas.store.store import Store
from cas.store.writer import Writer
from cas.support.parallel import Workers

if TYPE_CHECKING:
    from cas.datasets.ingest.pipeline import Attach
    from cas.store.rows.row_reader import Numbers
    from cas.store.rows.row_writer import RowWriter

# Adding an unchanged file checks the row index too, unless that is far larger than the file.
_CHECKED_INDEX_ENTRIES = 1 << 20


def mend_index(store: Store, most_entries: int | None = None) -> bool:
    """Build the row index again if it is damaged. Says whether it was."""
    if row_index.is_sound(store, most_entries):
        return False
    from cas.datasets.ingest.reindex import rebuild_index

    store.reporter.notice("the row index is damaged, and is being built again")
    rebuild_index(store)
    return True


class DatasetWriter:
    """A context manager: leave it, then publish the `Writer`."""

    def __init__(self, writer: Writer, chunks: ChunkWriter) -> None:
        self._writer, self._chunks = writer, chunks
        self._stack = contextlib.ExitStack()
        self._workers = self._stack.enter_context(Workers("cas.datasets.ingest.identify"))
        self._rows: RowWriter | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self._stack.__exit__(failure, *details)  # type: ignore[arg-type]
        if failure is None and self._rows is not None and self._rows.damaged:
            from cas.datasets.ingest.heal import repoint_datasets

            repoint_datasets(self._writer, self._chunks, self._rows.damaged)

    @property
    def wrote_rows(self) -> bool:
        return self._rows is not None

    def add(
        self,
        sources: Sequence[RowSource],
        asked: Fields,
        last: Mapping | None = None,
        skip_invalid: bool = False,
        late: Late | None = None,
        attach: "Attach | None" = None,
    ) -> tuple[str, StagedDataset]:
        seen = SeenFiles(sources)
        with contextlib.suppress(DamagedError):  # adding the file in full then mends it
            if recalled := seen.recall(self._writer, asked, last):
                mend_index(self._writer.store, _CHECKED_INDEX_ENTRIES + 2 * recalled[1].contents.rows)
                return recalled
        with self._writer.store.read() as txn:
            may_know_rows = bool(row_index.part_sizes(txn))
        self._workers.expect(0 if may_know_rows else sum(source.file.size or 0 for source in sources if source.file))
        # Imported only now, so that adding an unchanged file does not wait for it.
        from cas.datasets.ingest.pipeline import Ingest

        ingest = Ingest(self._writer.store, sources, asked, last, skip_invalid, late or Late())
        staged = ingest.run(self._workers, self._row_writer(), self._chunks, attach)
        id = stage_dataset(self._writer, staged.rows_digest, staged.choice.mapping, staged.contents, staged.named)
        seen.remember(self._writer, id, staged, asked, last)
        return id, staged

    def put_rows(self, blocks: Iterable[bytes], mapping: Mapping, size: int) -> Iterator["Numbers"]:
        """Store rows that come from another store, and give their numbers here."""
        from cas.datasets.ingest.pipeline import ingest_clean

        self._workers.expect(size)
        return ingest_clean(self._writer.store, self._workers, self._row_writer(), blocks, mapping)

    def _row_writer(self) -> "RowWriter":
        from cas.store.rows.row_writer import RowWriter

        if self._rows is None:
            self._rows = self._stack.enter_context(RowWriter(self._writer))
        self._rows.begin_dataset()
        return self._rows


def stage_dataset(
    writer: Writer, rows_digest: str, mapping: Mapping, contents: RowList, named: NamedFiles | None
) -> str:
    """Have the writer publish a dataset. A copy that the store already holds stands, unless it is damaged."""

    from cas.store.rows.row_reader import is_whole

    record = DatasetRecord.of(rows_digest=rows_digest, mapping=mapping.to_json())
    id = record.id
    with writer.store.read() as txn:
        old = objects.salvage_contents(txn, id)
    replace = isinstance(old, RowList) and old != contents and not is_whole(writer.store, old)

    def publish(txn: Transaction) -> None:
        objects.put(txn, record)
        if replace or objects.salvage_contents(txn, id) is None:
            objects.set_contents(txn, {id: contents})

    writer.on_publish(publish)
    if named and named.blobs:
        writer.on_publish(named.publisher(id))
    return id
