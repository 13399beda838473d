"""Remembers what adding a file gave, so that an unchanged file only needs hashing."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from blake3 import blake3

from cas.datasets.ingest.staged import FileRows, StagedDataset
from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.recognise import Choice, Fields
from cas.formats.blocks import RowSource
from cas.formats.input import Input
from cas.graph import objects
from cas.graph.kinds.dataset import DatasetRecord, row_list
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.writer import Writer

_HEAD_BYTES = 1 << 16


class SeenFiles:
    """The key only finds a candidate. Every byte of the files is hashed before it is believed."""

    def __init__(self, sources: Sequence[RowSource]) -> None:
        self._files = [source.file for source in sources if source.file and source.file.path]
        self._usable = len(self._files) == len(sources)
        self._looks = [source.reading for source in sources] + list(map(_look, self._files))

    def recall(self, writer: Writer, asked: Fields, last: Mapping | None) -> tuple[str, StagedDataset] | None:
        """The dataset that these files gave before, if the store still holds all of it, undamaged."""
        if not self._usable:
            return None
        with writer.store.write() as txn:
            entry = txn.load(Table.SEEN_FILES, self._key(asked, last))
            contents = entry and row_list(txn, entry["id"])
            if not contents:
                return None
            writer.lease.hold(txn, [entry["id"]])
            record = objects.load_as(txn, entry["id"], DatasetRecord)
        with ThreadPoolExecutor(1) as pool:
            digests = pool.submit(self._digests)
            from cas.store.rows.row_reader import is_whole

            if not is_whole(writer.store, contents) or digests.result() != entry["digests"]:
                return None
        choice, files = (
            Choice(Mapping.from_json(record.mapping), entry["origin"]),
            [FileRows(**f) for f in entry["origins"]],
        )
        staged = StagedDataset(
            choice, record.rows_digest, contents, files, entry["normalized"], file_digests=entry["digests"]
        )
        staged.fields, staged.suggestion = entry.get("fields", []), entry.get("suggestion", [])
        return entry["id"], staged

    def remember(self, writer: Writer, id: str, staged: StagedDataset, asked: Fields, last: Mapping | None) -> None:
        if not self._usable or staged.skipped or staged.unmatched:
            return
        staged.file_digests = [staged.rows_digest] if staged.verbatim else self._digests()
        if staged.choice.mapping.files:  # those may change while the rows do not
            return
        entry: dict[str, Any] = {
            "id": id,
            "digests": staged.file_digests,
            "origins": list(map(asdict, staged.files)),
            "normalized": staged.normalized,
            "origin": staged.choice.origin,
            "fields": staged.fields,
            "suggestion": staged.suggestion,
        }
        mapping = staged.choice.mapping

        def publish(txn: Transaction) -> None:
            # The next add will find this mapping on the ref, whether or not it repeats the flags.
            again = {**entry, "origin": "remembered"}
            txn.save(Table.SEEN_FILES, self._key(Fields(finds_files=asked.finds_files), mapping), again)
            txn.save(Table.SEEN_FILES, self._key(asked, mapping), again)
            txn.save(Table.SEEN_FILES, self._key(asked, last), entry)

        writer.on_publish(publish)

    def _key(self, asked: Fields, last: Mapping | None) -> bytes:
        return blake3(json.dumps([self._looks, asked, None if asked.input else last], default=str).encode()).digest()

    def _digests(self) -> list[str]:
        digests = [file.digest() for file in self._files]
        for file in self._files:
            file.check_unchanged()
        return digests


def datasets_read_from(txn: Transaction, digest: str) -> list[str]:
    """Those that a file with this digest is known to give. It goes through all that was ever added."""
    entries = (entry for _, entry in txn.load_all(Table.SEEN_FILES))
    return list(dict.fromkeys(entry["id"] for entry in entries if entry["digests"] == [digest]))


def _look(file: Input) -> str:
    with file.open() as stream:
        return f"{file.size} {blake3(stream.read(_HEAD_BYTES)).hexdigest()}"
