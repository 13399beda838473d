"""Telling that two files show the same picture, whatever its size and encoding."""

import functools
import importlib.util
import io
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cas.matching.words import Indexes

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_PIXELS, MOST_BYTES = 64_000_000, 256 << 20
NO_PICTURE, TOO_LARGE = b"", b"too large"
_SIDE, _HASH_BYTES = 12, 8
PRINT_BYTES = _HASH_BYTES + _SIDE * _SIDE
# The hash finds candidates, and a thumbnail confirms them: alone, the hash confuses small pictures.
_MOST_BITS, _ERROR_FOR_CONTRAST, _LEAST_ERROR, _LEAST_CONTRAST = 16, 0.14, 0.7, 2.0
_PAIRS_AT_ONCE, _MOST_FRAMES, _ORIENTATION = 1 << 21, 16, 274
# Pillow's other readers run outside programs, or are seldom needed.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "ICO", "JPEG2000", "AVIF")


@functools.cache
def is_available() -> bool:
    """The extra `images` brings it."""
    return importlib.util.find_spec("imagehash") is not None


def print_of(data: bytes) -> bytes:
    """A perceptual hash and a thumbnail for each of its first frames, both upright and as its pixels lie."""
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
            image.draft("L", (256, 256))
            frames = islice(ImageSequence.Iterator(image), _MOST_FRAMES if image.format != "MPO" else 1)
            prints = [_print(frame) for frame in frames]
            if image.getexif().get(_ORIENTATION, 1) != 1:
                prints.append(_print(ImageOps.exif_transpose(image)))
    except Image.DecompressionBombError:
        return TOO_LARGE
    except Exception:  # each decoder has errors of its own
        return NO_PICTURE
    return b"".join(dict.fromkeys(prints))


def _print(image: "Image") -> bytes:
    """A blank picture has none, as it looks like any other."""
    import imagehash
    from PIL.Image import DecompressionBombError, Resampling, fromarray

    if image.width * image.height > MOST_PIXELS:
        raise DecompressionBombError
    if image.mode.startswith(("I", "F")):  # more than 8 bits, which would be cut off
        levels = np.asarray(image, np.float32)
        image = fromarray((levels * (255 / max(levels.max(), 1))).clip(0, 255).astype(np.uint8))
    grey = image.convert("L").resize((32, 32), Resampling.LANCZOS, reducing_gap=4)
    if (thumbnail := np.asarray(grey.resize((_SIDE, _SIDE), Resampling.BICUBIC))).std() < _LEAST_CONTRAST:
        return NO_PICTURE
    return np.packbits(imagehash.phash(grey).hash).tobytes() + thumbnail.tobytes()


class Pictures:
    """Some prints, which may be empty."""

    def __init__(self, prints: Sequence[bytes]) -> None:
        self._places = np.repeat(np.arange(len(prints)), np.array([len(each) // PRINT_BYTES for each in prints], int))
        table = np.frombuffer(b"".join(each for each in prints if each != TOO_LARGE), np.uint8).reshape(-1, PRINT_BYTES)
        self._hashes, self._thumbnails = table[:, :_HASH_BYTES].copy().view(np.uint64).ravel(), table[:, _HASH_BYTES:]

    def __len__(self) -> int:
        return len(self._places)

    def alike(self, others: "Pictures") -> Iterator[tuple[Indexes, Indexes, NDArray[np.float32]]]:
        """Places among these, places among the others, and scores up to 1. Every pair is tried."""
        step = max(_PAIRS_AT_ONCE // max(len(self), 1), 1)
        for start in range(0, len(others) if len(self) else 0, step):
            own = self._hashes[: start + step] if others is self else self._hashes
            close = np.flatnonzero(np.bitwise_count(others._hashes[start : start + step, None] ^ own) <= _MOST_BITS)
            for part in np.array_split(close, len(close) // 50_000 + 1):
                theirs, ours = part // len(own) + start, part % len(own)
                one, other = self._thumbnails[ours].astype(np.float32), others._thumbnails[theirs].astype(np.float32)
                error, contrast = (
                    np.sqrt(np.square(one - other).mean(axis=1)),
                    np.minimum(one.std(axis=1), other.std(axis=1)),
                )
                same = error <= _LEAST_ERROR + _ERROR_FOR_CONTRAST * contrast
                yield self._places[ours[same]], others._places[theirs[same]], (1 - error / 255)[same]
