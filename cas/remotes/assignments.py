"""A remote's split assignments, and how they are checked against ours.

A file of them holds the proposals of `cas.splits.assigner`, each followed by a bit for every pile that its input
lies in at the sender: several, where a user allowed that. A file of spellings holds their marks.
"""

import numpy as np

from cas.errors import ConflictError, DamagedError
from cas.remotes.files import File
from cas.remotes.mirror import Mirror
from cas.splits import assigner, assignments, sets
from cas.splits.assigner import PROPOSAL_BYTES, Assigner, AssignmentRefusedError
from cas.splits.assignments import DIGEST_BYTES, MARK_BYTES, SPELLING_BIT
from cas.splits.sets import SplitSet
from cas.store import sorting
from cas.store.catalogue.tables import Table, key_number
from cas.store.catalogue.transaction import Transaction
from cas.store.compression import decompress
from cas.store.segments import segment_path
from cas.store.store import Store
from cas.store.writer import Writer

_WIDTH = PROPOSAL_BYTES + 1
_WAY_OUT = "clone the remote to a new folder, and add and split your files there, under a new salt if need be"
_NOUNS = {
    "example": "example(s) in another group",
    "key": "key(s) in another pile",
    "input": "input(s) in another pile",
    "spelling": "input(s), in another form, in another pile",
}


def refuse_other_salt(txn: Transaction, offered: SplitSet, sides: tuple[str, str]) -> None:
    """`sides` name the sender and the receiver."""
    if (held := sets.set_named(txn, offered.salt)) not in (None, offered):
        assert held is not None
        meanings = (f"{' '.join(each.flags()[2:])} {side}" for each, side in zip((offered, held), sides, strict=True))
        raise ConflictError(f"the salt {offered.salt} means {', but '.join(meanings)}; nothing was changed", _WAY_OUT)


def files_of(mirror: Mirror, split_set: str) -> list[File]:
    with mirror.read() as txn:
        return [
            mirror.files[key_number(key[32:])] for key in txn.keys(Table.ASSIGNMENT_FILES, bytes.fromhex(split_set))
        ]


def mark_absorbed(txn: Transaction, absorbed: list[File]) -> None:
    for file in absorbed:
        txn.put(Table.ABSORBED, bytes.fromhex(file.digest))


def _take_spellings(checker: Assigner, data: bytes, address: str) -> None:
    if len(data) % MARK_BYTES:
        raise DamagedError(f"{address} holds no spellings", None)
    marks = np.frombuffer(data, f"S{MARK_BYTES}")
    if ((bits := sorting.field(marks, DIGEST_BYTES, "u1")) < SPELLING_BIT).any():
        raise DamagedError(f"{address} holds no spellings", None)
    checker.mark_spellings(marks)
    checker.tolerate(sorting.prefixes(marks, DIGEST_BYTES)[assigner.leaks(bits) != 0])


def absorb(store: Store, mirror: Mirror, split_set: SplitSet, offered: list[File], writer: Writer | None) -> None:
    """Check a remote's assignments against ours. Given a writer, have it lock them here too."""
    with store.read() as txn:
        seen = assignments.open_assignments(store, txn, split_set.id)
        unknown = [file for file in offered if not txn.has(Table.ABSORBED, bytes.fromhex(file.digest))]
    if not unknown:
        return
    mirror.bring_all(file.segment for file in unknown)
    checker = Assigner(store, seen, writer)
    for file in unknown:
        with open(segment_path(mirror, file.segment), "rb") as stream:
            data = decompress(stream.read())
        if file.sort == "spellings":
            _take_spellings(checker, data, f"{mirror.remote.url}/data/{file.name}")
            continue
        if len(data) % _WIDTH or assigner.piles_of(entries := np.frombuffer(data, f"S{_WIDTH}")).max(initial=0) > 2:
            raise DamagedError(f"{mirror.remote.url}/data/{file.name} holds no assignments", None)
        checker.propose(sorting.prefixes(entries, PROPOSAL_BYTES))
        checker.tolerate(assigner.inputs_of(entries)[assigner.several(sorting.field(entries, PROPOSAL_BYTES, "u1"))])
    try:
        checker.finish(False, lambda _: None)
    except AssignmentRefusedError as refusal:
        raise ConflictError(
            f"under the salt {split_set.salt}, {mirror.remote.name} has locked {refusal.count:,} "
            f"{_NOUNS[refusal.what]} than this store has; nothing was changed",
            _WAY_OUT,
        ) from None
    if writer is not None:
        writer.on_publish(lambda txn: mark_absorbed(txn, unknown))
