"""From what the user names to an erasure."""

import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cas.access.resolving import EXAMPLE, resolve
from cas.datasets.erased_rows import Matcher, value_digest, values_at
from cas.datasets.read.normalised import parse_lines
from cas.erasing.search import Inventory
from cas.errors import NotFoundError, UsageError, command
from cas.formats.input import Input
from cas.graph import erasures, objects
from cas.graph.erasures import Erasure
from cas.graph.kinds.dataset import ids_of_bytes
from cas.graph.names import is_full_id
from cas.matching.hashed import LEAST_BYTES, digest_of, needles_of
from cas.store.rows.row_reader import read_blocks
from cas.store.stamp import stamp
from cas.store.store import Store

_FIRST_ROWS = 1000


class Selection(NamedTuple):
    """Whatever fits any of these."""

    where: Sequence[tuple[str, object]] = ()
    texts: Sequence[str] = ()
    examples: Sequence[str] = ()
    files: Sequence[str] = ()


def erasure_for(store: Store, selection: Selection, reason: str) -> Erasure:
    """The one that was asked for in the same way before, or else a new one."""
    if not any(selection):
        raise UsageError("nothing is named", "give --where FIELD=VALUE, --text TEXT, --example ID or --file PATH")
    if not reason.strip():
        raise UsageError("an erasure needs a reason", "--reason 'request 1234'")
    if any(len(text.strip().encode(errors="replace")) < LEAST_BYTES for text in selection.texts):
        raise UsageError(f"a text to erase has at least {LEAST_BYTES} bytes", "for a short value, give --where")
    with store.read() as txn:
        known = erasures.load_all(txn)
    examples = sorted({_example(store, name, known) for name in selection.examples})
    files = sorted({_file(store, name) for name in selection.files})
    asked = json.dumps([sorted(map(json.dumps, selection.where)), sorted(selection.texts), examples, files]).encode()
    id = os.urandom(16).hex()
    texts = [needle for text in selection.texts for needle in needles_of(id, text)]
    fields = [(field, value_digest(id, each)) for field, value in selection.where for each in _readings(value)]
    user, host, time = stamp().values()
    erasure = Erasure(id, reason, user, host, time, digest_of(id, asked))._replace(
        texts=texts, fields=fields, examples=examples, files=files
    )
    if Matcher([erasure]).in_value(reason):
        raise UsageError("the reason holds the text, and is kept for ever", "give the number of a request, say")
    return next((each for each in known if each.asked == digest_of(each.id, asked)), erasure)


def _readings(value: object) -> list[object]:
    """One file has 7 where another has "7"."""
    if not isinstance(value, str):
        return [value, json.dumps(value)]
    with contextlib.suppress(ValueError):
        if isinstance(number := json.loads(value), (int, float)):
            return [value, number]
    return [value]


def _example(store: Store, name: str, known: list[Erasure]) -> str:
    try:
        target = resolve(store, name)
    except NotFoundError:
        erased = {id for each in known for id in each.examples if len(name) >= 4 and id.startswith(name)}
        if is_full_id(name) or len(erased) == 1:  # it may lie in another store
            return erased.pop() if erased else name
        raise
    if target.kind != EXAMPLE:
        raise UsageError(f"{name} is a {target.kind}, not an example", "`cas export NAME --records` gives their ids")
    return target.id


def _file(store: Store, name: str) -> str:
    if os.path.isdir(name):
        raise UsageError(f"{name} is a folder", "give --file for each of its files")
    if not os.path.exists(name):
        try:
            target = resolve(store, name)
        except NotFoundError:
            raise NotFoundError(f"there is no file {name}", "give its path, or a NAME such as scans:a.png") from None
        if target.kind != "blob":
            raise UsageError(f"{name} is a {target.kind}, not a file", "name its rows with --where or --text")
        return target.id
    with store.read() as txn:
        blob, *datasets = ids_of_bytes(txn, Input(Path(name)).digest())
        if held := next((id for id in datasets if objects.has_contents(txn, id)), None):
            raise UsageError(
                f"{name} is stored as rows, which other versions share",
                f"name rows with --where or --text; or {command('rm', held[:12])}, and purge it with `cas gc`",
            )
    return blob


def unknown_fields(inventory: Inventory, fields: Sequence[str]) -> list[str]:
    """A sentence on each that no row has. The first rows of each sort of dataset mostly settle that."""
    unknown = dict.fromkeys(fields)
    for most in (_FIRST_ROWS, None):
        for datasets in inventory.by_mapping(inventory.datasets) if unknown else ():
            for lines in read_blocks(inventory.store, inventory.numbers_of(datasets)[:most]):
                rows = parse_lines(lines)
                if not (unknown := {f: None for f in unknown if not any(values_at(row, f) for row in rows)}):
                    return []
    return [f"no row of a dataset here has the field {field!r}" for field in unknown]
