"""The files that a dataset's rows name. They hang from it in trees, which versions share as far as they can."""

from collections import defaultdict
from hashlib import sha256

from cas.errors import DamagedError
from cas.graph import links, objects
from cas.graph.kinds.tree import TreeRecord
from cas.graph.links import Link, Relation
from cas.identity.canonical import valid_json
from cas.identity.files import FILE_IN_ROW
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import Listing

_MOST_IN_A_TREE, _NAME_DIGITS = 512, 16


class NamedFiles:
    """It stays empty unless the mapping `has_files`."""

    def __init__(self, has_files: object) -> None:
        self._has_files, self.blobs = bool(has_files), set[bytes]()

    def add(self, lines: bytes) -> None:
        if self._has_files:
            self.blobs.update(blob for blob, _ in FILE_IN_ROW.findall(lines))

    def trees(self) -> dict[str, tuple[TreeRecord, bytes]]:
        """By id, each with its canonical JSON. The first digits of a blob's id choose its tree."""
        digits = next(count for count in range(_NAME_DIGITS) if len(self.blobs) <= _MOST_IN_A_TREE << 4 * count)
        parts: dict[str, dict[str, tuple[str, bool]]] = defaultdict(dict)
        for blob in sorted(map(bytes.decode, self.blobs)):
            part, name = parts[blob[:digits]], blob[:_NAME_DIGITS]
            part[blob if name in part else name] = blob, False
        texts = [(tree := TreeRecord(files), valid_json(tree.hashed())) for files in parts.values()]
        return {sha256(text).hexdigest(): (tree, text) for tree, text in texts}

    def publisher(self, dataset: str) -> "_Publisher":
        return _Publisher(dataset, self.trees())


class _Publisher:
    def __init__(self, dataset: str, trees: dict[str, tuple[TreeRecord, bytes]]) -> None:
        self._dataset, self._trees = dataset, trees

    def __call__(self, txn: Transaction) -> None:
        for id, (tree, canonical) in self._trees.items():
            if not objects.salvage_contents(txn, id):
                held = objects.salvage_all_contents(txn, (blob for blob, _ in tree.files.values()))
                if len(held) < len(tree.files):
                    raise DamagedError("a file that a row names is missing")
                objects.put(txn, tree, canonical)
                objects.set_contents(txn, {id: Listing(sum(each.size for each in held.values()), len(held))})
        links.add(txn, self._dataset, [Link(Relation.MEDIA, "", id) for id in self._trees])
