"""Looking into a folder remote without cas."""

import re
from pathlib import Path

import zstandard


def data_files(folder, sort="*"):
    return sorted(Path(folder, "data").glob(f"*.{sort}"))


def stored_bytes(folder):
    return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())


def all_text(folder):
    """Every byte, and every zstd frame among them unpacked."""
    found = [file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()]
    for data in found:
        for match in re.finditer(re.escape(zstandard.FRAME_HEADER), data):
            found.append(zstandard.ZstdDecompressor().decompressobj().decompress(data[match.start() :]))
    return b"\n".join(found)
