"""Telling that two files show the same picture, whatever its size and encoding."""

import functools
import importlib.util
import io
import warnings
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from cas.matching.words import Indexes

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_PIXELS, MOST_BYTES = 64_000_000, 256 << 20
NO_PICTURE, TOO_LARGE = b"", b"too large"
_SIDE, _HASHED_SIDE, _FINE_SIDE, _COLOUR_SIDE = 12, 32, 64, 4
# The hash finds candidates, and a thumbnail confirms them: alone, the hash confuses small pictures.
_MOST_BITS, _ERROR_FOR_CONTRAST, _LEAST_ERROR, _LEAST_CONTRAST = 16, 0.14, 0.7, 2.0
# In a form, a chart or a sign, the ground is plain, and the details are all that it says.
_PLAIN_SHARE, _PLAIN_LEVELS, _SAME_SIZE = 0.5, 8, 0.03
_LEAST_COLOUR, _MOST_COLOUR_ERROR, _LEAST_FINE_ERROR, _FINE_ERROR_FOR_CELL = 6, 20, 4.5, 40.0
_PAIRS_AT_ONCE, _CANDIDATES_AT_ONCE, _TELLING_CELLS, _MOST_FRAMES, _ORIENTATION = 1 << 21, 10_000, 64, 16, 274
# Pillow's other readers run outside programs, or are seldom needed.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "ICO", "JPEG2000", "AVIF")

Mask = NDArray[np.bool_]


class _Frame(NamedTuple):
    hash: bytes
    thumbnail: bytes
    size: tuple[int, int]
    colours: bytes
    fine: bytes
    """This and the colours are empty unless it is a drawing."""


_FRAMES = msgspec.msgpack.Decoder(list[_Frame])


@functools.cache
def is_available() -> bool:
    """The extra `images` brings it."""
    return importlib.util.find_spec("imagehash") is not None


def print_of(data: bytes) -> bytes:
    """What is compared of each of its first frames, both upright and as its pixels lie."""
    from PIL import Image, ImageOps, ImageSequence

    data += b"\xff\xd9" * data.startswith(b"\xff\xd8")  # so that a JPEG that was cut short still decodes

    try:
        Image.init()
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(data), formats=[f for f in _FORMATS if f in Image.OPEN]) as image,
        ):
            if image.width * image.height > MOST_PIXELS:
                return TOO_LARGE
            size, draft = image.size, image.draft("RGB", (512, 512))
            frames = islice(ImageSequence.Iterator(image), _MOST_FRAMES if image.format != "MPO" else 1)
            found = [_frame(frame, size, draft and draft[1]) for frame in frames]
            if image.getexif().get(_ORIENTATION, 1) != 1:
                upright = ImageOps.exif_transpose(image)
                found.append(_frame(upright, size if upright.size == image.size else (size[1], size[0]), None))
    except Image.DecompressionBombError:
        return TOO_LARGE
    except Exception:  # each decoder has errors of its own
        return NO_PICTURE
    return msgspec.msgpack.encode(shown) if (shown := list(dict.fromkeys(filter(None, found)))) else NO_PICTURE


def _frame(image: "Image", size: tuple[int, int], box: tuple[float, float, float, float] | None) -> _Frame | None:
    """None if it is blank, as it then looks like any other."""
    import imagehash
    from PIL.Image import DecompressionBombError, Resampling, fromarray
    from PIL.ImageFilter import GaussianBlur

    if image.width * image.height > MOST_PIXELS:
        raise DecompressionBombError
    if image.mode.startswith(("I", "F")):  # more than 8 bits, which would be cut off
        levels = np.asarray(image, np.float32)
        image = fromarray((levels * (255 / max(levels.max(), 1))).clip(0, 255).astype(np.uint8))
    grey = image.convert("L")
    small = grey.resize((_HASHED_SIDE, _HASHED_SIDE), Resampling.LANCZOS, box, reducing_gap=4)
    if (thumbnail := np.asarray(small.resize((_SIDE, _SIDE), Resampling.BICUBIC))).std() < _LEAST_CONTRAST:
        return None
    frame = _Frame(np.packbits(imagehash.phash(small).hash).tobytes(), thumbnail.tobytes(), size, b"", b"")
    plain = np.convolve(grey.histogram(), np.ones(2 * _PLAIN_LEVELS + 1)).max()
    if plain < _PLAIN_SHARE * grey.width * grey.height or max(size) < _FINE_SIDE:
        return frame
    blur = GaussianBlur((_FINE_SIDE / size[0], _FINE_SIDE / size[1]))  # by a pixel, over which JPEG's ripples cancel
    colours = image.convert("RGB").resize((_COLOUR_SIDE, _COLOUR_SIDE), Resampling.BOX, box).convert("YCbCr")
    return frame._replace(
        colours=np.asarray(colours)[..., 1:].tobytes(),
        fine=zlib.compress(grey.resize((_FINE_SIDE, _FINE_SIDE), Resampling.BILINEAR, box).filter(blur).tobytes()),
    )


def _table(parts: list[bytes], width: int) -> NDArray[np.uint8]:
    return np.frombuffer(b"".join(parts), np.uint8).reshape(-1, width)


def _worst_error(ones: NDArray[np.uint8], others: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.asarray((np.maximum(ones, others) - np.minimum(ones, others)).max(axis=1))


class Pictures:
    """Some prints, which may be empty."""

    def __init__(self, prints: Sequence[bytes]) -> None:
        decoded = [[] if each in (NO_PICTURE, TOO_LARGE) else _FRAMES.decode(each) for each in prints]
        frames = [frame for each in decoded for frame in each]
        self._places = np.repeat(np.arange(len(prints)), np.array(list(map(len, decoded)), int))
        self._hashes = np.frombuffer(b"".join(frame.hash for frame in frames), np.uint64)
        self._thumbnails = _table([frame.thumbnail for frame in frames], _SIDE**2)
        is_drawing = np.array([bool(frame.fine) for frame in frames], bool)
        self._drawings = np.where(is_drawing, np.cumsum(is_drawing) - 1, -1)
        self._sizes = np.array([frame.size for frame in frames if frame.fine], float).reshape(-1, 2)
        self._colours = _table([frame.colours for frame in frames], 2 * _COLOUR_SIDE**2)
        self._fine = _table([zlib.decompress(frame.fine) for frame in frames if frame.fine], _FINE_SIDE**2)

    def __len__(self) -> int:
        return len(self._places)

    def alike(self, others: "Pictures") -> Iterator[tuple[Indexes, Indexes, NDArray[np.float32]]]:
        """Places among these, places among the others, and scores up to 1. Every pair is tried."""
        step = max(_PAIRS_AT_ONCE // max(len(self), 1), 1)
        for start in range(0, len(others) if len(self) else 0, step):
            own = self._hashes[: start + step] if others is self else self._hashes
            close = np.flatnonzero(np.bitwise_count(others._hashes[start : start + step, None] ^ own) <= _MOST_BITS)
            for part in np.array_split(close, len(close) // _CANDIDATES_AT_ONCE + 1):
                theirs, ours = part // len(own) + start, part % len(own)
                drawn = np.flatnonzero((self._drawings[ours] >= 0) & (others._drawings[theirs] >= 0))
                apart = drawn[self._differ(self._drawings[ours[drawn]], others, others._drawings[theirs[drawn]])]
                ours, theirs = np.delete(ours, apart), np.delete(theirs, apart)
                one, other = self._thumbnails[ours].astype(np.float32), others._thumbnails[theirs].astype(np.float32)
                error, contrast = (
                    np.sqrt(np.square(one - other).mean(axis=1)),
                    np.minimum(one.std(axis=1), other.std(axis=1)),
                )
                same = error <= _LEAST_ERROR + _ERROR_FOR_CONTRAST * contrast
                yield self._places[ours[same]], others._places[theirs[same]], (1 - error / 255)[same]

    @functools.cached_property
    def _telling(self) -> Indexes:
        """The cells in which these drawings vary most. Most pairs need no look at the others."""
        return np.argsort(self._fine[:1000].std(axis=0))[-_TELLING_CELLS:]

    def _differ(self, ours: Indexes, others: "Pictures", theirs: Indexes) -> Mask:
        """Pairs of drawings. Resizing without smoothing changes small print as much as other words would."""
        colours, sizes = (self._colours[ours], others._colours[theirs]), self._sizes[ours]
        have_colour = np.minimum(*(_worst_error(each, np.full_like(each, 128)) for each in colours)) > _LEAST_COLOUR
        differ = have_colour & (_worst_error(*colours) > _MOST_COLOUR_ERROR)
        are_as_large = (np.abs(others._sizes[theirs] / sizes - 1) <= _SAME_SIZE).all(axis=1)
        most = _LEAST_FINE_ERROR + _FINE_ERROR_FOR_CELL / np.maximum(np.sqrt(sizes.prod(axis=1)) / _FINE_SIDE, 2.5)
        if len(at := np.flatnonzero(are_as_large & ~differ)):
            cells = self._fine[ours[at, None], self._telling], others._fine[theirs[at, None], self._telling]
            differ[at] = _worst_error(*cells) > most[at]
            at = at[~differ[at]]
            differ[at] = _worst_error(self._fine[ours[at]], others._fine[theirs[at]]) > most[at]
        return np.asarray(differ)
