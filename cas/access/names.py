"""What a NAME stands for: an id, a prefix of one, a ref, or `REF@{N}`, perhaps followed by `:PART`."""

import os
import re
import unicodedata
from collections.abc import Callable
from itertools import islice

from cas.errors import AmbiguousNameError, NotFoundError, command
from cas.graph import objects, refs
from cas.graph.refs import Version
from cas.graph.target import Target
from cas.identity.piles import PILES
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store

MIN_PREFIX = 4
SHORT_DIGITS = 7


def is_full_id(name: str) -> bool:
    return len(name) == 64 and refs.is_hex(name)


def resolve(store: Store, name: str, salt: str | None = None) -> Target:
    """`salt` says which split set a pile is taken from."""
    if not is_full_id(name):
        with store.read() as txn:
            if version := find_version(txn, name):
                return Target(version.id, version.kind, version)
    whole, colon, part = name.rpartition(":")
    if colon:
        return _part(store, whole, part, salt)
    prefix = name.lower()
    matches = _with_prefix(store, prefix, 5) if MIN_PREFIX <= len(name) <= 64 and refs.is_hex(prefix) else []
    if len(matches) > 1:
        choices = ", ".join(f"{match.id[: len(name) + 8]} ({match.kind})" for match in matches)
        raise AmbiguousNameError(f"more than one id begins with {name}", f"give more digits: {choices}")
    if not matches:
        raise NotFoundError(f"no ref or object is named {name!r}", name_hint(store, name))
    return matches[0]


def resolve_data(store: Store, name: str, salt: str | None = None) -> Target:
    """As `resolve`, but a derivation with one output stands for that, and a run of one file for its rows."""
    target = resolve(store, name, salt)
    if target.kind == "run" and len(files := held_files_of(store, target.id)) == 1:
        return Target(files[0], "dataset")
    return output_of(store, target, name, None) if target.kind == "derivation" else target


def files_of(store: Store, run: str) -> list[str]:
    """The datasets that were imported into a run, oldest first."""
    with store.read() as txn:
        return list(dict.fromkeys(event["dataset"] for event in objects.events(txn, run, "import")))


def held_files_of(store: Store, run: str) -> list[str]:
    """Those that are left. A run that was removed and collected comes back, with the same id, at its next import."""
    with store.read() as txn:
        return [id for id in files_of(store, run) if objects.find_contents(txn, id)]


def outputs_of(store: Store, derivation: str) -> dict[str, str]:
    """The ids of the newest build's outputs, by name."""
    with store.read() as txn:
        return dict(objects.contents(txn, derivation)["outputs"])


def output_of(store: Store, derivation: Target, name: str, output: str | None) -> Target:
    outputs = outputs_of(store, derivation.id)
    if output is None and len(outputs) == 1:
        (output,) = outputs
    if output is None or output not in outputs:
        cause = f"has no output {output!r}" if output else f"has {len(outputs)} outputs"
        raise NotFoundError(f"{name} {cause}", f"name one of: {', '.join(f'{name}:{known}' for known in outputs)}")
    with store.read() as txn:
        kind = objects.get(txn, outputs[output]).kind
    return Target(outputs[output], kind, derivation.version, derivation.id, output)


def _part(store: Store, name: str, part: str, salt: str | None) -> Target:
    pile = next((pile for pile in PILES if pile == part), None)
    whole = resolve(store, name)
    if whole.kind == "derivation":
        if pile is None or part in outputs_of(store, whole.id):
            return output_of(store, whole, name, part)
        whole = output_of(store, whole, name, None)
    if whole.kind != "dataset" or pile is None:
        hint = f"its piles are {', '.join(f'{name}:{pile}' for pile in PILES)}" if whole.kind == "dataset" else None
        raise NotFoundError(f"the {whole.kind} {name} has no part {part!r}", hint)
    from cas.splits.piles import find_pile

    return Target(find_pile(store, name, whole, pile, salt), "pile")


def find_version(txn: Transaction, name: str) -> Version | None:
    """The version that `REF` or `REF@{N}` names."""
    if version := refs.lookup(txn, name):
        return version
    match = re.fullmatch(r"(.+)@\{(\d{1,18})\}", name)
    if match is None or (newest := refs.lookup(txn, match[1], removed_too=True)) is None:
        return None
    if (version := refs.version_at(txn, newest.ref, newest.number - int(match[2]))) is None:
        raise NotFoundError(f"{newest.name} has no version @{{{match[2]}}}", command("log", newest.name))
    return version


def current_versions(store: Store, prefix: str) -> list[Version]:
    with store.read() as txn:
        if not prefix:
            return refs.all_current(txn)
        names = [name for name in refs.all_names(txn) if name.startswith(unicodedata.normalize("NFC", prefix))]
        return list(filter(None, (refs.lookup(txn, name) for name in names)))


def versions_of(store: Store, ref: str) -> list[Version]:
    with store.read() as txn:
        if (newest := refs.lookup(txn, ref, removed_too=True)) is None:
            raise NotFoundError(f"there is no ref {ref!r}", name_hint(store, ref))
        return refs.history(txn, newest.ref)


def short_id(store: Store, id: str, digits: int = SHORT_DIGITS) -> str:
    """The shortest prefix that names nothing else."""
    digits = max(digits, MIN_PREFIX)
    while digits < 64:
        with store.read() as txn:
            taken = refs.lookup(txn, id[:digits]) is not None
        if not taken and all(match.id == id for match in _with_prefix(store, id[:digits], 2)):
            break
        digits += 1
    return id[:digits]


def _with_prefix(store: Store, prefix: str, limit: int) -> list[Target]:
    with store.read() as txn:
        found = {id: objects.get(txn, id).kind for id in objects.ids_with_prefix(txn, prefix, limit)}
        has_traces = bool(txn.keys(Table.TRACE_FILES, limit=1))
    if not (found and len(prefix) == 64):
        from cas.datasets.read.lookup import ExampleFinder

        found.update((match.id, "example") for match in ExampleFinder(store).with_prefix(prefix, limit))
        if has_traces:
            from cas.graph.trace_table import traces_with_prefix

            found.update((trace.id, "trace") for trace in islice(traces_with_prefix(store, prefix), 20 * limit))
    return [Target(*entry) for entry in found.items()][:limit]


def name_hint(store: Store, name: str) -> str:
    """For a name that stands for nothing."""
    from difflib import get_close_matches

    with store.read() as txn:
        names = refs.all_names(txn)
    stem = os.path.splitext(name)[0]
    close = [known for known in names if f"/{stem}/" in f"/{known}/"] or get_close_matches(name, names, 1)
    return f"did you mean {' or '.join(close[:3])}? `cas ls` lists the refs" if close else "cas ls"


def keepable(store: Store, target: Target) -> Callable[[Transaction], None]:
    """A step for the transaction that comes to depend on a target: it makes sure that the target is there.

    An example lies in the rows of datasets, which may go, so it gets a record of its own.
    """
    record = None
    if target.kind == "example":
        from cas.datasets.read.lookup import ExampleFinder
        from cas.records.kinds import parse_record

        found = ExampleFinder(store).find_all([target.id])[0]
        record = found and parse_record("example", found.example.canonical)

    def keep(txn: Transaction) -> None:
        if record:
            objects.put(txn, record)
        stored = objects.get(txn, target.id)
        if stored.kind in objects.KINDS_WITH_BYTES:
            objects.contents(txn, target.id)
        elif stored.kind == "pile":
            objects.contents(txn, stored.value[1])
        elif stored.kind == "model":
            for _, tensor in stored.value[1]:
                objects.contents(txn, tensor)

    return keep
