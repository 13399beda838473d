"""An object with large arrays, which worker processes map instead of each getting a copy."""

import mmap
import os
import pickle
import tempfile
import threading
from pathlib import Path
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Spans = tuple[tuple[int, int], ...]


class Shared(Generic[T]):
    """`folder` is one that the workers see, if they are on other hosts."""

    def __init__(self, value: T, folder: Path | None = None) -> None:
        self.value, self._folder = value, folder
        self._sent: tuple[str, Spans] | None = None
        self._sending = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        with self._sending:
            self._sent = self._sent or self._write()
        return _mapped, self._sent

    def _write(self) -> tuple[str, Spans]:
        self._file, spans = tempfile.NamedTemporaryFile(prefix="cas-", dir=self._folder), []  # noqa: SIM115

        def put(buffer: pickle.PickleBuffer) -> None:
            start = self._file.seek(-(-self._file.tell() // 64) * 64)
            spans.append((start, start + self._file.write(buffer.raw())))

        put(pickle.PickleBuffer(pickle.dumps(self.value, 5, buffer_callback=put)))
        self._file.flush()
        if self._folder:
            os.fsync(self._file.fileno())
        return self._file.name, tuple(spans)


def _mapped(path: str, spans: Spans) -> Shared[Any]:
    with open(path, "rb") as file:
        view = memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
    *buffers, rest = (view[start:stop] for start, stop in spans)
    return Shared(pickle.loads(rest, buffers=buffers))
