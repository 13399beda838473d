"""Pins for data that lives elsewhere."""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any, NamedTuple

from cas.errors import ConflictError, UsageError, command
from cas.graph.refs import MAX_NAME_BYTES
from cas.identity.text import clean_name
from cas.store.catalogue.tables import Table, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.stamp import now, stamp

VOLATILE = "__volatile__"


class Pin(NamedTuple):
    source: str
    version: str
    fingerprint: dict[str, str]
    """Advisory facts, such as a row count. They never enter an id."""
    message: str | None
    user: str
    host: str
    time: str


def source_name(name: str) -> str:
    name = clean_name(name, "source name")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise UsageError(f"a source name must be at most {MAX_NAME_BYTES} bytes long")
    return name


def history(txn: Transaction, source: str | None = None) -> list[Pin]:
    """By source, oldest first."""
    prefix = b"" if source is None else source_name(source).encode() + b"\0"
    pins = [Pin(*fields) for _, fields in txn.load_all(Table.SOURCES, prefix)]
    return list({pin[:2]: pin for pin in reversed(pins)}.values())[::-1]  # a merge may have appended one again


def append(txn: Transaction, pin: Pin) -> None:
    prefix = pin.source.encode() + b"\0"
    txn.save(Table.SOURCES, prefix + number_key(len(txn.keys(Table.SOURCES, prefix))), pin)


def current(txn: Transaction, source: str) -> Pin | None:
    key = txn.last_key(Table.SOURCES, source_name(source).encode() + b"\0")
    return None if key is None else Pin(*txn.load(Table.SOURCES, key))


def as_fingerprint(facts: Mapping[str, Any]) -> dict[str, str]:
    """Text, so that the API and the command line agree."""
    return {key: str(value) for key, value in facts.items()}


def bump(txn: Transaction, source: str, version: str | None, facts: Mapping[str, Any], message: str | None) -> Pin:
    source = source_name(source)
    used = {pin.version for pin in history(txn, source)}
    if version is None:
        version = next(label for number in count(len(used) + 1) if (label := f"v{number}") not in used)
    version = clean_name(version, "source version")
    if version == VOLATILE:
        raise UsageError(f"{VOLATILE} stands for a source that has no pin", command("source", "bump", source))
    if version in used:
        raise ConflictError(
            f"the source {source} has had the version {version} before, and old builds would count as fresh",
            command("source", "bump", source),
        )
    # The exact time tells it from a pin with the same label that was made in another store.
    pin = Pin(source, version, as_fingerprint(facts), message, **stamp())._replace(time=now().isoformat())
    append(txn, pin)
    return pin


def freeze(
    txn: Transaction, sources: Iterable[str], seen: Mapping[str, Mapping[str, Any]]
) -> tuple[dict[str, str], list[str]]:
    """The version of each source, and warnings. `seen` has the facts that the caller observes now."""
    versions, warnings = {}, []
    facts = {source_name(source): as_fingerprint(found) for source, found in seen.items()}
    for source in map(source_name, sources):
        pin, found = current(txn, source), facts.pop(source, {})
        versions[source] = pin.version if pin else VOLATILE
        hint = command("source", "bump", source)
        if pin is None:
            warnings.append(f"the source {source} has no pin, so this step and all below it always rebuild: {hint}")
        elif moved := [
            f"{k} was {was}, is {found[k]}" for k, was in pin.fingerprint.items() if found.get(k, was) != was
        ]:
            warnings.append(
                f"the source {source} moved but is still pinned at {pin.version} ({'; '.join(moved)}): {hint}"
            )
    if facts:
        raise UsageError(f"there is a fingerprint for {min(facts)}, which is not declared as a source")
    return versions, warnings
