"""The formulas that are needed in bulk, or without a record. The kinds' modules have the others."""

from hashlib import sha256
from typing import Any

from cas.identity.canonical import content_id

INPUT_TAG = "input"


def blob_json(digest: str) -> bytes:
    """What a blob's id hashes. Making a record for each of a folder's files would take longer than storing it."""
    return b'["blob-v1","%b"]' % digest.encode()


def blob_id_of(digest: str) -> str:
    return sha256(blob_json(digest)).hexdigest()


def input_digest(input: Any) -> str:
    """By this an input is locked to a pile. `bulk.input_digests` gives it for many."""
    return content_id([INPUT_TAG, input])
