"""Merging the pins of sources."""

import re
from collections.abc import Iterable

from cas.derivations import sources
from cas.derivations.sources import Pin
from cas.store.catalogue.transaction import Transaction


def doubtful(txn: Transaction, theirs: Iterable[Pin]) -> set[tuple[str, str]]:
    """(source, version) of the labels that both sides gave, each by itself, perhaps to different data.

    A label such as a date is taken to mean the same everywhere, unless the fingerprints say otherwise.
    """
    ours = {pin[:2]: pin for pin in sources.history(txn)}

    def is_doubtful(pin: Pin, other: Pin) -> bool:
        disagree = any(other.fingerprint.get(key, fact) != fact for key, fact in pin.fingerprint.items())
        return pin != other and (disagree or re.fullmatch(r"v\d+", pin.version) is not None)

    return {(pin.source, pin.version) for pin in theirs if is_doubtful(pin, ours.get(pin[:2], pin))}


def merge(txn: Transaction, theirs: list[Pin]) -> None:
    """A source's pin moves only forward: to one that was made after it."""
    for source in dict.fromkeys(pin.source for pin in theirs):
        offered, held = [pin for pin in theirs if pin.source == source], sources.history(txn, source)
        lacking = [pin for pin in offered if all(pin.version != other.version for other in held)]
        for pin in lacking:
            sources.append(txn, pin)
        if held and lacking:
            follows = held[-1] in offered or offered[-1].time > held[-1].time
            if not (offered[-1] in lacking and follows):
                sources.append(txn, held[-1])
