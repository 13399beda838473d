"""One outcome of a step: what each role consumed, where that came from, and the outputs. It never changes."""

from collections.abc import Iterable, Iterator
from dataclasses import field
from typing import Any, Literal, NamedTuple, Self

from cas.errors import BadInputError
from cas.graph import events, links, objects
from cas.graph.events import WasBuilt, WasMeasured
from cas.graph.forms import Folder, Form
from cas.graph.kinds.base import Parts, Record
from cas.graph.kinds.derivation import DerivationRecord
from cas.graph.kinds.rules import Id, Name, Text
from cas.graph.links import Link, Relation
from cas.graph.origins import Origins, Use, builds_of, origins_from_json, wholes_of
from cas.identity.canonical import content_id
from cas.identity.formulas import blob_id_of
from cas.store.catalogue.tables import Table, key_number, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import Made
from cas.store.store import Store

How = Literal["output", "object", "part"]
"""It was named as a step's output; as an object; or as rows cut from a dataset, which keep none of its makers."""


class Consumed(NamedTuple):
    id: Id
    how: How
    origins: Origins

    @property
    def use(self) -> Use:
        return Use(self.id, self.origins)


Watcher = Literal["kernel", "hooks", "function", "built-in"]
"""Every process was watched; or only Python, since the kernel refused; or a function was, in its caller's process; or
cas itself did the work."""


class Watched(NamedTuple):
    by: Watcher
    notes: Id | None
    """A blob that lists what it read besides its inputs and code."""
    origins: Origins
    """The builds that made some of those files."""
    lacks: Text | None
    """Something that went into it, and that the store does not hold."""


class BuildRecord(Record):
    object_kind = "build"
    made_by = "derive"

    derivation: Id
    inputs: dict[Name, Consumed]
    outputs: dict[Name, Id]
    code_origins: Origins = ()
    """The builds that made files of its code."""
    watched: Watched | None = None
    """None for one from a store of format 1."""
    executables: list[Name] = field(default_factory=list)
    """Of the outputs that are single files."""

    def hashed(self) -> Any:
        common = [self.derivation, self.inputs, self.outputs, self.code_origins]
        return ["build-v2", *common, self.watched, self.executables] if self.watched else ["build-v1", *common]

    @classmethod
    def fields_of(cls, hashed: Any) -> dict[str, Any]:
        match hashed:
            case ["build-v1", _, _, _, _] | ["build-v2", _, _, _, _, [*_], _]:
                return dict(zip(cls.__match_args__, hashed[1:], strict=False))
        raise BadInputError(f'a record of this kind is ["build-v2", {", ".join(cls.__match_args__)}]')

    @classmethod
    def from_stored(cls, hashed: Any) -> Self:
        _, derivation, inputs, outputs, code_origins, *rest = hashed
        inputs = {role: Consumed(id, how, origins_from_json(origins)) for role, (id, how, origins) in inputs.items()}
        if rest:
            by, notes, origins, lacks = rest[0]
            rest[0] = Watched(by, notes, origins_from_json(origins), lacks)
        return cls(derivation, inputs, outputs, origins_from_json(code_origins), *rest)

    @property
    def notes(self) -> str | None:
        return self.watched.notes if self.watched else None

    @property
    def read_origins(self) -> Origins:
        return self.watched.origins if self.watched else ()

    @property
    def outputs_digest(self) -> str:
        return content_id(self.outputs)[:16]

    def links(self) -> Iterable[Link]:
        yield Link(Relation.STEP, "", self.derivation)
        yield from (Link(Relation.OUTPUT, name, output) for name, output in self.outputs.items())
        yield from (Link(Relation.USED, "", maker) for maker in builds_of(self.code_origins + self.read_origins))
        yield from [Link(Relation.READS, "", self.notes)] if self.notes else ()
        for role, (id, how, origins) in self.inputs.items():
            yield Link(Relation.TOOK if how == "output" else Relation.INPUT, role, id)
            yield from (Link(Relation.TOOK if how == "part" else Relation.USED, role, b) for b in builds_of(origins))
            yield from (Link(Relation.THROUGH, role, whole) for whole in wholes_of(origins))

    def form(self, use: Use) -> Form:
        return Folder({name: (output, name in self.executables) for name, output in self.outputs.items()})

    def parts(self, store: Store, use: Use) -> Parts:
        with store.read() as txn:
            labelled = self.step(txn).labelled(txn)
            labelled |= {f"metric {key}": value for key, value in metrics_of(txn, use.id).items()}
        for role, input in self.inputs.items():
            labelled[f"input {role}"] = [labelled.get(f"input {role}"), input.id]
        labelled |= {"other reads": self.notes} if self.notes else {}
        return {"part": labelled | {f"output {name}": output for name, output in self.outputs.items()}}

    def step(self, txn: Transaction) -> DerivationRecord:
        return objects.load_as(txn, self.derivation, DerivationRecord)

    def is_held(self, txn: Transaction) -> bool:
        """Whether the store has the bytes of all its outputs."""
        return all(objects.has_contents(txn, output) for output in self.outputs.values())

    def index(self, txn: Transaction, id: str) -> None:
        """Call it again after each of its events. It is found under its derivation, and under the logical id."""
        txn.put_missing(Table.BUILDS, dict.fromkeys(self._index_keys(txn, id), b""))
        files = (file for output in self.outputs.values() for file in _files_in(txn, output))
        txn.put_missing(Table.OUTPUT_FILES, dict.fromkeys(map(_file_key, files), b""))

    def unindex(self, txn: Transaction, id: str) -> None:
        for key in self._index_keys(txn, id):
            txn.delete(Table.BUILDS, key)

    def _index_keys(self, txn: Transaction, id: str) -> Iterator[bytes]:
        steps = self.derivation, state(txn, id).logical_id
        for event in events.of(txn, id, WasBuilt):
            for step in steps:
                yield bytes.fromhex(step) + number_key(event.by.order) + bytes.fromhex(id)


def _files_in(txn: Transaction, output: str) -> list[str]:
    if files := links.targets(links.of(txn, output, Relation.FILE)):
        return files
    return [blob_id_of(digest)] if (digest := objects.load(txn, output).bytes_digest()) else []


def _file_key(blob: str) -> bytes:
    return bytes.fromhex(blob[:16])


def maybe_made(txn: Transaction, blobs: Iterable[str]) -> list[str]:
    """A quick sieve for the files of a large folder: no build has given any of the others."""
    keyed = {blob: _file_key(blob) for blob in blobs}
    absent = set(txn.absent(Table.OUTPUT_FILES, keyed.values()))
    return [blob for blob, key in keyed.items() if key not in absent]


def load_build(txn: Transaction, id: str) -> BuildRecord:
    return objects.load_as(txn, id, BuildRecord)


def metrics_of(txn: Transaction, build: str) -> dict[str, float | None]:
    """If two files have the same key, each key has its file's name before it."""
    files = {event.file: event.metrics for event in events.of(txn, build, WasMeasured)}
    plain = {key: value for metrics in files.values() for key, value in metrics.items()}
    if len(plain) == sum(map(len, files.values())):
        return plain
    return {f"{file.removesuffix('.json')}/{k}": v for file, metrics in files.items() for k, v in metrics.items()}


def is_executable(txn: Transaction, origins: Origins) -> bool:
    """Whether a file with these origins is an output that its step made executable."""
    return any(origin.place in load_build(txn, origin.build).executables for origin in origins if origin.build)


def state(txn: Transaction, id: str) -> Made:
    return objects.contents_as(txn, id, Made)


def newest_first(txn: Transaction, step: str) -> list[str]:
    """The builds of a derivation, or of all that have a logical id."""
    return list(dict.fromkeys(key[40:].hex() for key in reversed(txn.keys(Table.BUILDS, bytes.fromhex(step)))))


def newest(txn: Transaction, step: str) -> tuple[str | None, int]:
    """A derivation's last build, and its order."""
    key = txn.last_key(Table.BUILDS, bytes.fromhex(step))
    return (key[40:].hex(), key_number(key[32:40])) if key else (None, 0)
