"""`audit`: has anything upstream of an object seen some data? When in doubt, the answer is not "no"."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from cas.access.names import resolve, resolve_data
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.places import Places
from cas.datasets.read.scan import scan
from cas.errors import NotFoundError, UsageError
from cas.files.blobs import read_blob
from cas.files.trees import tree_files
from cas.graph import objects
from cas.graph import walk as graph
from cas.graph.objects import Link, Tie
from cas.identity import bulk
from cas.identity.text import normalize_text
from cas.provenance.matching import SHORTEST_CONTAINED, Wanted, wanted_block
from cas.provenance.nodes import caption, node
from cas.store.catalogue.transaction import Transaction
from cas.store.locks.leases import holding
from cas.store.rows.row_reader import load_numbers
from cas.store.store import Store

# A file that was merely added can hold data in a form that no search finds, unless it is one of these.
_PLAIN_SUFFIXES = {
    ".txt",
    ".md",
    ".csv",
    ".tsv",
    ".jsonl",
    ".ndjson",
    ".yaml",
    ".yml",
    ".toml",
    ".ini",
    ".cfg",
    ".py",
}
_OVERLAP_CHARACTERS = 1 << 18


class Match(NamedTuple):
    place: str
    against_row: int
    """Counts from 1."""
    by: str
    """One of "example", "input", "group" and "text"."""


class Finding(NamedTuple):
    id: str
    path: list[str]
    """From the audited object to this one."""
    seen: int
    matches: list[Match]


class Gap(NamedTuple):
    id: str
    path: list[str]
    cause: str


@dataclass
class Audit:
    verdict: str
    """One of "SEEN", "NOT FOUND" and "UNKNOWN"."""
    total: int
    """The distinct inputs that were looked for."""
    seen: int = 0
    findings: list[Finding] = field(default_factory=list)
    unknown: list[Gap] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)
    rows_checked: int = 0
    files_checked: int = 0


def audit(store: Store, name: str, against: str, salt: str | None) -> Audit:
    subject, tests = resolve(store, name, salt), resolve_data(store, against, salt)
    with holding(store, [subject.id, tests.id]):
        rows = load_dataset(store, tests.id)
        blocks = scan(store, rows, load_numbers(store, rows.contents), wanted_block, "reading")
        return _Auditor(store, tests.id, Wanted(block for _, block in blocks)).run(subject.id, subject.derivation)


class _Auditor:
    def __init__(self, store: Store, against: str, wanted: Wanted) -> None:
        self._store, self._against, self._wanted = store, against, wanted
        self._audit = Audit("", wanted.total)
        self._seen: set[int] = set()
        self._trail: dict[str, str | None] = {}
        self._searched: set[object] = set()

    def run(self, subject: str, maker: str | None) -> Audit:
        def edges(txn: Transaction, id: str) -> list[Link]:
            return [link for link in self._upstream(txn, id) if id != subject or maker in (None, link.id)]

        for visit in graph.walk(self._store, [subject], edges, self._trail):
            self._inspect(visit.id, is_subject=visit.id == subject)
        audit, wanted = self._audit, self._wanted
        audit.seen = len(self._seen)
        audit.verdict = "SEEN" if audit.seen else "UNKNOWN" if audit.unknown else "NOT FOUND"
        contained = wanted.total - wanted.too_short - wanted.without_text
        audit.checks = [
            f"example and input: all {wanted.total:,} inputs",
            f"group: {wanted.groups:,} groups",
            f"text within any field: {contained:,} inputs",
        ]
        if wanted.too_short:
            audit.checks.append(
                f"text as a whole string: {wanted.too_short:,} inputs under {SHORTEST_CONTAINED} characters"
            )
        return audit

    def _upstream(self, txn: Transaction, id: str) -> list[Link]:
        """A pile shows none of the other rows of its dataset, but what that dataset was built from may show in it."""
        if (stored := objects.find(txn, id)) is None:
            raise UsageError("a single example or trace cannot be audited", "name a dataset, run, model or step")
        if stored.kind != "pile":
            return graph.upstream(txn, id)
        wholes = {link.id for link in graph.wholes_of(txn, id)}
        if wholes & {link.id for link in graph.wholes_of(txn, self._against)}:
            return []  # two piles of one dataset: all that lies upstream has seen both, by design
        return [link for whole in sorted(wholes) for link in graph.upstream(txn, whole)]

    def _inspect(self, id: str, is_subject: bool) -> None:
        with self._store.read() as txn:
            stored, is_derived = objects.get(txn, id), bool(objects.links(txn, id, Tie.BUILT_BY))
            adds, has_checkpoint = objects.events(txn, id, "add"), bool(objects.checkpoints_of(txn, id))
        if stored.kind in ("dataset", "pile"):
            self._search_rows(id, id)
        elif stored.kind == "derivation":
            self._inspect_step(id, stored.value, is_subject)
        elif stored.kind in ("blob", "tree") and not is_derived:
            name = next((file["path"] for event in adds for file in event["files"] if file["path"]), "")
            for path, blob in self._files(id, name).items():
                self._search_file(id, blob, path, PurePath(path).suffix.lower() in _PLAIN_SUFFIXES)
        elif stored.kind == "model":
            if adds or not has_checkpoint:
                self._gap(id, "no recorded step made these weights")
        elif stored.kind not in ("blob", "tree", "run"):
            self._gap(id, f"a {stored.kind} has no rows to compare")

    def _inspect_step(self, id: str, derivation: dict[str, Any], is_subject: bool) -> None:
        config = derivation["config"]
        for source in derivation["source_pins"]:
            self._gap(id, f"it read the source {source}, which lives elsewhere")
        for path in config.get("untracked", ()):
            self._gap(id, f"it could read the untracked path {path}")
        for path, blob in self._files(config["code"], "").items() if "code" in config else ():
            self._search_file(id, blob, path, True)
        self._search_text(id, "its config", [bulk.encode(config)])
        with self._store.read() as txn:
            builds = objects.events(txn, id, "build")
            touched = [i for build in builds for i in build["inputs"].values() if i not in derivation["parents"]]
            touched += objects.contents(txn, id)["outputs"].values() if is_subject else ()
            datasets = [other for other in touched if objects.get(txn, other).kind == "dataset"]
        for dataset in datasets:
            self._search_rows(id, dataset)

    def _files(self, id: str, name: str) -> dict[str, str]:
        with self._store.read() as txn:
            is_tree = objects.get(txn, id).kind == "tree"
            return {path: blob for path, (blob, _) in tree_files(txn, id).items()} if is_tree else {name: id}

    def _search_rows(self, via: str, id: str) -> None:
        if id in self._searched:
            return
        self._searched.add(id)
        try:
            dataset = load_dataset(self._store, id)
        except NotFoundError:
            self._gap(via, f"the rows of {id[:12]} were collected")
            return
        numbers = load_numbers(self._store, dataset.contents)
        order, start = np.argsort(numbers, kind="stable"), 0  # as they lie on disk
        places, hits = Places.newest(self._store, dataset.id), dict[int, Match]()
        for _, (count, found) in scan(self._store, dataset, numbers[order], self._wanted.in_rows, "auditing"):
            for row, wanted, by in found:
                if wanted not in hits:
                    hits[wanted] = Match(str(places.of(int(order[start + row]))), wanted + 1, by)
            start += count
        self._audit.rows_checked += start
        self._found(via, id, hits)

    def _search_file(self, via: str, blob: str, path: str, is_plain: bool) -> None:
        if (blob, is_plain) in self._searched:
            return
        self._searched.add((blob, is_plain))
        label = path or "its bytes"
        try:
            self._search_text(via, label, _escaped(read_blob(self._store, blob)))
        except NotFoundError:
            self._gap(via, f"{label} was collected")
        except UnicodeDecodeError:
            self._gap(via, f"{label} is not text, and no recorded step made it")
        else:
            self._audit.files_checked += 1
            if not is_plain:
                self._gap(via, f"no recorded step made {label}, so nobody knows what went into it")

    def _search_text(self, via: str, label: str, pieces: Iterable[bytes]) -> None:
        found = {wanted for piece in pieces for _, firsts in self._wanted.in_text(piece) for wanted in firsts}
        self._found(via, via, {wanted: Match(label, wanted + 1, "text") for wanted in found})

    def _found(self, via: str, id: str, hits: dict[int, Match]) -> None:
        if hits:
            self._seen.update(hits)
            matches = sorted(hits.values(), key=lambda match: match.against_row)
            self._audit.findings.append(Finding(id, self._path(via, id), len(hits), matches))

    def _gap(self, id: str, cause: str) -> None:
        self._audit.unknown.append(Gap(id, self._path(id, id), cause))

    def _path(self, via: str, id: str) -> list[str]:
        ids = list(dict.fromkeys([*graph.path_to(self._trail, via), id]))
        with self._store.read() as txn:
            return [caption(node(txn, step)) for step in ids]


def _escaped(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """A text file as overlapping JSON strings; and again with CSV's doubled quotes undone, if it has any."""
    decoder, tail = codecs.getincrementaldecoder("utf-8")(), ""
    for piece in pieces:
        text = tail + decoder.decode(piece)
        if "\0" in text:
            raise UnicodeDecodeError("utf-8", piece, 0, 1, "a NUL")
        tail, text = text[-_OVERLAP_CHARACTERS:], normalize_text(text)
        yield bulk.encode(text)
        if '""' in text:
            yield bulk.encode(text.replace('""', '"'))
