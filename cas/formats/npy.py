"""numpy's .npy and .npz. Nothing is ever unpickled."""

import math
import shutil
import tempfile
import threading
import tokenize
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from cas.errors import BadInputError
from cas.formats.arrays import array_pieces
from cas.formats.input import Input
from cas.formats.text import EXPANDS_TOO_FAR, most_expanded
from cas.formats.weights import PIECE_BYTES, NotTensorsError, TensorData, dtype_named
from cas.formats.zips import DAMAGE, data_offset

# What `numpy.savez` calls an array that has no name.
LONE_NAME = "arr_0"
_HEADER_READERS = {(1, 0): npy_format.read_array_header_1_0, (2, 0): npy_format.read_array_header_2_0}

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


@contextmanager
def _explained(file: Input) -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, SyntaxError, tokenize.TokenError) as error:
        raise BadInputError(f"{file.label} is not a valid numpy file: {error}", "--blob stores it as it is") from None


def _tensor(file: Input, name: str, open_member: Opener, size: int, at: int | None) -> TensorData:
    """`at` is where the member lies in the file, unless it is compressed."""
    with open_member() as stream:
        if (read_header := _HEADER_READERS.get(npy_format.read_magic(stream))) is None:
            raise NotTensorsError(f"{name!r} is a structured array")
        shape, is_fortran, dtype = read_header(stream)
        start = stream.tell()
    tensor_dtype = dtype_named(dtype.name, name)
    if min(shape, default=0) < 0 or start + math.prod(shape) * dtype.itemsize != size:
        raise ValueError(f"the size of {name!r} does not fit its dtype and shape")
    is_transposed, is_swapped = is_fortran and len(shape) > 1 and size > start, dtype.str[0] == ">"

    def pieces() -> Iterator[bytes | memoryview]:
        with _explained(file), open_member() as stream:
            stream.seek(start)
            if not is_transposed:
                while piece := stream.read(PIECE_BYTES):
                    yield from array_pieces(np.frombuffer(piece, dtype))
                return
            with tempfile.TemporaryFile() as copy:  # it must be read across its order
                shutil.copyfileobj(stream, copy)
                copy.flush()
                yield from array_pieces(np.memmap(copy, dtype, "r", shape=shape, order="F"))

    return TensorData(
        name, tensor_dtype, shape, pieces, None if at is None or is_transposed or is_swapped else at + start
    )


def read_npy(file: Input) -> list[TensorData]:
    with _explained(file):
        return [_tensor(file, LONE_NAME, lambda: open(str(file.path), "rb"), file.size or 0, 0)]


class _Archive(threading.local):
    """One for each thread: in some releases of Python 3.12 and 3.13, threads that share one misread its members."""

    def __init__(self, path: str) -> None:
        self.zip = zipfile.ZipFile(path)  # it closes with the last tensor that reads from it

    def open(self, member: zipfile.ZipInfo) -> IO[bytes]:
        return self.zip.open(member)


def read_npz(file: Input) -> list[TensorData]:
    tensors = []
    with _explained(file), file.open() as raw:
        archive = _Archive(str(file.path))
        members = sorted(archive.zip.infolist(), key=lambda member: member.header_offset)
        if sum(member.file_size for member in members) > most_expanded(file.size):
            raise NotTensorsError(EXPANDS_TOO_FAR)
        end = 0
        for member in members:
            if not member.filename.endswith(".npy"):
                raise NotTensorsError(f"{member.filename!r} is not an array")
            at = data_offset(raw, member)
            if member.header_offset < end or (end := at + member.compress_size) > (file.size or 0):
                raise ValueError("its members overlap, or reach past its end")
            is_plain = member.compress_type == zipfile.ZIP_STORED and member.compress_size == member.file_size
            opener = partial(archive.open, member)
            tensors.append(
                _tensor(file, member.filename.removesuffix(".npy"), opener, member.file_size, at if is_plain else None)
            )
    return tensors
