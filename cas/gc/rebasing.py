"""Letting go of chunks that stay only as bases, by writing what rests on them again."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from cas.gc.marking import Marks
from cas.store.chunks.differences import Move, encode_move, plan_moves
from cas.store.chunks.extents import Encoded, Extent, find_chunk, save_extents
from cas.store.locks.leases import anchored_segments, live_leases
from cas.store.store import Store
from cas.store.writer import Writer
from cas.support.batching import batched
from cas.support.parallel import on_threads

_CHUNKS_AT_ONCE = 256


class Rebasing:
    """A base of several takes hardly more room than they would without it, so it goes only if all must."""

    def __init__(self, store: Store, marks: Marks, extents: dict[str, Extent], takes_all: bool) -> None:
        self._store, uses = store, Counter(marks.bases.values())
        going = {chunk for chunk in marks.mere_bases if takes_all or uses[chunk] == 1}
        self.kept_bytes = sum(extents[chunk].length for chunk in marks.mere_bases - going)
        self.going_bytes = sum(extents[chunk].length for chunk in going)

        def depth(chunk: str) -> int:
            return 1 + depth(marks.bases[chunk]) if chunk in marks.bases else 0

        # Sorted, so that a dry run makes the same plan as the real one.
        resting = {each: extents[each] for each in sorted(marks.bases.keys() - going) if marks.bases[each] in going}
        self.moves = plan_moves(store, resting, lambda chunk: None if chunk in going else depth(chunk))
        self.savings = {chunk: extents[chunk].length for chunk in going}
        """About how much less room it takes without each."""
        for move in self.moves:
            # Alone, floats take as much room as the like of them do; and two differences add up to the larger.
            lengths = [extent.length for extent in move.chain.values()]
            self.savings[move.extent.base or ""] -= max(lengths[bool(move.base) :]) - move.extent.length

    def encoded(self, moves: list[Move]) -> Iterator[tuple[Move, Encoded]]:
        return zip(moves, on_threads(partial(encode_move, self._store, has_base=self._store), moves), strict=True)

    def carry_out(self) -> Iterator[int]:
        """In a local store. Gives the bytes that each step has written; the next sweep frees the old ones."""
        for done, moves in enumerate(batched(self.moves, _CHUNKS_AT_ONCE)):
            with Writer(self._store, keeps_reserve=False) as writer:
                new = [(move, Extent.of(*writer.data.append(each[1]), each)) for move, each in self.encoded(moves)]
                with writer.publish() as txn:
                    anchored = anchored_segments(live_leases(self._store, txn).values())
                    saved = {
                        move.chunk: extent._replace(data=writer.data.inline_bytes(extent))
                        for move, extent in new
                        if (old := find_chunk(txn, move.chunk)) and old.base == move.extent.base
                        if old.segment not in anchored
                    }
                    save_extents(txn, saved)
            yield sum(extent.length for _, extent in new)
            self._store.reporter.progress("rewriting differences", done * _CHUNKS_AT_ONCE, len(self.moves))
