"""`judge`: gets a verdict for each trace that lacks one, and commits it as it comes."""

import contextlib
import copy
import math
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

from cas.datasets.mapping.paths import dotted_name, follow, parse_path
from cas.errors import BadInputError, CasError, UsageError
from cas.evaluation import verdicts
from cas.evaluation.callers import Ask, CannotStartError, command_caller, function_caller
from cas.evaluation.definitions import Definition, criterion_of, judge_of
from cas.evaluation.runs import Run, Trace, Traces, keep_for_ever
from cas.evaluation.verdicts import OUTCOMES, Outcome, as_outcome
from cas.graph import objects
from cas.graph.kinds.base import Record
from cas.graph.links import Relation
from cas.graph.trace_table import TraceEntry
from cas.identity.piles import Pile
from cas.splits.gate import Gate
from cas.store.catalogue.transaction import Transaction
from cas.store.locks.claims import LockFile, claim_offset
from cas.store.locks.leases import Lease
from cas.store.store import Store

_VERDICTS_PER_TRANSACTION = 5000
_POLL_SECONDS = 0.05
# As Inspect writes them.
_LETTERS: dict[object, Outcome] = {"C": "PASS", "I": "FAIL", "N": "UNKNOWN"}


class ScoreOptions(TypedDict, total=False):
    pile: Pile | None
    salt: str | None
    purpose: str | None


class JudgeOptions(ScoreOptions, total=False):
    jobs: int
    timeout: float
    environment: Mapping[str, str]


class Failure(NamedTuple):
    trace: str
    cause: str


@dataclass
class Judged:
    run: str
    criterion: str
    judge: str
    traces: int
    new: int = 0
    """Verdicts that this call made; the others were there, or came from another process."""
    outcomes: dict[str, int] = field(default_factory=dict)
    """Traces, by their verdict."""
    failures: list[Failure] = field(default_factory=list)
    """Nothing is stored for these, so the next call tries them again."""

    def as_name(self) -> str:
        return self.run


class Judging:
    """One criterion and one judge, on one run."""

    def __init__(
        self, store: Store, name: str, criterion: Definition, judge: Definition, options: JudgeOptions
    ) -> None:
        self._store, self._options = store, options
        self._records: list[Record] = [criterion_of(store, criterion), *judge_of(judge)]
        self._run = Run(store, name, options.get("pile"), options.get("salt"))
        self._result = Judged(self._run.id, self._records[0].id, self._records[-1].id, len(self._run.entries))
        self._suffix = verdicts.key_suffix(self._result.criterion, self._result.judge)
        self._known: dict[bytes, Outcome] = {}
        self._mutex = threading.Lock()

    def ask(self, work: Sequence[str] | Ask) -> Judged:
        jobs, timeout = self._options.get("jobs", 1), self._options.get("timeout", 300.0)
        if jobs < 1 or timeout <= 0 or isinstance(work, str) or not work:
            raise UsageError("a judge is a command or a function, with at least one job and a timeout above 0")
        environment = dict(self._options.get("environment", os.environ))
        caller = function_caller(work, timeout) if callable(work) else command_caller(work, environment, timeout)
        with self._session() as (traces, waiting), caller as ask, contextlib.closing(LockFile(self._store)) as claims:
            while waiting := self._round(ask, claims, traces, waiting, jobs):
                time.sleep(_POLL_SECONDS)  # another process is asking about these
        return self._result

    def take_recorded(self, score: Callable[[dict[str, Any]], Any], pass_at: float | None) -> Judged:
        with self._session() as (traces, waiting):
            found = []
            for entry, row in zip(waiting, traces.rows(waiting), strict=True):
                try:
                    found.append((entry, _recorded_outcome(score(row), pass_at), None))
                except BadInputError as error:
                    self._result.failures.append(Failure(entry.id, error.message))
            for start in range(0, len(found), _VERDICTS_PER_TRANSACTION):
                with self._store.write() as txn:
                    self._commit(txn, found[start : start + _VERDICTS_PER_TRANSACTION])
        return self._result

    @contextlib.contextmanager
    def _session(self) -> Iterator[tuple[Traces, list[TraceEntry]]]:
        """Gives one trace for each verdict that is lacking. Cached verdicts are logged like fresh ones."""
        with Lease(self._store, [self._run.id]):
            traces = self._run.release(Gate(self._store, "judge", self._options.get("purpose")))
            distinct = list({entry.content: entry for entry in self._run.entries}.values())
            deque(self._store.read_each(self._look_up, distinct), maxlen=0)
            self._total, self._is_kept = len(distinct), False
            yield traces, [entry for entry in distinct if entry.content not in self._known]
            if self._known:
                with self._store.write() as txn:
                    self._keep(txn)
        counts = Counter(self._known.get(entry.content) for entry in self._run.entries)
        self._result.outcomes = {outcome: counts[outcome] for outcome in OUTCOMES}

    def _key(self, entry: TraceEntry) -> bytes:
        return entry.content + self._suffix

    def _look_up(self, txn: Transaction, entry: TraceEntry) -> bool:
        if outcome := verdicts.outcome_at(txn, self._key(entry)):
            self._known[entry.content] = outcome
        return outcome is not None

    def _keep(self, txn: Transaction) -> None:
        if not self._is_kept:
            keep_for_ever(
                txn, self._run.id, Relation.JUDGED_WITH, *(objects.put(txn, record) for record in self._records)
            )
            self._is_kept = True

    def _commit(self, txn: Transaction, said: Sequence[tuple[TraceEntry, Outcome, str | None]]) -> None:
        self._keep(txn)
        standing = verdicts.add_if_new(
            txn, {self._key(entry): (outcome, note, entry.id) for entry, outcome, note in said}
        )
        self._known.update(zip((entry.content for entry, _, _ in said), standing, strict=True))
        self._result.new += len(said)

    def _round(
        self, ask: Ask, claims: LockFile, traces: Traces, waiting: list[TraceEntry], jobs: int
    ) -> list[TraceEntry]:
        """Gives the traces that another process had claimed."""
        remaining, claimed_elsewhere, stopping = zip(waiting, traces.read(waiting), strict=True), [], threading.Event()

        def work() -> None:
            while not stopping.is_set():
                with self._mutex:
                    if (item := next(remaining, None)) is None:
                        return
                    self._store.reporter.progress("judging", len(self._known) + len(self._result.failures), self._total)
                if not claims.try_lock(offset := claim_offset(self._key(item[0]).hex())):
                    claimed_elsewhere.append(item[0])
                    continue
                try:
                    self._judge_one(ask, *item)
                finally:
                    claims.unlock(offset)

        with ThreadPoolExecutor(jobs) as pool:
            try:
                for task in as_completed([pool.submit(work) for _ in range(min(jobs, len(waiting)))]):
                    task.result()
            finally:
                stopping.set()  # the calls in flight are paid for, so they finish and are committed
        return claimed_elsewhere

    def _judge_one(self, ask: Ask, entry: TraceEntry, trace: Trace) -> None:
        with self._store.read() as txn:
            if self._look_up(txn, entry):
                return
        criterion, judge, *wrappers = (copy.deepcopy(vars(record)) for record in self._records)
        # Only what the verdict is cached under, so that it cannot depend on anything else.
        request = {key: trace[key] for key in ("example_id", "input", "reference", "output", "contexts")}
        try:
            reply = ask(
                {"trace_id": entry.id, **request, "criterion": criterion, "judge": {**judge, "wrappers": wrappers}}
            )
            reply = reply if isinstance(reply, Mapping) else {"outcome": reply}
            outcome, note = as_outcome(reply.get("outcome")), reply.get("note")
        except CannotStartError:
            raise
        except Exception as error:
            cause = error.message if isinstance(error, CasError) else f"{type(error).__name__}: {error}"
            self._result.failures.append(Failure(entry.id, cause))
            return
        with self._store.write() as txn:
            self._commit(txn, [(entry, outcome, None if note is None else str(note))])


def _recorded_outcome(score: Any, pass_at: float | None) -> Outcome:
    if score is None:
        raise BadInputError("it has no such score")
    if isinstance(score, str) and pass_at is not None:
        with contextlib.suppress(ValueError):
            score = float(score)
    if isinstance(score, (int, float)) and not isinstance(score, bool):
        if math.isnan(score):
            return "UNKNOWN"
        if pass_at is None and score not in (0, 1):
            raise BadInputError(f"its score is {score}; say what passes with --pass-at")
        return "PASS" if score >= (1 if pass_at is None else pass_at) else "FAIL"
    return _LETTERS[score] if isinstance(score, str) and score in _LETTERS else as_outcome(score)


def import_scores(
    store: Store, name: str, field: str, pass_at: float | None, criterion: Definition | None, options: JudgeOptions
) -> Judged:
    """The judge is named by the field's last key and the threshold, so that runs with like scores compare."""
    path = parse_path(field)
    score_name = dotted_name(path[-2:] if path[-1:] == ("value",) else path[-1:])
    judge = {
        "adapter": "recorded",
        "model": score_name,
        "template": "",
        "template_version": 1,
        "sampling": {"pass_at": pass_at},
    }
    criterion = criterion or {"name": score_name, "question": "Does the recorded score pass?"}

    judging = Judging(store, name, criterion, judge, options)
    return judging.take_recorded(lambda row: row.get(field, follow(row, path)), pass_at)
