"""From what the user names to an erasure, which also names what belongs to those rows alone."""

import contextlib
import json
import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cas.access.resolving import EXAMPLE, resolve
from cas.datasets.erased_rows import Matcher, input_digests, strings_in, value_digest
from cas.datasets.mapping.fields import Mapping
from cas.datasets.read.normalised import parse_lines
from cas.datasets.read.scan import examples_of
from cas.erasing.search import Found, Inventory, numbers_going, search
from cas.errors import NotFoundError, UsageError, command
from cas.formats.input import Input
from cas.graph import erasures, objects
from cas.graph.erasures import Erasure
from cas.graph.kinds.dataset import ids_of_bytes
from cas.graph.names import is_full_id
from cas.identity.files import FILE_IN_ROW
from cas.matching.hashed import LEAST_BYTES, WIDE_WINDOW, Finder, digest_of, needles_of
from cas.matching.texts import texts_of
from cas.store.rows.row_reader import read_blocks
from cas.store.stamp import stamp
from cas.store.store import Store
from cas.support.parallel import Workers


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


class _Belongings(NamedTuple):
    texts: set[str]
    inputs: set[str]
    files: set[str]


def widened(inventory: Inventory, erasure: Erasure) -> tuple[Erasure, Found]:
    """A copy of a row may lack the field that named it. So its input and its files go too, if no other row has them."""
    found = search(inventory, matcher := Matcher([erasure]))
    own, kept, short = _Belongings(set(), set(), set()), [], dict[str, str]()
    for datasets in inventory.by_mapping(found.rows):
        going = numbers_going(inventory.store, datasets, found.rows)
        for lines in read_blocks(inventory.store, going):
            short |= _gather(matcher, erasure, datasets[0].mapping, lines, own)
        kept.append((datasets, going))
    own.files.difference_update(erasure.files)
    if any(own):
        finder = Finder((needle, "", text) for text in own.texts for needle in needles_of("", text))
        with Workers(__name__) as workers:
            for datasets, going in kept:
                others = np.setdiff1d(inventory.numbers_of(datasets), going, assume_unique=True)
                work = partial(_shared, finder, own._replace(texts=set()), datasets[0].mapping)
                for _, shared in inventory.scan(workers, datasets, others, work):
                    own = _Belongings(*(ours - theirs for ours, theirs in zip(own, shared, strict=True)))
    if any(own):
        erasure = erasure._replace(
            own_texts=[needle for text in sorted(own.texts) for needle in needles_of(erasure.id, text)],
            inputs=sorted(own.inputs),
            own_examples=sorted(id for id, input in short.items() if input in own.inputs),
            files=sorted({*erasure.files, *own.files}),
        )
        # No other row of these has what was added, or it would not have been.
        plain = {
            id: at for id, at in found.rows.items() if not (m := inventory.datasets[id].mapping).traces and not m.files
        }
        found = search(inventory, Matcher([erasure]), Found(found.objects, rows=plain))
    traces, judged = {each.id for each in found.traces}, {each.content.hex() for each in found.traces}
    return erasure._replace(traces=sorted(traces), judged=sorted(judged)), found


def _gather(matcher: Matcher, erasure: Erasure, mapping: Mapping, lines: bytes, own: _Belongings) -> dict[str, str]:
    """Gives the examples that have no text to seek, each with the digest of its input."""
    own.files.update(_files_in(lines, mapping))
    if mapping.traces:  # an answer goes, and the question that it answered stays
        return {}
    examples, short = examples_of(lines, mapping), dict[str, str]()
    for at, input in enumerate(examples.plain_inputs()):
        if not matcher.in_value(input):
            own.inputs.add(digest := input_digests([input])[0])
            texts = (each.text.strip() for each in texts_of(input) if each.can_stand_alone)
            long = {text for text in texts if len(text) >= WIDE_WINDOW}
            own.texts.update(long if erasure.fields or erasure.examples else ())
            short |= {examples.ids()[32 * at : 32 * at + 32].hex(): digest} if erasure.fields and not long else {}
    return short


def _files_in(lines: bytes, mapping: Mapping) -> Iterable[str]:
    return (blob.decode() for blob, _ in FILE_IN_ROW.findall(lines)) if mapping.files else ()


def _shared(finder: Finder[str], own: _Belongings, mapping: Mapping, lines: bytes) -> _Belongings:
    said = strings_in(parse_lines(lines)) if finder.longest and (b"\\u" in lines or b"\\/" in lines) else lines
    inputs = input_digests(examples_of(lines, mapping).inputs) if own.inputs and not mapping.traces else ()
    return _Belongings(
        set() if mapping.traces else {text for _, text in finder.find(said)},
        own.inputs.intersection(inputs),
        own.files.intersection(_files_in(lines, mapping)),
    )
