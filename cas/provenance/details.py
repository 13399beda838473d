"""What `describe` says of each kind. A kind that is not listed here is shown as its record."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import cast

from cas.errors import NotFoundError
from cas.graph import events, links, objects
from cas.graph.events import WasBuilt
from cas.graph.kinds import build
from cas.graph.kinds.base import UnknownRecord
from cas.graph.kinds.pile import PileRecord
from cas.graph.kinds.tree import TreeRecord
from cas.graph.links import Relation
from cas.graph.names import name_of
from cas.graph.origins import wholes_of
from cas.graph.target import Target
from cas.provenance.nodes import Facts, node, step_facts
from cas.splits import assignments, sets
from cas.splits.sets import Split
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import Listing
from cas.store.store import Store

_BRIEF_FILES = 1000


def of(store: Store, target: Target, brief: bool) -> Facts:
    if target.kind in _IN_CATALOGUE:
        with store.read() as txn:
            facts = _IN_CATALOGUE[target.kind](txn, target, brief)
            notes = build.load_build(txn, target.subject).notes if target.is_step else None
        return facts | _reads(store, notes) if notes else facts
    from cas.provenance import evaluation, example

    return {"example": example.example_details, **evaluation.DETAILS}.get(target.kind, _record)(store, target)


def _reads(store: Store, blob: str) -> Facts:
    from cas.derivations.watching.notes import load_notes

    try:
        return {"reads": [note._asdict() for note in load_notes(store, blob).items]}
    except NotFoundError:
        return {"reads": None}


def _record(store: Store, target: Target) -> Facts:
    from cas.provenance.example import withheld

    with store.read() as txn:
        inputs = (record := target.record(txn)).inputs_shown(txn)
    if isinstance(record, UnknownRecord):  # it may hold test rows
        return {"withheld": f"this cas does not know the kind {target.kind}"}
    return withheld(store, target.id, inputs) or {"record": record.hashed()}


def _split(split: Split, name: str) -> Facts:
    facts = split._asdict()
    del facts["number"]
    return {"name": name, **facts.pop("stamp"), **facts}


def _dataset(txn: Transaction, id: str) -> Facts:
    from cas.graph.kinds.dataset import DatasetRecord, row_list

    record, contents = objects.load_as(txn, id, DatasetRecord), row_list(txn, id)
    salts = {split.split_set: sets.load_set(txn, split.split_set).salt for split in sets.splits_of(txn, id)}
    return {
        **{key: contents and getattr(contents, key) for key in ("rows", "examples", "size")},
        "rows_digest": record.rows_digest,
        "mapping": record.mapping,
        "splits": [
            {**_split(split, f"salt {salts[split.split_set]}"), "salt": salts[split.split_set]}
            for split in sets.splits_of(txn, id)
        ],
    }


def _pile(txn: Transaction, target: Target, _: bool) -> Facts:
    record = cast(PileRecord, target.record(txn))
    rows = _dataset(txn, record.dataset) if objects.exists(txn, record.dataset) else {}
    return {
        **rows,
        **sets.load_set(txn, record.split_set)._asdict(),
        **vars(record),
        "id": target.id,
        "status": "not locked yet" if target.unstored else "collected" if rows["rows"] is None else "stored",
        "cut_from": [node(txn, whole) for whole in wholes_of(target.use(txn).origins)],
    }


def _split_set(txn: Transaction, target: Target, _: bool) -> Facts:
    id = target.id
    examples = sum(layer.count for layer in assignments.layers_of(txn, id))
    splits = [_split(s, name_of(txn, s.dataset)) for s in sets.splits_in(txn, id)]
    return {**sets.load_set(txn, id)._asdict(), "examples": examples, "splits": splits}


def _files(files: Iterable[tuple[str, tuple[str, bool | None]]]) -> list[Facts]:
    return [{"path": path, "id": blob, "executable": executable} for path, (blob, executable) in files]


def _tree(txn: Transaction, target: Target, brief: bool) -> Facts:
    listing = objects.find_contents_as(txn, target.id, Listing)
    if brief and listing and listing.files > _BRIEF_FILES:  # its record would take long to read
        first = links.named_from(txn, target.id, Relation.FILE, "", _BRIEF_FILES // 10)
        count, files = listing.files, _files((link.name, (link.target, None)) for link in first)
    else:
        record = cast(TreeRecord, target.record(txn))
        count, files = len(record.files), _files(record.files.items())
    return {"file_count": count, "files": files, **_weights(txn, target, brief)}


def _weights(txn: Transaction, target: Target, _: bool) -> Facts:
    from cas.files.models import model_in
    from cas.graph.kinds.model import tensors_of
    from cas.graph.kinds.tensor import TensorRecord

    if (model := model_in(txn, target)) is None:
        return {}
    tensors: list[Facts] = []
    shared = Counter[str]()
    for name, id in tensors_of(txn, model).items():
        tensor = objects.load_as(txn, id, TensorRecord)
        tensors.append({"name": name, "id": id, "dtype": tensor.dtype, "shape": tensor.shape})
        shared.update(other for other in links.targets(links.to(txn, id, Relation.TENSOR)) if other != model)
    others = [{**node(txn, other), "tensors": count} for other, count in shared.most_common()]
    parameters = sum(math.prod(tensor["shape"]) for tensor in tensors)
    return {"fingerprint": model, "parameters": parameters, "tensors": tensors, "shared_with": others}


def _bytes(txn: Transaction, target: Target, brief: bool) -> Facts:
    record = target.record(txn)
    fields = {key: value for key, value in vars(record).items() if key != "digest"}
    return {**fields, "blake3": record.bytes_digest(), **_weights(txn, target, brief)}


def _step(txn: Transaction, target: Target, _: bool) -> Facts:
    if target.build is None:
        return {"record": target.record(txn).hashed()}
    record, made = build.load_build(txn, target.build), build.state(txn, target.build)
    config, code = (step := record.step(txn)).config, step.code
    return {
        **step_facts(step),
        "derivation": record.derivation,
        "build": target.build,
        "logical_id": made.logical_id,
        "status": "built" if record.is_held(txn) else "collected",
        "volatile": made.volatile,
        "watched": record.watched.by if record.watched else "no",
        "reads": [],
        **{key: config[key] for key in ("command", "function", "untracked", "filter_by") if key in config},
        "settings": config.get("set", {}),
        "metrics": build.metrics_of(txn, target.build),
        "variables": sorted(config.get("env", ())),
        "code": _files(objects.load_as(txn, code, TreeRecord).files.items()) if code else [],
        "inputs": {role: input.id for role, input in record.inputs.items()},
        "outputs": [
            {"output": name, "id": id, "kind": objects.kind_of(txn, id)} for name, id in record.outputs.items()
        ],
        "builds": _builds(txn, record.derivation),
    }


def _builds(txn: Transaction, derivation: str) -> list[Facts]:
    """Each time that it ran, oldest first."""
    found: list[tuple[int, Facts]] = []
    for id in build.newest_first(txn, derivation):
        record = build.load_build(txn, id)
        given = {"build": id, "inputs": {role: i.id for role, i in record.inputs.items()}, "outputs": record.outputs}
        found += [(event.by.order, {**events.to_json(event), **given}) for event in events.of(txn, id, WasBuilt)]
    return [
        {key: v for key, v in facts.items() if key != "order"} for _, facts in sorted(found, key=lambda each: each[0])
    ]


_IN_CATALOGUE: dict[str, Callable[[Transaction, Target, bool], Facts]] = {
    "dataset": lambda txn, target, _: _dataset(txn, target.id),
    "pile": _pile,
    "split-set": _split_set,
    "tree": _tree,
    "blob": _bytes,
    "tensor": _bytes,
    "model": _weights,
    "derivation": _step,
    "build": _step,
}
