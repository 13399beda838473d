"""The catalogue's tables. All share one LMDB database; a key begins with its table's letter."""

import os
import time
from enum import Enum


class Table(bytes, Enum):
    META = b"m"  # name -> format version, counters, settings
    OBJECTS = b"o"  # id -> kind, and canonical JSON unless that is long
    LONG_RECORDS = b"J"  # id -> canonical JSON
    CONTENTS = b"c"  # id -> where its bulk bytes lie in this store
    LINKS = b"l"  # holder, relation, name, target
    BACKLINKS = b"k"  # target, relation, holder, name
    EVENTS = b"e"  # id, number -> who added or built it, when, from what
    REFS = b"r"  # name -> its current version
    VERSIONS = b"v"  # name, number -> one version
    NAMED = b"n"  # id, number, name: the versions that name an object, or come from it
    CHUNKS = b"h"  # BLAKE3 -> extent
    SKETCHES = b"H"  # dtype and shape, a tensor or blob, a place among its chunks -> a few of the floats there
    BATCHES = b"b"  # batch -> the mapping and Unicode version of its rows
    PACKS = b"p"  # first row number -> segment, offset and frames
    BATCH_USERS = b"u"  # batch, dataset id
    ROWS_DIGESTS = b"d"  # BLAKE3 of the rows, dataset id
    TRACE_FILES = b"T"  # the id of a dataset that has traces
    ROW_INDEX = b"x"  # segment -> number of entries
    INLINE = b"j"  # table, key: a chunk or pack whose bytes lie in its entry
    INLINE_SORTED = b"y"  # segment -> a small sorted file
    SEEN_FILES = b"f"  # size, first bytes, options -> what adding that file gave
    MEMOS = b"M"  # topic, digest of a key -> an object, and what is known of a file or an address for its sake
    STEP_FOLDERS = b"K"  # derivation id, random -> the folder of a build that is running or did not finish
    LEASES = b"L"  # number -> who holds it, and what it keeps alive
    TOUCHED = b"t"  # id: written or named since the running gc began
    ASSIGNMENTS = b"A"  # split set, generation -> a layer of sorted files
    SPLITS = b"s"  # dataset id, split set -> its piles
    SET_INPUTS = b"q"  # split set, digest -> the input paths of a mapping under which rows were locked
    LEAKING_SETS = b"z"  # the id of a split set in which some input lies in two piles
    UNSPELLED = b"Q"  # split set, dataset id: a split of format 1, whose spellings are still to be marked
    BUILDS = b"g"  # derivation or logical id, time, build id
    OUTPUT_FILES = b"w"  # the start of the blob id of each file that a build has given
    SOURCES = b"S"  # name, number -> a pin
    ENGINES = b"E"  # kind of derivation -> its configured engines
    PREDICTIONS = b"P"  # build or model id, time, random -> one prediction
    VERDICTS = b"V"  # digest of what was judged, criterion id, judge id -> the verdict
    EVALUATED = b"R"  # the id of a run that has labels or verdicts
    ACCESS_LOG = b"G"  # time, random -> one read of test rows
    PROJECTS = b"N"  # the locks that use this store, what they have named, and what `rm --force` let go of that
    NOTES = b"U"  # owner, time -> what someone else did to their work; and whether they have seen it
    PURGED = b"B"  # the versions that `gc --purge` has forgotten, and the ids of their objects
    ERASURES = b"X"  # id -> an erasure; and how far it has got here
    ERASED = b"Y"  # id -> the erasure that took its bytes, and its successor
    REMOTES = b"O"  # name -> URL
    ABSORBED = b"a"  # BLAKE3 of a remote's file of assignments, all of which this store has
    # Only in the catalogue of a remote:
    FILES = b"F"  # segment -> the name and size of its file
    DOOMED = b"D"  # the name of a file that gc has given up
    ASSIGNMENT_FILES = b"I"  # split set, segment
    ASSIGNED = b"i"  # dataset id, split set -> whether each of its rows has its assignment there
    RUN_VERDICTS = b"W"  # the id of a dataset of traces, a verdict's key -> that verdict


# No entry in these can be changed or deleted, whoever asks.
APPEND_ONLY = frozenset({Table.ASSIGNMENTS, Table.ACCESS_LOG, Table.SOURCES, Table.PREDICTIONS, Table.VERDICTS})


def number_key(number: int) -> bytes:
    """Sorts as the number does."""
    return number.to_bytes(8, "big")


def key_number(key: bytes) -> int:
    return int.from_bytes(key, "big")


def event_key() -> bytes:
    """Sorts by time. The random part keeps keys apart when the events of two stores are merged."""
    return number_key(time.time_ns()) + os.urandom(8)
