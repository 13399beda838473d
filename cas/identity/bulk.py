"""Canonical JSON for thousands of values at once. A property test holds it equal to the reference.

msgspec writes what `json.dumps` writes, except for some floats. Values must therefore come from a
decoder that uses `parse_float`, as `decode` does, or else be `respelled`.
"""

import binascii
import contextlib
import io
import math
import unicodedata
from collections.abc import Iterable, Sequence
from hashlib import sha256
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from cas.identity.canonical import canonical_json
from cas.identity.formulas import INPUT_TAG
from cas.identity.piles import pile_limits

encode = msgspec.json.Encoder(order="sorted").encode
_digest = type(sha256()).digest


def parse_float(literal: str | float) -> float | msgspec.Raw:
    """A float, or its reference spelling where msgspec's would differ."""
    number = float(literal)
    if 1e-4 <= abs(number) < 1e16:
        return number
    if not math.isfinite(number):
        raise ValueError(f"{literal} is out of range")
    return msgspec.Raw(repr(number).encode())


def respelled(value: Any) -> Any:
    """What `parse_float` would have made of the floats in a value. For long lists this is far quicker."""
    if type(value) is list:
        with contextlib.suppress(TypeError):  # not all are numbers
            return [item if 1e-4 <= abs(item) < 1e16 else respelled(item) for item in value]
        return list(map(respelled, value))
    if type(value) is dict:
        return dict(zip(value, map(respelled, value.values()), strict=True))
    return parse_float(value) if type(value) is float else value


decode = msgspec.json.Decoder(float_hook=parse_float).decode


def encode_all(values: Iterable[Any]) -> list[bytes]:
    """The canonical JSON of each value."""
    return list(map(encode, values))


def digests(texts: Iterable[bytes]) -> bytes:
    """The SHA-256 of each text, joined."""
    return b"".join(map(_digest, map(sha256, texts)))


def split_lines(lines: bytes) -> list[bytes]:
    """The lines of a buffer, with their LFs. It is three times faster than `bytes.split`."""
    return io.BytesIO(lines).readlines()


def line_ends(lines: bytes) -> NDArray[np.intp]:
    """The offset just past each LF."""
    return np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n")) + 1


def odd_escapes(text: bytes) -> NDArray[np.intp]:
    """Where JSON text may spell a CR, or spell anything in another way than canonical JSON does."""
    octets = np.frombuffer(text if b"\\" in text else b"", np.uint8)
    escaped = np.flatnonzero(octets[:-1] == ord("\\")) + 1
    letters = octets[escaped]
    return np.asarray(escaped[(letters == ord("r")) | (letters == ord("u")) | (letters == ord("/"))])


def maybe_not_normal(encoded: list[bytes]) -> list[int]:
    """Every JSON text with a string that is not normalised, or not spelled canonically; and perhaps a few more."""
    lines = b"\n".join(encoded)
    octets = np.frombuffer(lines, np.uint8)
    odd = odd_escapes(lines)
    suspects = set(np.searchsorted(line_ends(lines), odd, "right").tolist() if len(odd) else ())
    # Every character below U+0300 is in NFC and combines with nothing before it.
    if not lines.isascii() and octets.max() >= 0xCC:
        # So only the non-ASCII runs matter, each with the character before it.
        keep = octets >= 0x80
        if np.count_nonzero(keep) < len(keep) // 8:
            keep[:-1] |= keep[1:]
            keep |= octets == ord("\n")
            lines = octets[keep].tobytes()
        texts = lines.decode().split("\n")
        suspects.update(i for i, text in enumerate(texts) if unicodedata.normalize("NFC", text) != text)
    return sorted(suspects)


def tagged_digests(tag: str, values: Iterable[Any]) -> NDArray[np.bytes_]:
    """`content_id([tag, value])` of each value, as 32 bytes."""
    return np.frombuffer(digests(map(encode, zip(repeat(tag), values))), "S32")


def input_digests(inputs: Iterable[Any]) -> NDArray[np.bytes_]:
    """`formulas.input_digest` of each."""
    return tagged_digests(INPUT_TAG, inputs)


def input_keys(inputs: Iterable[Any]) -> list[bytes]:
    """16 quick bytes by which to tell inputs apart. Erasures store them, so the rule must not change."""
    return list(map(xxh3_128_digest, map(encode, inputs)))


def trace_texts(examples: Iterable[bytes], run: bytes, repeats: Iterable[int], tails: Iterable[bytes]) -> list[bytes]:
    """What the ids of traces hash. A tail is the canonical JSON of `[output, contexts]`."""
    rows = zip(examples, repeats, tails, strict=True)
    return [b'["trace-v1","%b","%b",%d,%b' % (example, run, index, tail[1:]) for example, index, tail in rows]


def hex_texts(digests: NDArray[np.bytes_]) -> list[bytes]:
    return list(np.frombuffer(binascii.hexlify(digests.tobytes()), "S64").tolist())


def draw_piles(keys: NDArray[np.bytes_], salt: str, ratios: Sequence[float]) -> NDArray[np.uint8]:
    """For each key, given as 32 bytes, the index of its pile."""
    before, after = canonical_json(["split-v1", salt, "KEY"]).rsplit(b"KEY", 1)
    texts = np.empty((len(keys), len(before) + 64 + len(after)), np.uint8)
    texts[:] = np.frombuffer(before + bytes(64) + after, np.uint8)
    texts[:, len(before) : -len(after)] = np.frombuffer(binascii.hexlify(keys.tobytes()), np.uint8).reshape(-1, 64)
    draws = np.frombuffer(digests(texts.view(f"S{texts.shape[1]}").ravel().tolist()), ">u4")[::8]
    return np.searchsorted(pile_limits(ratios), draws, "right").astype(np.uint8)
