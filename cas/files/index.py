"""What a user's files held when they were last read, so that one whose size and times are as then is not read again."""

import contextlib
import os
import stat
import struct
import time
from functools import cached_property
from pathlib import Path

from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from cas.formats.input import Input
from cas.formats.output import writing
from cas.graph.kinds.tree import TreeFiles, TreeRecord
from cas.identity.canonical import valid_json
from cas.store.store import Store

# No program can set a file's ctime, so a change that keeps its size and mtime still shows.
_SIGNATURE = struct.Struct("<QqqQ")
# A second change within one tick of the filesystem's clock would leave a file's times as they are.
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_WORTH_FILES, _WORTH_BYTES = 32, 1 << 20
_DIGEST_BYTES, _ID_BYTES = 16, 32


def has_settled(changed: int, now: int) -> bool:
    """Whether any change to a file after `now` must give it another ctime."""
    return now - changed > (_FINE_TICK_NS if changed % 10**9 else _COARSE_TICK_NS)


def drop_indexes(store: Store) -> None:
    for path in (store.path / "tmp").glob("index-*"):
        with contextlib.suppress(OSError):
            path.unlink()


class Index:
    """Of a file, whose path in it is empty, or of a folder that has been listed. Make it before reading them."""

    def __init__(self, store: Store | None, file: Input) -> None:
        self._file, self._now, self.empty_folders = file, time.time_ns(), sorted(file.empty_folders)
        self.sources = {"": str(file.path)} if file.files is None else file.files
        facts = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for s in map(os.stat, self.sources.values())]
        self._signatures = [_SIGNATURE.pack(*each) for each in facts]
        self.size = sum(each[0] for each in facts)
        self.is_executable = file.path is not None and bool(file.path.stat().st_mode & stat.S_IXUSR)
        is_worth_it = len(facts) >= _WORTH_FILES or self.size >= _WORTH_BYTES
        name = xxh3_128_hexdigest(os.fsencode(os.path.realpath(file.path or file.folder or "")))
        self._place = store.path / "tmp" / f"index-{os.geteuid()}-{name}" if store and is_worth_it else None

    @cached_property
    def _summary(self) -> bytes:
        names = "\0".join([*self.sources, "", *self.empty_folders])
        return xxh3_128_digest(os.fsencode(names) + b"".join(self._signatures))

    @cached_property
    def _saved(self) -> bytes:
        """A summary of all files if all had settled, their id, and the entries; empty if it is absent or damaged."""
        with contextlib.suppress(OSError):
            data = Path(self._place).read_bytes() if self._place else b""
            if xxh3_128_digest(rest := data[_DIGEST_BYTES:]) == data[:_DIGEST_BYTES]:
                return rest
        return b""

    def known(self) -> TreeFiles:
        """The files that need no reading."""
        if not self._saved:
            return {}
        from msgspec.msgpack import decode

        saved = decode(self._saved[_DIGEST_BYTES + _ID_BYTES :], type=dict[str, tuple[bytes, tuple[str, bool]]])
        found = zip(self.sources, self._signatures, map(saved.get, self.sources), strict=True)
        return {path: then[1] for path, signature, then in found if then and then[0] == signature}

    def sizes(self) -> dict[str, int]:
        return {path: _SIGNATURE.unpack(each)[0] for path, each in zip(self.sources, self._signatures, strict=True)}

    @cached_property
    def files(self) -> TreeFiles:
        known = self.known()
        if len(known) < len(self.sources):
            from cas.files.trees import hash_files

            known |= hash_files({path: source for path, source in self.sources.items() if path not in known})
        return known

    @cached_property
    def id(self) -> str:
        """That of its blob or tree."""
        if self._saved.startswith(self._summary):
            return self._saved[_DIGEST_BYTES : _DIGEST_BYTES + _ID_BYTES].hex()
        from hashlib import sha256

        id = self.files[""][0] if self._file.path else sha256(valid_json(self.record().hashed())).hexdigest()
        self.learn(self.files, id)
        return id

    def record(self) -> TreeRecord:
        return TreeRecord(self.files, self.empty_folders)

    def learn(self, files: TreeFiles, id: str) -> None:
        if self._place is None:
            return
        from msgspec.msgpack import encode

        signed = zip(self.sources, self._signatures, strict=True)
        settled = {p: (sign, files[p]) for p, sign in signed if has_settled(_SIGNATURE.unpack(sign)[2], self._now)}
        summary = self._summary if len(settled) == len(self.sources) else bytes(_DIGEST_BYTES)
        data = summary + bytes.fromhex(id) + encode(settled)
        with contextlib.suppress(OSError), writing(self._place, follow=False) as file:  # the store may be read-only
            file.write(xxh3_128_digest(data) + data)
