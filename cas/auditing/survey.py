"""What lies upstream of an object: for each use, what there is to search, what cannot be, and what is above it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

from cas.access.file_rows import has_files
from cas.auditing.searching import Source
from cas.derivations.watching.digests import Digests
from cas.derivations.watching.notes import UNPINNED, Note, Sort, load_notes
from cas.errors import NotFoundError, UsageError
from cas.evaluation.models import models_behind
from cas.graph import lineage, links, objects
from cas.graph.forms import Bytes, Folder, JsonLines, Weights
from cas.graph.kinds.base import Record
from cas.graph.kinds.build import BuildRecord
from cas.graph.kinds.dataset import ids_of_bytes
from cas.graph.kinds.run import RunRecord, model_of
from cas.graph.kinds.tree import tree_files
from cas.graph.lineage import Above
from cas.graph.links import Relation
from cas.graph.origins import ADDED, Origin, Origins, Use, builds_of, inside, wholes_of
from cas.graph.sightings import made_files
from cas.graph.target import Target
from cas.graph.walk import path_to, walk
from cas.identity import bulk
from cas.identity.formulas import blob_id_of
from cas.provenance.nodes import WATCHERS, caption, node
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store

_UNSEEN: dict[str, str] = {
    Sort.HUB: "it read {} from the Hugging Face cache",
    Sort.ADDRESS: "it connected to {}",
    Sort.UNSEEN: "{}",
    Sort.VALUE: "it uses {}, whose text the store does not have",
}


class Blind(NamedTuple):
    cause: str
    name: str | None = None
    """Of the source, path or address, if the whole object is not meant."""


@dataclass
class Site:
    """One use of an object."""

    sources: list[Source] = field(default_factory=list)
    above: list[Use] = field(default_factory=list)
    blind: list[Blind] = field(default_factory=list)
    was_added: bool = False
    """Then a file that cannot be searched is a gap. For one that a step made, its inputs are searched."""
    is_weights: bool = False
    names_files: bool = False
    wholes: list[Source] = field(default_factory=list)
    """Of a pile: all of its dataset."""
    build: BuildRecord | None = None
    makes_model: bool = False
    picks: bool = False
    """Whether it is known to have only picked among its rows."""
    filters: list[Use] = field(default_factory=list)
    glanced: list[Source] = field(default_factory=list)
    limit: str | None = None
    speakers: list[Use] = field(default_factory=list)
    """Of a run: the models that gave its outputs."""


class Survey:
    """`against` is the test set. All that lies above two piles of one dataset has seen both, so that is left out."""

    def __init__(self, store: Store, subject: Target, against: str) -> None:
        self._store, self._against, self._digests = store, against, Digests(store)
        self.sites: dict[Use, Site] = {}
        self._trail: dict[Use, Use | None] = {}
        with store.read() as txn:
            if not subject.has_record(txn):
                raise UsageError("a single example or trace cannot be audited", "name a dataset, run, model or step")
            self.start, self._start_record, self._start_kind = subject.use(txn), subject.record(txn), subject.kind
        made = self._start_record.outputs if isinstance(self._start_record, BuildRecord) else {}
        self.ends = [Use(id, (Origin(None, self.start.id, name),)) for name, id in made.items()] or [self.start]
        """What is audited: the subject, or a step's outputs."""
        for _ in walk(store, [self.start, *self.ends], self._edges, self._trail):
            pass
        for site in list(self.sites.values()):
            with store.read() as txn:
                self.sites |= {use: self._site(txn, use) for use in site.filters if use not in self.sites}

    def path(self, use: Use, id: str) -> list[str]:
        """A step stands for the output that lies between it and the next."""
        uses = path_to(self._trail, use) if use in self._trail else [use]
        uses = [self.start] * (uses[0] != self.start) + uses
        shown = [
            each for at, each in enumerate(uses) if not (0 < at < len(uses) - 1 and _is_output_of(each, uses[at + 1]))
        ]
        with self._store.read() as txn:
            nodes = [node(txn, *each) for each in shown + [Use(id)] * (id != use.id)]
        nodes[0]["kind"] = nodes[0]["kind"].replace("unknown", self._start_kind)
        return list(map(caption, nodes))

    def _edges(self, txn: Transaction, use: Use) -> list[Above]:
        self.sites[use] = site = self._site(txn, use)
        return [Above("", above) for above in site.above]

    def _site(self, txn: Transaction, use: Use) -> Site:
        record = self._start_record if use == self.start else objects.load(txn, use.id)
        if isinstance(record, BuildRecord):
            return self._of_build(txn, record)
        site = Site(was_added=not all(origin.build for origin in use.origins or ADDED))
        self._add_contents(txn, site, use, record, "")
        # The files of a folder that a step made have been given histories of their own.
        followed = {build for above in site.above for build in builds_of(above.origins)}
        for source in lineage.upstream(txn, use, record if use == self.start else None):
            if not source.is_whole:
                site.above += [] if source.target.id in followed else [source.target]
                continue
            piles = links.targets(links.of(txn, source.target.id, Relation.PILE))
            if not any(self._against in (id, *links.targets(links.of(txn, id, Relation.BODY))) for id in piles):
                site.above += [above.target for above in lineage.upstream(txn, source.target)]
                site.wholes += [Source("rows", source.target.id)] if piles else []
        if isinstance(record, RunRecord):
            self._add_models(txn, site, use, record)
        return site

    def _add_models(self, txn: Transaction, site: Site, use: Use, run: RunRecord) -> None:
        """Without a link, those that went into the steps that wrote all its files."""
        linked, are_made = model_of(txn, use.id), all(origin.build for origin in use.origins)
        taken = models_behind(txn, use.origins)
        site.speakers = list(dict.fromkeys([linked, *taken] if linked else taken))
        site.above = list(dict.fromkeys([*site.above, *site.speakers]))
        if use == self.start and not (linked or (taken and are_made)):
            label = run.target_version
            site.blind.append(Blind(f"its model {label} is only a label, so what that has seen is not known", label))

    def _add_contents(self, txn: Transaction, site: Site, use: Use, record: Record, path: str) -> None:
        origins = use.origins or ADDED
        name = path or next((origin.place for origin in origins if not origin.build), origins[0].place)
        match form := record.form(use):
            case JsonLines(datasets):  # the walk comes to the files of a run
                site.sources += [Source("rows", id) for id in datasets if not record.grows]
                site.names_files |= has_files(txn, form)
            case Bytes(id):
                site.sources.append(Source("blob", id, name or "its bytes"))
            case Weights():
                site.is_weights = True
                site.blind += [Blind("no recorded step made these weights")] * site.was_added
            case Folder(entries, has_only_blobs=True):
                self._add_files(txn, site, entries, use.origins)
            case Folder(entries):
                for inner, (id, _) in entries.items():
                    part = Use(id, inside(use.origins, use.id, inner))
                    self._add_contents(txn, site, part, objects.load(txn, id), inner)
            case None:
                site.blind.append(
                    Blind(f"a {objects.kind_of(txn, use.id) or record.object_kind} has no rows to compare")
                )
        if record.inputs_shown(txn) or not (record.has_bytes or isinstance(form, (JsonLines, Weights))):
            site.sources.append(Source("record", bulk.encode(record.hashed()).decode(), "its record"))

    def _add_files(self, txn: Transaction, site: Site, files: Mapping[str, tuple[str, bool]], origins: Origins) -> None:
        made = made_files(txn, (blob for blob, _ in files.values()), origins)
        site.sources += [Source("blob", blob, path) for path, (blob, _) in files.items() if blob not in made]
        site.above += [Use(blob, own) for blob, own in made.items()]

    def _of_build(self, txn: Transaction, build: BuildRecord) -> Site:
        step = build.step(txn)
        site = Site(was_added=True, build=build, makes_model=step.kind == "model", picks=step.built_in == "filter")
        for role, input in build.inputs.items():
            (site.filters if role in step.filter_roles else site.above).append(input.use)
        site.blind += [Blind(f"it read the source {name}, which lives elsewhere", name) for name in step.source_pins]
        site.blind += [Blind(f"it could read the untracked path {path}", path) for path in step.untracked]
        self._add_files(txn, site, tree_files(txn, step.code) if step.code else {}, build.code_origins)
        site.sources.append(Source("record", bulk.encode(step.config).decode(), "its config"))
        if (by := build.watched.by if build.watched else "no") == "hooks":
            site.blind.append(Blind(f"watched: {WATCHERS[by]}"))
        elif by not in ("kernel", "built-in"):
            site.limit = f"watched: {WATCHERS[by]}"
        try:
            self._add_reads(txn, site, load_notes(self._store, build.notes).items, build.read_origins)
        except NotFoundError:
            site.blind.append(Blind("the list of what it read was collected"))
        followed = {maker for above in site.above for maker in builds_of(above.origins)}
        site.above += [Use(id) for id in builds_of(build.code_origins + build.read_origins) if id not in followed]
        return site

    def _add_reads(self, txn: Transaction, site: Site, notes: Iterable[Note], origins: Origins) -> None:
        """A file that is not in the store can be searched for as long as it is unchanged."""
        files = [
            note
            for note in notes
            if note.sort in (Sort.FILE, Sort.GLANCE) and ".so" not in PurePath(note.name).suffixes
        ]
        digests = {blob_id_of(note.state): note.state for note in files} if origins else {}
        made = made_files(txn, digests, origins, digests)
        for blob, own in made.items():
            stored = (id for id in ids_of_bytes(txn, digests[blob]) if objects.exists(txn, id))
            site.above.append(Use(next(stored), own))
        self._digests.expect(note.name for note in files)
        for sort, path, state in (note for note in files if blob_id_of(note.state) not in made):
            if (self._digests.of if sort == Sort.FILE else self._digests.at_a_glance)(path) != state:
                site.blind.append(Blind(f"it read {path}, which has changed since, or is not on this machine", path))
            else:
                (site.sources if sort == Sort.FILE else site.glanced).append(Source("outside", path, path))
        for sort, name, state in (note for note in notes if note.sort in _UNSEEN):
            if sort != Sort.ADDRESS or state == UNPINNED:
                site.blind.append(Blind(_UNSEEN[sort].format(name), None if sort == Sort.UNSEEN else name))


def _is_output_of(use: Use, build: Use) -> bool:
    return builds_of(use.origins) == [build.id] and not wholes_of(use.origins)
