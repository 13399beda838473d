"""Members of a zip that are read where they lie."""

import struct
import zipfile
import zlib
from typing import IO

DAMAGE = (ValueError, EOFError, RuntimeError, struct.error, zipfile.BadZipFile, zlib.error)


def data_offset(raw: IO[bytes], member: zipfile.ZipInfo) -> int:
    if member.header_offset < 0:
        raise ValueError("its directory is damaged")
    raw.seek(member.header_offset + 26)  # the lengths of the local header's name and extra field
    return member.header_offset + 30 + sum(map(int, struct.unpack("<HH", raw.read(4))))
