"""`audit`: did some test data get into an object? When in doubt, the answer is not "no"."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cas.access.resolving import resolve, resolve_rows
from cas.auditing.report import VERDICTS, Audit, Gap
from cas.auditing.searching import Searcher
from cas.auditing.survey import Survey
from cas.auditing.tally import Tally
from cas.auditing.trust import Trust
from cas.auditing.wanted import Modes, Probe, Test, Wanted, tests_in
from cas.auditing.wanted_files import WantedFiles
from cas.datasets.read.dataset import Dataset, load_dataset
from cas.datasets.read.scan import scan
from cas.errors import NotFoundError, UsageError, command
from cas.files.models import model_in
from cas.graph import ref_names, refs
from cas.graph.target import Target, target_of
from cas.matching.paraphrases import Embedder
from cas.splits.gate import Gate
from cas.store.locks.leases import holding
from cas.store.rows.row_reader import load_numbers
from cas.store.store import Store
from cas.support.parallel import Workers

# One pass over all that is upstream looks for at most this much.
PASS_ITEMS, PASS_CHARACTERS = 100_000, 28 << 20


class Slice(NamedTuple):
    """Some of one test set's distinct inputs."""

    of: int
    """Which of the sets."""
    rows: list[int]
    """The first that has each."""
    wanted: Wanted
    files: WantedFiles


def audit(
    store: Store,
    name: str,
    against: Sequence[str],
    salt: str | None,
    trusted: Sequence[str],
    modes: Modes,
    purpose: str | None,
) -> Audit:
    if modes.exact and modes.paraphrases:
        raise UsageError("--exact looks for copies only, so it cannot go with --paraphrases")
    subject, sets = resolve(store, name, salt, locks=True), test_sets(store, against, salt)
    gate, trust = Gate(store, "audit", purpose), Trust(store, trusted)
    for label, tests in sets.items() if modes.show else ():
        gate.require_purpose(label, tests.id)
        gate.apart.add(label)
    embedder = Embedder() if modes.paraphrases else None
    with holding(store, [*subject.needs, *(tests.id for tests in sets.values())]):
        tallies = [Tally(store, label, tests.id, Survey(store, subject, tests.id)) for label, tests in sets.items()]
        for slices in passes(store, [tally.dataset for tally in tallies], modes):
            with Workers(Searcher.__module__) as workers:  # new ones, which hold nothing of the last pass
                searcher = Searcher(
                    store,
                    Probe([each.wanted for each in slices], modes),
                    [each.files for each in slices],
                    workers,
                    embedder,
                )
                for number, each in enumerate(slices):
                    tallies[each.of].take(each.rows, searcher, number)
            slices.clear()
            del searcher, each
        results = [tally.result(trust, modes, embedder, gate) for tally in tallies]
    trust.refuse_unmet()
    return results[0] if len(against) == 1 and list(sets) == list(against) else _summed(results)


def _is_data(store: Store, version: refs.Version) -> bool:
    """A plain file may be a benchmark that was added wrongly, so it is refused and not passed over."""
    with store.read() as txn:
        return version.kind not in ("run", "judge", "criterion") and not model_in(txn, target_of(version))


def test_sets(store: Store, against: Sequence[str], salt: str | None) -> dict[str, Target]:
    """A pattern passes over models and runs. As in `bench/*:test`, it may name a pile of each ref."""
    if not against:
        raise UsageError("say what to look for", "--against questions:test")
    found: dict[str, Target] = {}
    for given in against:
        pattern, part = re.fullmatch(r"([^:]*)(.*)", given, re.DOTALL).groups()  # type: ignore[union-attr]
        with store.read() as txn:
            fitting = ref_names.fitting(txn, pattern)
        names = [given] if fitting is None else [version.name + part for version in fitting if _is_data(store, version)]
        if not names:
            raise NotFoundError(f"no ref with rows fits {pattern}", "cas ls")
        found |= {name: resolve_rows(store, name, salt, locks=True) for name in names}
    for name, tests in found.items():
        if not load_dataset(store, tests.id, name).rows:
            raise UsageError(f"{name} has no rows, so there is nothing to look for", command("describe", name))
    return found


def passes(store: Store, datasets: list[Dataset], modes: Modes) -> Iterator[list[Slice]]:
    """Several small sets share a pass, and a large one has several. The caller empties each list."""
    slices: list[Slice] = []
    load = 0.0
    for number, dataset in enumerate(datasets):
        for rows, tests, share in _cuts(store, dataset):
            if slices and load + share > 1:
                yield slices
                load = 0
            slices.append(
                Slice(number, rows, Wanted(tests, dataset.mapping.input, modes), WantedFiles(store, tests, modes.exact))
            )
            load += share
            tests.clear()
            if load >= 1:  # before the next rows are read, and take memory too
                yield slices
                load = 0
    yield from [slices] if slices else []


def _cuts(store: Store, dataset: Dataset) -> Iterator[tuple[list[int], list[list[Test]], float]]:
    """Of some distinct inputs: the first row of each, all its rows, and the share of a pass that they take."""
    firsts: dict[bytes, int] = {}
    rows, tests, places, characters = list[int](), list[list[Test]](), dict[bytes, int](), 0
    blocks = scan(store, dataset, load_numbers(store, dataset.contents), tests_in, "reading")
    for row, test in enumerate(test for _, block in blocks for test in block):
        if test.input_key not in places:
            if max(len(rows) / PASS_ITEMS, characters / PASS_CHARACTERS) >= 1:
                yield rows, tests, 1
                rows, tests, places, characters = [], [], {}, 0
            places[test.input_key], characters = len(rows), characters + sum(len(text.text) for text in test.texts)
            rows.append(firsts.setdefault(test.input_key, row))
            tests.append([])
        tests[places[test.input_key]].append(test)
    yield rows, tests, max(len(rows) / PASS_ITEMS, characters / PASS_CHARACTERS)


def _summed(results: list[Audit]) -> Audit:
    def gaps(lists: Iterable[list[Gap]]) -> list[Gap]:
        return list({(gap.id, gap.cause): gap for each in lists for gap in each}.values())

    return Audit(
        min((result.verdict for result in results), key=VERDICTS.index),
        sum(result.total for result in results),
        sum(result.seen for result in results),
        sum(result.near for result in results),
        ", ".join(result.against for result in results),
        [finding for result in results for finding in result.findings],
        gaps(result.unknown for result in results),
        gaps(result.trusted for result in results),
        gaps(result.limits for result in results),
        rows_checked=max(result.rows_checked for result in results),
        files_checked=max(result.files_checked for result in results),
        results=results,
    )
