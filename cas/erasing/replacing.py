"""Putting successors in the place of the objects that hold erased data, in one transaction."""

from dataclasses import replace

from cas.erasing.remaining_rows import Remaining
from cas.erasing.search import Found
from cas.gc.sweeping import drop_contents
from cas.graph import erasures, events, links, objects, refs
from cas.graph.erasures import Fate
from cas.graph.events import SourceFile, WasAdded, WasBuilt, WasCollected, WasImported
from cas.graph.kinds import build
from cas.graph.kinds.pile import PileRecord
from cas.graph.kinds.tree import TreeRecord
from cas.graph.links import Relation
from cas.graph.origins import wholes_of
from cas.graph.refs import Version
from cas.splits import sets
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import RowList


def affected_versions(txn: Transaction, found: Found) -> list[tuple[Version, str]]:
    """Each with the object in it that holds the data."""
    pairs: dict[tuple[str, int, str], tuple[Version, str]] = {}
    for id in found.objects:
        named = [v for v in refs.mentioning(txn, id) if v.id == id or (v.kind == "run" and id in wholes_of(v.origins))]
        named += [v for maker in links.targets(links.to(txn, id, Relation.OUTPUT)) for v in refs.naming(txn, maker)]
        pairs |= {(version.ref, version.number, id): (version, id) for version in named}
    return [pairs[key] for key in sorted(pairs, key=lambda key: (key[0], -key[1]))]


class Replacing:
    def __init__(self, txn: Transaction, found: Found) -> None:
        self._txn, self._found = txn, found
        self._erasure = dict(found.objects)
        self.successors: dict[str, str] = {}

    def run(self, remaining: dict[str, Remaining]) -> None:
        txn, found = self._txn, self._found
        versions = {(version.ref, version.number): version for version, _ in affected_versions(txn, found)}
        for id in found.folders:
            if not links.to(txn, id, Relation.MEDIA):  # the dataset's successor has lists of its own
                self._folder(id)
        for id, rows in remaining.items():
            self._dataset(id, rows)
        for id in found.piles:
            pile = objects.load_as(txn, id, PileRecord)
            self.successors[id] = objects.put(txn, replace(pile, dataset=self.successors[pile.dataset]))
        for id in remaining:
            self._splits(id)
            self._runs(id)
        for id in list(self.successors):
            for maker in links.targets(links.to(txn, id, Relation.OUTPUT)):
                self._erasure.setdefault(maker, self._erasure[id])
                self._build(maker)
        for id, erasure in self._erasure.items():
            erasures.note_fate(txn, id, Fate(erasure, self.successors.get(id)))
        for id in found.objects:
            drop_contents(txn, id)
        self._weights()
        for version in versions.values():
            refs.replace(txn, self._version(version))

    def _now(self, id: str) -> str:
        return self.successors.get(id, id)

    def _inherit(self, old: str, new: str) -> None:
        """Stamps are copied, so that every store writes the same events."""
        self.successors[old] = new
        history = [event for event in events.all_of(self._txn, old) if not isinstance(event, WasCollected)]
        for at, event in enumerate(history):
            if isinstance(event, WasAdded):  # its line numbers no longer hold
                history[at] = event._replace(files=[SourceFile(file.path) for file in event.files])
        events.merge(self._txn, new, history)

    def _folder(self, id: str) -> None:
        """A model that has lost a file does not go on."""
        txn, old = self._txn, objects.load_as(self._txn, id, TreeRecord)
        tree = replace(old, files={path: file for path, file in old.files.items() if file[0] not in self._erasure})
        self._inherit(id, new := objects.put(txn, tree))
        gone = [
            path for path in old.files.keys() - tree.files.keys() if links.of(txn, old.files[path][0], Relation.WEIGHTS)
        ]
        for model in links.of(txn, id, Relation.WEIGHTS):
            if not any(not model.name or path.startswith(f"{model.name}/") for path in gone):
                links.add(txn, new, [model])
        objects.set_contents(txn, {new: tree.contents_from_parts(txn)})

    def _weights(self) -> None:
        """The tensors of a checkpoint that has gone go too, unless another model has them."""
        txn = self._txn

        def is_held(model: str) -> bool:
            holders = links.targets(links.to(txn, model, Relation.WEIGHTS))
            return bool(refs.naming(txn, model)) or any(objects.has_contents(txn, holder) for holder in holders)

        for model in {link.target for id in self._found.files for link in links.of(txn, id, Relation.WEIGHTS)}:
            for tensor in links.targets(links.of(txn, model, Relation.TENSOR)):
                if not any(map(is_held, links.targets(links.to(txn, tensor, Relation.TENSOR)))):
                    drop_contents(txn, tensor)

    def _dataset(self, id: str, rows: Remaining) -> None:
        self._inherit(id, new := objects.put(self._txn, rows.record))
        links.add(self._txn, new, links.of(self._txn, id, Relation.EXAMPLES))
        if not objects.has_contents(self._txn, new):
            objects.set_contents(self._txn, {new: rows.contents})
        rows.named.publisher(new)(self._txn)

    def _splits(self, id: str) -> None:
        for split in sets.splits_of(self._txn, id):
            if sets.find_split(self._txn, self.successors[id], split.split_set) is None:
                bodies = {
                    name: objects.load_as(self._txn, pile, PileRecord).dataset for name, pile in split.piles.items()
                }
                counts = {name: n - len(self._found.rows.get(bodies[name], ())) for name, n in split.counts.items()}
                piles = {name: self._now(pile) for name, pile in split.piles.items()}
                # A pile whose rows this store lacks cannot be worked out, so `split` must cut it again.
                if sum(counts.values()) == objects.contents_as(self._txn, self.successors[id], RowList).rows:
                    sets.save_split(self._txn, split._replace(dataset=self.successors[id], piles=piles, counts=counts))

    def _runs(self, id: str) -> None:
        txn, new = self._txn, self.successors[id]
        for link in links.to(txn, id, Relation.TRACES, Relation.EXAMPLES):
            links.remove(txn, link.target, link._replace(target=id))
            links.add(txn, link.target, [link._replace(target=new)])
            imports = [event for event in events.of(txn, link.target, WasImported) if event.dataset == id]
            events.merge(txn, link.target, [event._replace(dataset=new) for event in imports])

    def _build(self, id: str) -> None:
        """Its step did not give these outputs, so it is never a hit."""
        txn, old = self._txn, build.load_build(self._txn, id)
        record = replace(old, outputs={name: self._now(output) for name, output in old.outputs.items()})
        size = sum(held.size for output in record.outputs.values() if (held := objects.find_contents(txn, output)))
        if not objects.has_contents(txn, record.id):
            objects.set_contents(txn, {record.id: build.state(txn, id)._replace(size=size, volatile=True)})
        history = [event for event in events.all_of(txn, id) if not isinstance(event, (WasBuilt, WasCollected))]
        later = (e._replace(by=e.by._replace(order=e.by.order + 1)) for e in events.of(txn, id, WasBuilt))
        events.merge(txn, record.id, [*later, *history])
        self.successors[id] = objects.put(txn, record)

    def _version(self, old: Version) -> Version:
        txn = self._txn
        origins = tuple(origin._replace(through=origin.through and self._now(origin.through)) for origin in old.origins)
        new = old._replace(id=self._now(old.id), build=old.build and self._now(old.build), origins=origins)
        if new.build:
            new = new._replace(outputs_digest=build.load_build(txn, new.build).outputs_digest)
        if held := objects.find_contents(txn, new.subject):
            rows = held.rows if isinstance(held, RowList) else None
            new = new._replace(size=held.size + objects.media_bytes(txn, new.id), rows=rows)
        return new if new == old else new._replace(replaces=old.replaces or old.subject)
