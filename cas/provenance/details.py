"""What `describe` says of each kind. A kind that is not listed here is shown as its record."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from cas.derivations import cache
from cas.graph import objects
from cas.graph.objects import Stored, Tie
from cas.graph.target import Target
from cas.graph.walk import wholes_of
from cas.provenance.nodes import names_of, node
from cas.splits import assignments, sets
from cas.splits.sets import Split
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store

Facts = dict[str, Any]

_BRIEF_FILES, _BRIEF_BYTES = 1000, 1 << 15
_WHOLE_ENTRIES = re.compile(rb'\["tree-v1",\{("([^"\\]|\\.)*+":\["\w+",\w+\],)+')


def of(store: Store, target: Target, brief: bool) -> Facts:
    if target.kind == "example":
        from cas.provenance.example import example_details

        return example_details(store, target.id)
    if target.kind in ("run", "trace", "label"):
        from cas.provenance.evaluation import DETAILS

        return DETAILS[target.kind](store, target.id)
    with store.read() as txn:
        if target.kind == "tree":
            return _tree(txn, target.id, brief)
        stored = objects.get(txn, target.id)
        return _KINDS.get(target.kind, lambda *_: {"record": stored.value})(txn, target.id, stored)


def added(event: Facts) -> Facts:
    files = [file["path"] for file in event["files"] if file["path"]]
    return {**{key: value for key, value in event.items() if key != "type"}, "files": files}


def _split(split: Split, name: str) -> Facts:
    facts = split._asdict()
    del facts["number"]
    return {"name": name, **facts.pop("stamp"), **facts}


def _dataset(txn: Transaction, id: str, stored: Stored) -> Facts:
    _, rows_digest, mapping = stored.value
    contents = objects.find_contents(txn, id) or {}
    salts = {split.split_set: sets.load_set(txn, split.split_set).salt for split in sets.splits_of(txn, id)}
    return {
        **{key: contents.get(key) for key in ("rows", "examples", "size")},
        "rows_digest": rows_digest,
        "mapping": mapping,
        "splits": [
            {**_split(split, f"salt {salts[split.split_set]}"), "salt": salts[split.split_set]}
            for split in sets.splits_of(txn, id)
        ],
    }


def _pile(txn: Transaction, id: str, stored: Stored) -> Facts:
    _, dataset, split_set, pile = stored.value
    rows = _dataset(txn, dataset, objects.get(txn, dataset))
    return {
        **rows,
        **sets.load_set(txn, split_set)._asdict(),
        "id": id,
        "status": "collected" if rows["rows"] is None else "stored",
        "pile": pile,
        "dataset": dataset,
        "split_set": split_set,
        "cut_from": [node(txn, link.id) for link in wholes_of(txn, id)],
    }


def _split_set(txn: Transaction, id: str, stored: Stored) -> Facts:
    places = [layer.examples for layer in assignments.layers_of(txn, id)]
    splits = [_split(s, next(iter(names_of(txn, s.dataset)), s.dataset[:12])) for s in sets.splits_in(txn, id)]
    return {**sets.load_set(txn, id)._asdict(), "examples": sum(p[1] for p in places if p), "splits": splits}


def _files(files: dict[str, Any]) -> list[Facts]:
    return [{"path": path, "id": blob, "executable": executable} for path, (blob, executable) in files.items()]


def _tree(txn: Transaction, id: str, brief: bool) -> Facts:
    count = (objects.find_contents(txn, id) or {}).get("files", 0)
    if brief and count > _BRIEF_FILES and (first := _WHOLE_ENTRIES.match(objects.record_head(txn, id, _BRIEF_BYTES))):
        files = json.loads(first[0][:-1] + b"}]")[1]
    else:
        count = len(files := objects.get(txn, id).value[1])
    return {"file_count": count, "files": _files(files), **_weights(txn, id)}


def _weights(txn: Transaction, id: str) -> Facts:
    from cas.files.models import model_of, model_tensors

    if (model := model_of(txn, id)) is None:
        return {}
    tensors, shared = [], Counter[str]()
    for name, tensor in model_tensors(txn, model).items():
        _, dtype, shape, _ = objects.get(txn, tensor).value
        tensors.append({"name": name, "id": tensor, "dtype": dtype, "shape": shape})
        shared.update(link.id for link in objects.backlinks(txn, tensor, Tie.HOLDS) if link.id != model)
    others = [{**node(txn, other), "tensors": count} for other, count in shared.most_common()]
    parameters = sum(math.prod(tensor["shape"]) for tensor in tensors)
    return {"fingerprint": model, "parameters": parameters, "tensors": tensors, "shared_with": others}


def _derivation(txn: Transaction, id: str, stored: Stored) -> Facts:
    built, config = objects.contents(txn, id), stored.value["config"]
    outputs = [{"output": name, "id": id, "kind": objects.get(txn, id).kind} for name, id in built["outputs"].items()]
    return {
        **{key: value for key, value in node(txn, id).items() if key != "name"},
        "logical_id": built["logical_id"],
        "status": cache.status(txn, id),
        "volatile": built["volatile"],
        **{key: config[key] for key in ("command", "function", "untracked") if key in config},
        "settings": config.get("set", {}),
        "variables": sorted(config.get("env", ())),
        "code": _files(objects.get(txn, config["code"]).value[1]) if "code" in config else [],
        "inputs": built["inputs"],
        "outputs": outputs,
        "builds": objects.events(txn, id, "build"),
    }


_KINDS: dict[str, Callable[[Transaction, str, Stored], Facts]] = {
    "dataset": _dataset,
    "pile": _pile,
    "split-set": _split_set,
    "blob": lambda txn, id, stored: {"blake3": stored.value[1], **_weights(txn, id)},
    "model": lambda txn, id, _: _weights(txn, id),
    "tensor": lambda _txn, _id, stored: dict(zip(("dtype", "shape", "blake3"), stored.value[1:], strict=True)),
    "derivation": _derivation,
}
