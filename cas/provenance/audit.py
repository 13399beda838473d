"""`audit`: has anything upstream of an object seen some data? When in doubt, the answer is not "no"."""

import codecs
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath
from typing import Literal, NamedTuple

import numpy as np

from cas.access.resolving import resolve, resolve_rows
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.places import Places
from cas.datasets.read.scan import scan
from cas.derivations.watching.digests import Digests
from cas.derivations.watching.notes import UNPINNED, Note, Sort, load_notes
from cas.errors import NotFoundError, UsageError
from cas.files.blobs import read_blob
from cas.graph import lineage, links, objects
from cas.graph.forms import Bytes, Folder, JsonLines, Weights
from cas.graph.kinds.build import BuildRecord
from cas.graph.kinds.tree import tree_files
from cas.graph.lineage import Above
from cas.graph.links import Relation
from cas.graph.origins import ADDED, Origins, Use, inside
from cas.graph.sightings import made_files
from cas.graph.target import Target
from cas.graph.walk import path_to, walk
from cas.identity import bulk
from cas.identity.formulas import blob_id_of
from cas.identity.text import normalize_text
from cas.provenance.matching import SHORTEST_CONTAINED, Wanted, wanted_block
from cas.provenance.nodes import WATCHERS, caption, node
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
_MOST_GAPS = 10
_UNSEEN: dict[str, str] = {
    Sort.HUB: "it read {} from the Hugging Face cache",
    Sort.ADDRESS: "it connected to {}",
    Sort.UNSEEN: "{}",
    Sort.VALUE: "it uses {}, whose text the store does not have",
}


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
    verdict: Literal["SEEN", "NOT FOUND", "UNKNOWN"]
    total: int
    """The distinct inputs that were looked for."""
    seen: int = 0
    findings: list[Finding] = field(default_factory=list)
    unknown: list[Gap] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)
    limits: list[Gap] = field(default_factory=list)
    """The functions upstream, and the builds of an older cas: not all that these read could be seen."""
    rows_checked: int = 0
    files_checked: int = 0


def audit(store: Store, name: str, against: str, salt: str | None) -> Audit:
    subject, tests = resolve(store, name, salt, locks=True), resolve_rows(store, against, salt, locks=True)
    with holding(store, [*subject.needs, tests.id]):
        rows = load_dataset(store, tests.id)
        blocks = scan(store, rows, load_numbers(store, rows.contents), wanted_block, "reading")
        return _Auditor(store, subject, tests.id, Wanted(block for _, block in blocks)).run()


class _Auditor:
    def __init__(self, store: Store, subject: Target, against: str, wanted: Wanted) -> None:
        self._store, self._against, self._wanted = store, against, wanted
        self._audit = Audit("UNKNOWN", wanted.total)
        self._seen: set[int] = set()
        self._trail: dict[Use, Use | None] = {}
        self._searched: set[object] = set()
        self._digests = Digests(store)
        with store.read() as txn:
            if not subject.has_record(txn):
                raise UsageError("a single example or trace cannot be audited", "name a dataset, run, model or step")
            self._start, self._start_record, self._start_kind = subject.use(txn), subject.record(txn), subject.kind

    def run(self) -> Audit:
        for visit in walk(self._store, [self._start], self._upstream, self._trail):
            self._inspect(visit.node, visit.node)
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

    def _upstream(self, txn: Transaction, use: Use) -> list[Above]:
        """A part shows nothing else of its whole, but what that whole was built from may show in it."""
        found = []
        for source in lineage.upstream(txn, use, self._start_record if use == self._start else None):
            if not source.is_whole:
                found.append(source)
                continue
            piles = links.targets(links.of(txn, source.target.id, Relation.PILE))
            # All that lies upstream of two piles of one dataset has seen both, by design.
            if not any(self._against in (id, *links.targets(links.of(txn, id, Relation.BODY))) for id in piles):
                found += lineage.upstream(txn, source.target)
        return found

    def _inspect(self, via: Use, use: Use, path: str = "") -> None:
        """`use` is the object that the walk has reached as `via`, or lies in it at `path`."""
        with self._store.read() as txn:
            record = self._start_record if use == self._start else objects.load(txn, use.id)
            kind, shows_rows = objects.kind_of(txn, use.id) or record.object_kind, bool(record.inputs_shown(txn))
        was_added = not all(origin.build for origin in use.origins or ADDED)
        if isinstance(record, BuildRecord):
            self._inspect_build(via, record)
            return
        match form := record.form(use):
            case JsonLines(datasets):
                for dataset in () if record.grows else datasets:  # the walk comes to the files of a run
                    self._search_rows(via, dataset)
            case Bytes(id) if was_added:
                name = next(origin.place for origin in use.origins or ADDED if not origin.build)
                self._search_added_file(via, id, path or name)
            case Weights() if was_added:
                self._gap(via, "no recorded step made these weights")
            case Folder(entries, has_only_blobs=True):
                for inner, blob in self._not_made(entries, use.origins).items() if was_added else ():
                    self._search_added_file(via, blob, f"{path}/{inner}".lstrip("/"))
            case Folder(entries):
                for inner, (id, _) in entries.items():
                    self._inspect(via, Use(id, inside(use.origins, use.id, inner)), inner)
            case None:
                self._gap(via, f"a {kind} has no rows to compare")
        if shows_rows or not (record.has_bytes or isinstance(form, (JsonLines, Weights))):
            self._search_text(via, "its record", [bulk.encode(record.hashed())])

    def _inspect_build(self, via: Use, build: BuildRecord) -> None:
        with self._store.read() as txn:
            step = build.step(txn)
            code = tree_files(txn, step.code) if step.code else {}
            touched = [input.id for input in build.inputs.values() if input.how == "output"]
            touched += build.outputs.values() if via == self._start else ()
            datasets = [id for id in touched if isinstance(objects.load(txn, id).form(Use(id)), JsonLines)]
        for source in step.source_pins:
            self._gap(via, f"it read the source {source}, which lives elsewhere")
        for path in step.untracked:
            self._gap(via, f"it could read the untracked path {path}")
        for path, blob in self._not_made(code, build.code_origins).items():
            self._search_file(via, blob, path, True)
        self._inspect_reads(via, build)
        self._search_text(via, "its config", [bulk.encode(step.config)])
        for dataset in datasets:
            self._search_rows(via, dataset)

    def _inspect_reads(self, via: Use, build: BuildRecord) -> None:
        if (by := build.watched.by if build.watched else "no") != "kernel":
            gaps = self._audit.unknown if by == "hooks" else self._audit.limits
            gaps.append(Gap(via.id, self._path(via, via.id), f"watched: {WATCHERS[by]}"))
        try:
            notes = load_notes(self._store, build.notes).items
        except NotFoundError:
            self._gap(via, "the list of what it read was collected")
            return
        files = {note.name: note for note in notes if note.sort in (Sort.FILE, Sort.GLANCE)}
        digests = {blob_id_of(note.state): note.state for note in files.values()} if build.read_origins else {}
        with self._store.read() as txn:
            made = made_files(txn, digests, build.read_origins, digests)
        causes = [
            self._search_outside(via, note) if note.name in files else _UNSEEN.get(note.sort, "").format(note.name)
            for note in notes
            if blob_id_of(note.state) not in made and (note.sort != Sort.ADDRESS or note.state == UNPINNED)
        ]
        causes = list(filter(None, causes))
        for cause in causes[:_MOST_GAPS]:
            self._gap(via, cause)
        if causes[_MOST_GAPS:]:
            self._gap(via, f"{len(causes) - _MOST_GAPS:,} more of its reads cannot be looked into")

    def _search_outside(self, via: Use, note: Note) -> str:
        """A file that is not in the store can be searched while it is as it was. Gives why not, if not."""
        path, is_code = note.name, ".so" in PurePath(note.name).suffixes
        if is_code or note in self._searched:
            return ""
        self._searched.add(note)
        if (self._digests.of if note.sort == Sort.FILE else self._digests.at_a_glance)(path) != note.state:
            return f"it read {path}, which has changed since, or is not on this machine"
        try:
            with open(path, "rb") as file:
                pieces = _escaped(iter(partial(file.read, 1 << 20), b""))
                if note.sort == Sort.FILE:
                    self._search_text(via, path, pieces)
                elif any(next(self._wanted.in_text(piece), None) for piece in pieces):
                    return f"it looked at {path}, which holds some of the inputs; a cache may have spared it the read"
        except (OSError, UnicodeDecodeError):
            return f"it read {path}, which is not text"
        self._audit.files_checked += 1
        is_plain = PurePath(path).suffix.lower() in _PLAIN_SUFFIXES
        return "" if is_plain else f"no recorded step made {path}, so nobody knows what went into it"

    def _not_made(self, files: Mapping[str, tuple[str, bool]], origins: Origins) -> dict[str, str]:
        """What went into the others is searched in their stead."""
        with self._store.read() as txn:
            made = made_files(txn, (blob for blob, _ in files.values()), origins)
        return {path: blob for path, (blob, _) in files.items() if blob not in made}

    def _search_added_file(self, via: Use, blob: str, path: str) -> None:
        self._search_file(via, blob, path, PurePath(path).suffix.lower() in _PLAIN_SUFFIXES)

    def _search_rows(self, via: Use, id: str) -> None:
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

    def _search_file(self, via: Use, blob: str, path: str, is_plain: bool) -> None:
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

    def _search_text(self, via: Use, label: str, pieces: Iterable[bytes]) -> None:
        found = {wanted for piece in pieces for _, firsts in self._wanted.in_text(piece) for wanted in firsts}
        self._found(via, via.id, {wanted: Match(label, wanted + 1, "text") for wanted in found})

    def _found(self, via: Use, id: str, hits: dict[int, Match]) -> None:
        if hits:
            self._seen.update(hits)
            matches = sorted(hits.values(), key=lambda match: match.against_row)
            self._audit.findings.append(Finding(id, self._path(via, id), len(hits), matches))

    def _gap(self, via: Use, cause: str) -> None:
        self._audit.unknown.append(Gap(via.id, self._path(via, via.id), cause))

    def _path(self, via: Use, id: str) -> list[str]:
        uses = path_to(self._trail, via) + [Use(id)] * (id != via.id)
        with self._store.read() as txn:
            nodes = [node(txn, *use) for use in uses]
        nodes[0]["kind"] = nodes[0]["kind"].replace("unknown", self._start_kind)
        return list(map(caption, nodes))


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
