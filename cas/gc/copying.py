"""Copying what lives of a chunk or a pack to a new place."""

from itertools import accumulate, pairwise

import numpy as np
from xxhash import xxh3_64_intdigest

from cas.gc.marking import Marks
from cas.identity.bulk import split_lines
from cas.store.chunks.extents import Extent, read_extent
from cas.store.compression import compress_text, decompress
from cas.store.rows import packs
from cas.store.rows.packs import Pack
from cas.store.rows.row_reader import collected_rows
from cas.store.segments import Append
from cas.store.sorting import Mask
from cas.store.store import Store


def alive_rows(marks: Marks, pack: Pack) -> Mask:
    return marks.rows.of_pack(pack) & ~collected_rows(pack)


def frames_with(pack: Pack, rows: Mask) -> list[int]:
    return list(np.unique(np.searchsorted(pack.row_ends, np.flatnonzero(rows), "right")).tolist())


def is_needed(marks: Marks, chunk: str | None, place: Extent | Pack) -> bool:
    return bool(alive_rows(marks, place).any()) if isinstance(place, Pack) else chunk in marks.chunks


def copy_live(
    store: Store, marks: Marks, chunk: str | None, place: Extent | Pack, append: Append
) -> Extent | Pack | None:
    if not is_needed(marks, chunk, place):
        return None
    if isinstance(place, Pack):
        return _copy_pack(store, alive_rows(marks, place), place, append)
    return place.moved_to(*append(read_extent(store, place)))


def _copy_pack(store: Store, alive: Mask, pack: Pack, append: Append) -> Pack:
    """Frames keep their rows, so that a reader in mid-flight finds its way; dead rows become empty lines."""
    needed = frames_with(pack, alive)
    stored = dict(zip(needed, packs.stored_frames(store, pack, needed), strict=True))
    dying = ~alive & ~collected_rows(pack)
    frames, plain_sizes = [], np.diff(pack.plain_ends, prepend=0)
    for frame, (start, stop) in enumerate(pairwise((0, *pack.row_ends))):
        if frame in stored and not dying[start:stop].any():
            frames.append(bytes(stored[frame]))
            continue
        lines = split_lines(decompress(stored[frame])) if frame in stored else [b""] * (stop - start)
        plain = b"".join(line if keep else b"\n" for line, keep in zip(lines, alive[start:stop].tolist(), strict=True))
        frames.append(compress_text(plain))
        plain_sizes[frame] = len(plain)
    return Pack(
        pack.first,
        *append(b"".join(frames)),
        pack.row_ends,
        list(accumulate(map(len, frames))),
        np.cumsum(plain_sizes).tolist(),
        list(map(xxh3_64_intdigest, frames)),
        b"" if alive.all() else np.packbits(~alive, bitorder="little").tobytes(),
    )
