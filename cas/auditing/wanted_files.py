"""The files in a test set's inputs, and finding them by their bytes or by what they show."""

import base64
import binascii
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from blake3 import blake3

from cas.auditing.wanted import Hit, Test
from cas.files.prints import prints_of
from cas.identity.bulk import line_ends
from cas.identity.files import FILE_IN_ROW
from cas.identity.formulas import blob_id_of
from cas.matching import pictures
from cas.matching.pictures import Pictures
from cas.store.store import Store

# As a column of bytes is in a row, and as a data URL has it.
_EMBEDDED = re.compile(rb'(?:": ?"|;base64,)([A-Za-z0-9+/]{16,}={0,2})(?=["\')])')


class WantedFiles:
    """`tests` has the rows of each item. A hit's `line` is a place in whatever was asked about."""

    def __init__(self, store: Store, tests: Sequence[Sequence[Test]], exact: bool) -> None:
        self._store, self._items = store, defaultdict[str, list[int]](list)
        for item, rows in enumerate(tests):
            for blob in dict.fromkeys(blob for row in rows for blob in (*row.files, *row.embedded)):
                self._items[blob].append(item)
        self.count = sum(bool(rows[0].files or rows[0].embedded) for rows in tests)
        self.are_all = self.count == len(tests)
        embedded = {blob: each for rows in tests for row in rows for blob, each in row.embedded.items()}
        prints = {} if exact or not self._items else prints_of(store, self._items) | embedded
        self._blobs, self.pictures = list(prints), Pictures(list(prints.values()))
        self.too_large: set[str] = set()
        """The blobs that it was asked about, and could not decode."""

    def in_blobs(self, blobs: Sequence[str]) -> Iterator[Hit]:
        found = prints_of(self._store, blobs) if self.pictures else {}
        self.too_large.update(blob for blob, each in found.items() if each == pictures.TOO_LARGE)
        return self._hits(blobs, [found.get(blob, b"") for blob in blobs])

    def is_item(self, blob: str) -> Iterator[Hit]:
        return self._hits([blob], [])

    def in_bytes(self, files: Sequence[bytes]) -> Iterator[Hit]:
        blobs = [blob_id_of(blake3(data).hexdigest()) for data in files] if self.count else []
        return self._hits(blobs, list(map(pictures.print_of, files)) if self.pictures else [])

    def in_text(self, data: bytes) -> Iterator[Hit]:
        """Where it names a stored file, or has one in base64. A hit's line is that of the text."""
        if not self.count:
            return
        named = [(match.start(), match[1].decode()) for match in FILE_IN_ROW.finditer(data)]
        embedded = []
        for match in (match for match in _EMBEDDED.finditer(data) if not data.endswith(b'"blob":"', 0, match.start(1))):
            with contextlib.suppress(binascii.Error):
                embedded.append((match.start(), base64.b64decode(match[1])))
        for found, hits in (
            (named, self.in_blobs([x for _, x in named])),
            (embedded, self.in_bytes([x for _, x in embedded])),
        ):
            lines = np.searchsorted(line_ends(data), [start for start, _ in found], "right").tolist()
            yield from (hit._replace(line=lines[hit.line]) for hit in hits)

    def _hits(self, blobs: Sequence[str], prints: Sequence[bytes]) -> Iterator[Hit]:
        yield from (Hit(item, "file", 1.0, at) for at, blob in enumerate(blobs) for item in self._items.get(blob, ()))
        for ours, theirs, scores in self.pictures.alike(Pictures(prints)) if prints and self.pictures else ():
            for own, at, score in zip(ours.tolist(), theirs.tolist(), scores.tolist(), strict=True):
                yield from (
                    Hit(item, "picture", min(round(score, 3), 0.99), at) for item in self._items[self._blobs[own]]
                )
