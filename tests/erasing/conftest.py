import contextlib
import re
from pathlib import Path

import pytest
import zstandard

import cas
from cas.store.catalogue.tables import Table


@pytest.fixture
def decoded():
    """All that lies in a store or a remote: its files, every zstd frame in them, and every entry of its catalogue."""

    def decode(folder):
        found = [file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()]
        for data in found:
            for match in re.finditer(re.escape(zstandard.FRAME_HEADER), data):
                with contextlib.suppress(zstandard.ZstdError):
                    found.append(zstandard.ZstdDecompressor().decompressobj().decompress(data[match.start() :]))
        if Path(folder, "lock").exists():
            store = cas.open(folder)._opened()
            found += [key + value for table in Table for key, value in store.scan(table)]
        return b"\n".join(found)

    return decode
