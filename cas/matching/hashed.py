"""Finding a text that is known only by its length and its hashes."""

import contextlib
import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

T = TypeVar("T")

LEAST_BYTES = 4
WIDE_WINDOW = 24
# A shorter text turns up by chance among the weights of a model.
_LEAST_IN_BINARY = 6
_FACTORS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93], np.uint64)
_SIEVE_BITS, _STEP = 20, 1 << 15


class Needle(NamedTuple):
    length: int
    tag: int
    """Of a window in its middle. It has too few bits to tell what stands there."""
    digest: str
    is_binary: bool = False


def digest_of(salt: str, data: bytes) -> str:
    return blake3(salt.encode() + data).hexdigest(16)


def _window(length: int) -> int:
    return WIDE_WINDOW if length >= WIDE_WINDOW else min(length, 8)


def _tags(data: bytes, window: int) -> NDArray[np.intp]:
    """One for each place where a window begins."""
    count = len(data) - window + 1
    words = np.ndarray(len(data) + 1, "<u8", data + bytes(8), strides=(1,)).copy()
    if window < 8:
        words &= np.uint64((1 << 8 * window) - 1)
    mixed = words[:count] * _FACTORS[0]
    for index in range(1, window // 8):
        mixed += words[8 * index :][:count] * _FACTORS[index]
    mixed >>= np.uint64(32 if window == WIDE_WINDOW else 48)
    return np.asarray(mixed.view(np.intp))


def spellings(text: str) -> set[bytes]:
    """As programs write it: in either normal form, in JSON, in JSON within JSON, in CSV and in other encodings."""
    forms = {text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))}
    escaped = set(forms)
    for _ in range(2):
        escaped |= {json.dumps(each, ensure_ascii=only)[1:-1] for each in escaped for only in (True, False)}
    escaped |= {each.replace(old, new) for each in forms for old, new in (('"', '""'), ("/", "\\/"), ("\n", "\r\n"))}
    found = {each.encode(errors="surrogatepass") for each in escaped}
    for encoding in ("utf-16-le", "utf-16-be", "cp1252"):
        with contextlib.suppress(UnicodeError):
            found.add(text.encode(encoding))
    return {each for each in found if len(each) >= LEAST_BYTES}


def needles_of(salt: str, text: str) -> list[Needle]:
    def needle(data: bytes) -> Needle:
        tag = _tags(data, window := _window(len(data)))[(len(data) - window) // 2]
        return Needle(len(data), int(tag), digest_of(salt, data), b"\0" in data)

    return sorted(map(needle, spellings(text)))


class Finder(Generic[T]):
    """Each needle comes with its salt, and with what to give when it is found."""

    def __init__(self, needles: Iterable[tuple[Needle, str, T]]) -> None:
        self.longest = 0
        self._wanted: dict[tuple[int, bool], dict[int, list[tuple[Needle, str, T]]]] = defaultdict(dict)
        for each in needles:
            self.longest = max(self.longest, (needle := each[0]).length)
            is_binary = needle.is_binary
            self._wanted[_window(needle.length), is_binary].setdefault(needle.tag, []).append(each)
        self._sieves: dict[tuple[int, bool], NDArray[np.bool_]] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_sieves": {}}

    def find(self, data: bytes) -> Iterator[tuple[int, T]]:
        """With the place where each begins."""
        is_binary = b"\0" in data
        for (window, needs_binary), by_tag in self._wanted.items():
            if (window < _LEAST_IN_BINARY if is_binary else needs_binary) or len(data) < window:
                continue
            if (sieve := self._sieves.get((window, needs_binary))) is None:
                sieve = self._sieves[window, needs_binary] = np.zeros(1 << _SIEVE_BITS, bool)
                sieve[np.array(list(by_tag)) & (1 << _SIEVE_BITS) - 1] = True
            for start in range(0, len(data) - window + 1, _STEP):
                tags = _tags(data[start : start + _STEP + window - 1], window)
                places = np.flatnonzero(sieve.take(tags & (1 << _SIEVE_BITS) - 1))
                for place, tag in zip(places.tolist(), tags[places].tolist(), strict=True):
                    for needle, salt, value in by_tag.get(tag, ()):
                        first = start + place - (needle.length - window) // 2
                        if first >= 0 and digest_of(salt, data[first : first + needle.length]) == needle.digest:
                            yield first, value
