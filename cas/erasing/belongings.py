"""A copy of a row may lack the field that named it. So what belongs to that row alone goes too."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cas.datasets.erased_rows import Matcher, input_digests, strings_in
from cas.datasets.mapping.fields import Mapping
from cas.datasets.read.normalised import parse_lines
from cas.datasets.read.scan import examples_of, plain_examples
from cas.erasing.search import Found, Inventory, numbers_going, search
from cas.graph import links, ref_names, refs
from cas.graph.erasures import Erasure
from cas.graph.links import Relation
from cas.identity.files import FILE_IN_ROW
from cas.matching.hashed import WIDE_WINDOW, Finder, needles_of
from cas.matching.spelling import spelled
from cas.matching.texts import texts_of, values_in
from cas.store.rows.row_reader import read_blocks
from cas.support.parallel import Workers


class _Belongings(NamedTuple):
    texts: set[str]
    inputs: set[str]
    files: set[str]


class _Example(NamedTuple):
    id: str
    input: str
    """Its digest."""
    texts: set[str]
    """Those of its input that are long enough to seek."""
    reference: Any
    rounded: tuple[str, str] | None
    """If its input has floats: what it shares with their 32-bit form."""


def widened(inventory: Inventory, erasure: Erasure, doubts: list[str]) -> tuple[Erasure, Found]:
    named = search(inventory, matcher := Matcher([erasure]))
    examples, own = _own(inventory, matcher, named, bool(erasure.fields or erasure.examples))
    own.files.difference_update(erasure.files)
    textless = [each for each in examples if not each.texts and each.input in own.inputs]
    short = {each.id for each in textless if erasure.fields}
    if erasure.fields or erasure.examples:
        short |= _rounded_copies(inventory, named, {each.rounded for each in textless if each.rounded})
    # No other row of these has what is added, or it would not be.
    plain = {id: at for id, at in named.rows.items() if not ((m := inventory.datasets[id].mapping).traces or m.files)}

    def attempt() -> tuple[Erasure, Found]:
        wider = erasure._replace(
            own_texts=[needle for text in sorted(own.texts) for needle in needles_of(erasure.id, text)],
            inputs=sorted(own.inputs),
            own_examples=sorted(short),
            files=sorted({*erasure.files, *own.files}),
        )
        return wider, search(inventory, Matcher([wider]), Found(named.objects, rows=plain)) if any(
            own
        ) or short else named

    wider, found = attempt()
    if common := list(_common(inventory, named, found, examples)):
        for name, example in common:
            own.texts.difference_update(example.texts)
            own.inputs.discard(example.input)
            short.update([example.id] if erasure.fields else [])
            doubt = f"{name} has the same input with another reference, so that text stays; --text would take it too"
            doubts += [doubt] * (doubt not in doubts)
        wider, found = attempt()
    traces, judged = {each.id for each in found.traces}, {each.content.hex() for each in found.traces}
    return wider._replace(traces=sorted(traces), judged=sorted(judged)), found


def _own(inventory: Inventory, matcher: Matcher, named: Found, has_texts: bool) -> tuple[list[_Example], _Belongings]:
    """The examples of the rows that were named, and what no other row of their datasets has."""
    examples, files, kept = list[_Example](), set[str](), []
    for datasets in inventory.by_mapping(named.rows):
        kept.append((datasets, going := numbers_going(inventory.store, datasets, named.rows)))
        for lines in read_blocks(inventory.store, going):
            files.update(_files_in(lines, mapping := datasets[0].mapping))
            if not mapping.traces:  # an answer goes, and the question that it answered stays
                examples += (each for each, input in _examples(mapping, lines) if not matcher.in_value(input))
    texts = {text for each in examples for text in each.texts if has_texts}
    own = _Belongings(texts, {each.input for each in examples}, files)
    finder = Finder((needle, "", text) for text in texts for needle in needles_of("", text))
    with Workers(__name__) as workers:
        for datasets, going in kept if any(own) else ():
            others = np.setdiff1d(inventory.numbers_of(datasets), going, assume_unique=True)
            work = partial(_shared, finder, own._replace(texts=set()), datasets[0].mapping)
            for _, shared in inventory.scan(workers, datasets, others, work):
                own = _Belongings(*(ours - theirs for ours, theirs in zip(own, shared, strict=True)))
    return examples, own


def _examples(mapping: Mapping, lines: bytes) -> Iterator[tuple[_Example, Any]]:
    """Each with its input."""
    ids = (examples := examples_of(lines, mapping)).ids().hex()
    for at, plain in enumerate(plain_examples(examples)):
        input = plain["input"]
        texts = (each.text.strip() for each in texts_of(input) if each.can_stand_alone)
        long = {text for text in texts if len(text) >= WIDE_WINDOW}
        id, reference = ids[64 * at : 64 * at + 64], plain["reference"]
        rounded = (spelled(input), spelled(reference)) if float in map(type, values_in(input)) else None
        yield _Example(id, input_digests([input])[0], long, reference, rounded), input


def _rounded_copies(inventory: Inventory, named: Found, wanted: set[tuple[str, str]]) -> set[str]:
    """The examples of other datasets that have the same numbers in another precision."""
    others = [id for id, each in inventory.datasets.items() if id not in named.rows and not each.mapping.traces]
    found = set[str]()
    with Workers(__name__) as workers:
        for datasets in inventory.by_mapping(others) if wanted else ():
            work = partial(_ids_among, wanted, datasets[0].mapping)
            for _, ids in inventory.scan(workers, datasets, inventory.numbers_of(datasets), work):
                found.update(ids)
    return found


def _ids_among(wanted: set[tuple[str, str]], mapping: Mapping, lines: bytes) -> list[str]:
    return [each.id for each, _ in _examples(mapping, lines) if each.rounded in wanted]


def _common(
    inventory: Inventory, named: Found, found: Found, examples: list[_Example]
) -> Iterator[tuple[str, _Example]]:
    """Those whose input stands in another dataset that was added, with an answer of its own. Gives its name too."""
    with inventory.store.read() as txn:
        ours = {version.ref for id in named.rows for version in refs.naming(txn, id)}
        strangers = {
            id: ref_names.label(txn, versions[-1])
            for id in found.rows.keys() - named.rows.keys()
            if (versions := refs.naming(txn, id)) and ours.isdisjoint(version.ref for version in versions)
            if not (inventory.datasets[id].mapping.traces or links.to(txn, id, Relation.OUTPUT))
        }
    for id, name in sorted(strangers.items()):
        for lines in read_blocks(inventory.store, numbers_going(inventory.store, [inventory.datasets[id]], found.rows)):
            for other, _ in _examples(inventory.datasets[id].mapping, lines):
                alike = [own for own in examples if any(text in each for text in own.texts for each in other.texts)]
                answer = strings_in(other.reference)
                if other.reference is not None and all(
                    own.reference is not None and strings_in(own.reference) not in answer for own in alike
                ):
                    yield from ((name, own) for own in alike)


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
