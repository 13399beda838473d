"""`judge`: gets a verdict for each trace that lacks one, and commits it as it comes."""

import contextlib
import copy
import os
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

from cas.datasets.erased import blanker
from cas.errors import CasError, UsageError
from cas.evaluation import verdicts
from cas.evaluation.callers import Ask, CannotStartError, command_caller, function_caller
from cas.evaluation.definitions import Definition, criterion_of, judge_of
from cas.evaluation.lookup import Trace
from cas.evaluation.measures import is_recorded
from cas.evaluation.programs import Program
from cas.evaluation.runs import Run, Traces, keep_for_ever
from cas.evaluation.verdicts import OUTCOMES, Outcome, as_outcome
from cas.graph import events, objects
from cas.graph.kinds.base import Record
from cas.graph.links import Relation
from cas.graph.trace_table import TraceEntry
from cas.identity.piles import Pile
from cas.splits.gate import Gate
from cas.store.catalogue.transaction import Transaction
from cas.store.locks.claims import LockFile, claim_offset
from cas.store.locks.leases import Lease
from cas.store.store import Store

_POLL_SECONDS = 0.05


class ScoreOptions(TypedDict, total=False):
    pile: Pile | None
    salt: str | None
    purpose: str | None


class JudgeOptions(ScoreOptions, total=False):
    jobs: int
    timeout: float
    environment: Mapping[str, str]
    same_judge: bool
    """Its program has changed, and its answers have not."""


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
    mean: float | None = None
    """Of recorded scores. One that is neither 0 nor 1 has no outcome without `pass_at`."""

    def as_name(self) -> str:
        return self.run


def keep_judged(txn: Transaction, run: str, records: Sequence[Record]) -> None:
    """Takes a criterion, a judge and its wrappers."""
    ids = [objects.put(txn, record) for record in records]
    verdicts.note_pair(txn, run, ids[0], ids[-1])
    keep_for_ever(txn, run, Relation.JUDGED_WITH, *ids)


class Judging:
    """One criterion and one judge, on one run."""

    def __init__(
        self, store: Store, name: str, criterion: Definition, judge: Definition, options: JudgeOptions
    ) -> None:
        self._store, self._options = store, options
        self._records: list[Record] = [criterion_of(store, criterion), *judge_of(judge)]
        if is_recorded(self._records[-1]):
            raise UsageError("that judge stands for recorded scores", "give --score, or name another adapter")
        self._run = Run(store, name, options.get("pile"), options.get("salt"))
        self._traces = self._run.distinct()
        self._result = Judged(self._run.id, self._records[0].id, self._records[-1].id, len(self._traces))
        self._suffix = verdicts.key_suffix(self._result.criterion, self._result.judge)
        self._known: dict[bytes, Outcome] = {}
        self._mutex, self._is_kept = threading.Lock(), False

    def ask(self, work: Sequence[str] | Ask) -> Judged:
        jobs, timeout = self._options.get("jobs", 1), self._options.get("timeout", 300.0)
        if jobs < 1 or timeout <= 0 or isinstance(work, str) or not work:
            raise UsageError("a judge is a command or a function, with at least one job and a timeout above 0")
        environment = dict(self._options.get("environment", os.environ))
        caller = function_caller(work, timeout) if callable(work) else command_caller(work, environment, timeout)
        self._program = Program(self._store, work, environment, self._result.criterion, self._result.judge)
        self._program.check(self._options.get("same_judge", False))
        with Lease(self._store, [self._run.id]):
            traces = self._run.release(Gate(self._store, "judge", self._options.get("purpose")))  # cached ones too
            contents = self._run.columns.content[self._traces]
            is_cached, values = verdicts.values_of(self._store, contents, self._result.criterion, self._result.judge)
            unjudged = self._run.entries(self._traces[~is_cached])
            waiting = list({entry.content: entry for entry in unjudged}.values())
            self._total = len(waiting)
            with caller as ask, contextlib.closing(LockFile(self._store)) as claims:
                while waiting := self._round(ask, claims, traces, waiting, jobs):
                    time.sleep(_POLL_SECONDS)  # another process is asking about these
            if self._known or is_cached.any():
                self._keep(was_run=self._result.new > 0)
        counts = Counter(self._known.get(entry.content) for entry in unjudged)
        cached = verdicts.counted(values[is_cached])
        self._result.outcomes = {outcome: counts[outcome] + cached[outcome] for outcome in OUTCOMES}
        return self._result

    def _key(self, entry: TraceEntry) -> bytes:
        return entry.content + self._suffix

    def _look_up(self, txn: Transaction, entry: TraceEntry) -> bool:
        if outcome := verdicts.outcome_at(txn, self._key(entry)):
            self._known[entry.content] = outcome
        return outcome is not None

    def _keep(self, was_run: bool) -> None:
        asked = self._program.as_event(was_run)
        with self._store.write() as txn:
            keep_judged(txn, self._run.id, self._records)
            events.add_once(txn, self._result.judge, asked)
        self._is_kept = True

    def _commit(self, entry: TraceEntry, outcome: Outcome, note: str | None) -> None:
        with self._mutex:
            if not self._is_kept:
                self._keep(was_run=True)
        note = note and blanker(self._store)(note)
        with self._store.write() as txn:
            self._known[entry.content] = verdicts.add_if_new(txn, self._key(entry), outcome, note, entry.id)
            self._result.new += 1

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
        self._commit(entry, outcome, None if note is None else str(note))
