"""The Python API: a thin front on the features. Each is imported when first used, to keep start-up short."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, TypeVar, Unpack, cast, overload

from cas.errors import NotFoundError, UsageError
from cas.support.paths import StrPath
from cas.support.reporting import Reporter

if TYPE_CHECKING:
    from datetime import timedelta

    from cas.access.planning import AddOptions, Source
    from cas.curation.filtering import FilterOptions
    from cas.curation.grep import GrepOptions
    from cas.curation.query import QueryOptions
    from cas.derivations.request import Work
    from cas.derivations.step import Asking, DeriveOptions
    from cas.evaluation.callers import Ask
    from cas.evaluation.cases import Case, Side
    from cas.evaluation.compare import CompareOptions
    from cas.evaluation.definitions import Definition
    from cas.evaluation.importing import AddRunOptions
    from cas.evaluation.judging import JudgeOptions, ScoreOptions
    from cas.evaluation.scores import Scored, TableOptions
    from cas.formats.output import Destination
    from cas.identity.piles import Pile, SplitBy
    from cas.project.consent import Consent
    from cas.project.repro import ReproOptions
    from cas.project.workspace import Project
    from cas.remotes.exchange import Request
    from cas.results import (
        Access,
        Added,
        Audit,
        Card,
        CheckedOut,
        Comparison,
        Counts,
        Curated,
        Derived,
        Description,
        Difference,
        Erased,
        Exchanged,
        FsckReport,
        GcReport,
        Judged,
        Labelled,
        Matches,
        Note,
        ObjectData,
        Pair,
        PathChange,
        Pin,
        Prediction,
        Remote,
        Replayed,
        Reproduced,
        Result,
        Rows,
        Shown,
        SplitReport,
        Status,
        Tensor,
        Tracked,
        TreeEntry,
        Usage,
        Version,
    )
    from cas.splits.report import LimitOptions
    from cas.store.store import Store

    Name = str | Version | Result
    """A NAME, or a result that stands for an object."""

R = TypeVar("R")
D = TypeVar("D", bound="Derived")


def open(path: StrPath | None = None, *, reporter: Reporter | None = None) -> Repository:
    """The store at or above `path`; by default `$CAS_DIR`, or else the nearest `.cas` upward from here.

    If there is none, the first `add` creates it.
    """
    from cas.store import folder

    if path is None and (named := os.environ.get("CAS_DIR")):
        return Repository(Path(named).resolve(), reporter, Path.cwd())
    start = Path(path or ".").resolve()
    if start.name == folder.FOLDER_NAME or folder.looks_like_store(start):
        return Repository(start, reporter, start.parent if start.name == folder.FOLDER_NAME else Path.cwd())
    if (found := folder.nearest(start)) is None:
        from cas.store.project import LOCK_NAME, top_of

        found = (top if ((top := top_of(start)) / LOCK_NAME).exists() else start) / folder.FOLDER_NAME
    return Repository(found.resolve(), reporter, start)


def init(path: StrPath | None = None, *, shared: bool = False, reporter: Reporter | None = None) -> Repository:
    """Make the store `path/.cas`; by default `$CAS_DIR`, or else `./.cas`. An existing one is kept."""
    from cas.store import folder

    named = os.environ.get("CAS_DIR") if path is None else None
    start = Path(path or ".").resolve()
    repository = Repository((Path(named) if named else start / folder.FOLDER_NAME).resolve(), reporter, start)
    created = folder.create(repository.path)
    store = repository._opened()
    if shared:
        store.share()
    repository._reporter.notice(f"{'created a' if created else 'there is already a'} store in {repository.path}")
    return repository


def clone(
    url: StrPath,
    path: StrPath | None = None,
    *,
    refs: Name | Sequence[Name] = (),
    shallow: bool = False,
    reporter: Reporter | None = None,
) -> Repository:
    """Make the store `path/.cas` with a remote as its `origin`, and pull `refs`, or all. Repeated, it goes on."""
    from cas.remotes.commands import prepare_clone

    repository = Repository(prepare_clone(url, path, reporter or Reporter()), reporter)
    repository.pull("origin", refs, shallow=shallow)
    return repository


def fingerprint(weights: Any) -> str:
    """The id of a model: a checkpoint's path or folder, a dict of arrays, or a torch module. It needs no store."""
    from cas.files.fingerprint import fingerprint

    return fingerprint(weights)


def _check_keywords(given: Any, allowed: type) -> None:
    """One text where several may stand becomes a list, and not its letters."""
    if unknown := set(given) - set(allowed.__annotations__):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    for key in given:
        if getattr(allowed.__annotations__[key], "__origin__", None) is Sequence:
            given[key] = _several(given[key])


def _several(given: Any) -> Any:
    return [given] if isinstance(given, (str, os.PathLike)) else given


def _opened_sources(sources: Iterable[Any], options: AddOptions) -> list[Any]:
    from cas.access.planning import AddOptions, open_source

    _check_keywords(options, AddOptions)
    return list(map(open_source, sources))


def _name(name: Name) -> str:
    from cas.graph.names import as_name

    return as_name(name)


def _names(names: Name | Sequence[Name]) -> list[str]:
    is_several = isinstance(names, (list, tuple)) and not hasattr(names, "_fields")
    return list(map(_name, names if is_several else [names]))  # type: ignore[arg-type]


def _ref_names(refs: Name | Sequence[Name]) -> list[str]:
    return list(map(str, _names(refs)))


def _query_again(store: Store, build: str, result: str, cases: Any) -> list[Any]:
    from cas.curation.tracing import inputs_given

    return inputs_given(store, build, result, cases)


def _find_on_remote(store: Store, name: str) -> Any:
    from cas.store.catalogue.tables import Table

    with store.read() as txn:
        if not txn.has(Table.REMOTES, name.partition("/")[0].encode(errors="replace")[:400]):
            return None
    from cas.remotes.commands import find_on_remote

    return find_on_remote(store, name)


def _listed(source: Any) -> list[Any]:
    """A list of files as it is; anything else, a list of rows included, as one source."""
    is_files = isinstance(source, (list, tuple)) and source and not isinstance(source[0], Mapping)
    return list(source) if is_files else [source]


class Repository:
    """A store. It may be used from several threads, after a fork, and after pickling."""

    def __init__(self, path: Path, reporter: Reporter | None = None, start: Path | None = None) -> None:
        self.path, self._start = path, start or path.parent
        self._reporter = reporter or Reporter()
        self._store: Store | None = None

    def __repr__(self) -> str:
        return f"cas.open({str(self.path)!r})"

    @property
    def is_open(self) -> bool:
        """Whether anything has used the store yet."""
        return self._store is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return Repository, (self.path, None, self._start)

    def add(self, source: Source | Sequence[Source], **options: Unpack[AddOptions]) -> Added:
        """Store a file, folder, stream or rows in memory under a ref. A list of files is one dataset."""
        return self._add([_opened_sources(_listed(source), options)], options)[0]

    def add_each(self, sources: Iterable[Source], **options: Unpack[AddOptions]) -> list[Added]:
        """Store each source under its default name: all of them, or none."""
        if options.get("name") is not None:
            raise UsageError("each source gets a name of its own", "use add() to make one dataset of them")
        from cas.operations.add import one_by_one

        opened = _opened_sources(sources, options)
        return self._add(one_by_one(self._opened(create=True), opened, options), options)

    def _add(self, groups: Sequence[Sequence[Any]], options: AddOptions) -> list[Added]:
        from cas.operations.add import add

        if self._has_lock():
            from cas.project import tracking

            return tracking.add(self._project(create=True), groups, options)
        return add(self._opened(create=True), groups, options)

    def track(self, paths: StrPath | Sequence[StrPath], **options: Unpack[AddOptions]) -> list[Tracked]:
        """Add each path, write it into `cas.lock`, and keep it out of git."""
        from cas.project.tracking import track
        from cas.store import folder
        from cas.store.project import top_of

        _opened_sources(_listed(paths), options)
        if self.path == self._start / folder.FOLDER_NAME and not self.path.exists():
            self.path = top_of(self._start) / folder.FOLDER_NAME
        return track(self._project(create=True), _listed(paths), options)

    def untrack(self, paths: StrPath | Sequence[StrPath]) -> list[str]:
        """Take paths out of `cas.lock`. Their files and refs stay."""
        from cas.project.tracking import untrack

        return untrack(self._project(create=self._has_lock()), _listed(paths))

    def status(self, *, remote: bool = True, environment: Mapping[str, str] | None = None) -> Status:
        """The tracked files that differ from the lock, the stale steps, and the versions that are not pushed."""
        from cas.project.status import status
        from cas.project.workspace import Project
        from cas.store.project import top_of

        is_fresh_clone = not self.path.exists() and self._has_lock()
        return status(Project(top_of(self._start), None) if is_fresh_clone else self._project(), remote, environment)

    def checkout(
        self, paths: StrPath | Sequence[StrPath] = (), *, force: bool = False, purpose: str | None = None
    ) -> CheckedOut:
        """Make the tracked files, or some, equal the lock. Only with `force` does an edit go."""
        from cas.project.checkout import checkout

        return checkout(self._project(create=self._has_lock()), _listed(paths) if paths else (), force, purpose)

    def repro(self, name: Name, **options: Unpack[ReproOptions]) -> list[Reproduced]:
        """Run a step and those above it again, as far as today's code and data have made them stale."""
        from cas.project.repro import ReproOptions, repro

        _check_keywords(options, ReproOptions)
        return repro(self._project(create=self._has_lock()), _name(name), options)

    def replay(self, name: Name, *, consent: Consent = False, environment: Mapping[str, str] | None = None) -> Replayed:
        """`repro --exact`: run a step's stored code on its stored inputs, and compare the outputs."""
        from cas.project.replay import replay

        return replay(self._project(create=self._has_lock()), _name(name), consent, environment)

    def add_model(self, weights: Any, *, name: str, message: str | None = None, base: Name | None = None) -> Added:
        """Store a dict of arrays or a torch module. `export` writes it as safetensors."""
        from cas.operations.add import add_model

        return add_model(self._opened(create=True), weights, name, self._said(message), base and _name(base))

    def tensor(self, model: Name, name: str | None = None) -> Tensor:
        """One tensor of a model or checkpoint, read without touching the others."""
        from cas.access.resolving import resolve_data
        from cas.files.models import read_tensor

        return read_tensor(self._opened(), resolve_data(self._opened(), _name(model)), name)

    def export(
        self,
        name: Name,
        to: Destination,
        *,
        format: Literal["jsonl", "csv", "tsv", "parquet"] | None = None,
        records: bool = False,
        salt: str | None = None,
        purpose: str | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write out what was added, to a path or a binary file. `records` gives normalised examples."""
        from cas.operations.export import export

        export(self._opened(), _name(name), to, format, records, salt, purpose, overwrite)

    def dataset(
        self,
        name: Name,
        *,
        records: bool = False,
        files: bool = True,
        salt: str | None = None,
        purpose: str | None = None,
    ) -> Rows:
        """A dataset or pile as a sequence of dicts: the rows as they were added, or else normalised `records`.

        A field that names a file holds its bytes; or, without `files`, its blob and path.
        """
        from cas.operations.export import open_rows

        return open_rows(self._opened(), _name(name), records, files, salt, purpose)

    def split(
        self,
        name: Name,
        *,
        salt: str | None = None,
        ratios: Sequence[float] | None = None,
        by: SplitBy | None = None,
        as_pile: Pile | None = None,
        join_copies: bool = False,
        join_near: bool = False,
        allow_shared_inputs: bool = False,
        dry_run: bool = False,
        **warn_at: Unpack[LimitOptions],
    ) -> SplitReport:
        """Lock a dataset's examples into a split set, for ever. `as_pile` declares a published split."""
        from cas.access.resolving import resolve_rows
        from cas.splits.report import LimitOptions, Limits
        from cas.splits.split import Request, split

        _check_keywords(warn_at, LimitOptions)
        target = resolve_rows(self._opened(), name := _name(name), locks=not dry_run)
        request = Request(salt, ratios, by, as_pile, allow_shared_inputs, dry_run, Limits(**warn_at))
        request = request._replace(join="near" if join_near else "copies" if join_copies else None)
        return split(self._opened(), name, target, request)

    def diff(
        self,
        old: Name,
        new: Name | os.PathLike[str],
        *,
        rows: bool = False,
        salt: str | None = None,
        purpose: str | None = None,
    ) -> Difference:
        """Count what differs. `new` may be a working file. With `rows`, the result's `changes` also gives the rows."""
        from cas.operations.diff import diff

        if isinstance(new, os.PathLike) or (
            type(new) is str and os.path.exists(new) and (new == old or not self._knows(new))
        ):
            from cas.project.working_diff import diff_with_path

            return diff_with_path(self._project(), _name(old), os.fspath(new), rows, salt, purpose)
        return diff(self._opened(), _name(old), _name(new), rows=rows, salt=salt, purpose=purpose)

    def diff_commits(self, revisions: str, *, samples: int = 3) -> list[PathChange]:
        """What changed in `cas.lock` between two git commits, as `A..B` or `A...B`. No sample is a test row."""
        from cas.project.commits import diff_commits

        return diff_commits(self._project(create=self._has_lock()), revisions, samples)

    def derive(
        self, work: Work, *, kind: str, outputs: Sequence[StrPath] = (), **options: Unpack[DeriveOptions]
    ) -> Derived:
        """Run a command (a list of words) or a function of a `Workspace`, unless its outputs are stored."""
        from cas.derivations.derive import derive
        from cas.derivations.step import DeriveOptions, FieldOptions
        from cas.remotes.hits import fetcher

        _check_keywords(options, DeriveOptions)
        _check_keywords(dict(options.get("fields") or ()), FieldOptions)
        store = self._opened(create=True)
        derived = derive(
            store, work, kind, _several(outputs), cast("Asking", options), fetcher(store, options.get("remote", True))
        )
        return self._noted(derived)

    def bump_source(
        self,
        source: str,
        version: str | None = None,
        *,
        fingerprint: Mapping[str, Any] | None = None,
        message: str | None = None,
    ) -> Pin:
        """Say that data which lives elsewhere has changed. Steps that declare it will rebuild."""
        from cas.derivations import sources

        message = self._said(message)
        with self._opened(create=True).write() as txn:
            return sources.bump(txn, source, version, fingerprint or {}, message)

    def sources(self, source: str | None = None) -> list[Pin]:
        """The current pin of every source; or every pin of one, oldest first."""
        from cas.derivations import sources

        with self._opened().read() as txn:
            pins = sources.history(txn, source)
        return pins if source else list({pin.source: pin for pin in pins}.values())

    def set_engines(self, kind: str, engines: Sequence[str]) -> None:
        """Name the distributions that enter the id of every derivation of a kind."""
        from cas.derivations.engines import configure

        with self._opened(create=True).write() as txn:
            configure(txn, kind, _several(engines))

    def engines(self) -> dict[str, list[str]]:
        from cas.derivations.engines import configured

        with self._opened().read() as txn:
            return configured(txn)

    def add_stream(self, name: str, *, schema: Any, generator: Any, message: str | None = None) -> str:
        """Name data that is never materialised by its schema and by what generates it."""
        from cas.operations.add import add_stream

        return add_stream(self._opened(create=True), name, schema, generator, self._said(message))

    def add_prediction(
        self,
        model: Name,
        *,
        inputs: Mapping[str, Name],
        value: Any = None,
        file: StrPath | None = None,
        message: str | None = None,
        salt: str | None = None,
    ) -> Prediction:
        """Append what a model said of some inputs: a JSON value, a file of results, or both."""
        from cas.derivations import predictions

        named = {role: _name(name) for role, name in inputs.items()}
        return predictions.record(self._opened(), _name(model), named, value, file, self._said(message), salt)

    def predictions(self, model: Name | None = None) -> list[Prediction]:
        """Oldest first."""
        from cas.access.resolving import resolve
        from cas.derivations import predictions

        target = None if model is None else resolve(self._opened(), _name(model))
        with self._opened().read() as txn:
            return predictions.made_by(txn, target)

    def audit(
        self,
        name: Name,
        *,
        against: Name | Sequence[Name],
        salt: str | None = None,
        trust: Name | Sequence[Name] = (),
        exact: bool = False,
        paraphrases: bool = False,
        show: bool = False,
        purpose: str | None = None,
        scheduler: str | None = None,
    ) -> Audit:
        """Did the inputs of `against` get into `name`? For several sets or a pattern, `results` has one for each."""
        from cas.auditing.audit import audit
        from cas.auditing.wanted import Modes
        from cas.datasets.read.spreading import on_cluster

        modes = Modes(exact, paraphrases, show)
        with on_cluster(self._opened(), scheduler) as store:
            return audit(store, _name(name), _names(against), salt, _names(trust), modes, purpose)

    def show(
        self,
        name: Name,
        *,
        n: int | None = None,
        sample: bool = False,
        salt: str | None = None,
        purpose: str | None = None,
    ) -> Shown:
        """The fields and some rows of a dataset; a folder's files; a file's first lines; or one example."""
        from cas.curation.show import show

        return show(self._opened(), _name(name), n, sample, salt, purpose)

    def grep(
        self, pattern: str, names: Name | Sequence[Name] = (), **options: Unpack[GrepOptions]
    ) -> Iterator[Matches]:
        """The matches in each dataset or file that has any. With no names, it searches the rows of every ref."""
        from cas.curation.grep import GrepOptions, grep

        _check_keywords(options, GrepOptions)
        return grep(self._opened(), pattern, _names(names), options)

    def filter(self, source: Name, *, name: str, **options: Unpack[FilterOptions]) -> Curated:
        """Keep some rows of a dataset, as they were written, under the ref `name`."""
        from cas.curation.filtering import FilterOptions, filter_rows
        from cas.datasets.read.spreading import on_cluster
        from cas.remotes.hits import fetcher

        _check_keywords(options, FilterOptions)
        without, fetch = _names(options.get("without") or ()), fetcher(self._opened(), options.get("remote", True))
        with on_cluster(self._opened(), options.get("scheduler")) as store:
            return self._noted(filter_rows(store, _name(source), name, without, options, fetch))

    @overload
    def query(self, sql: str, *, name: str, **options: Unpack[QueryOptions]) -> Curated: ...
    @overload
    def query(self, sql: str, *, name: None = None, **options: Unpack[QueryOptions]) -> list[dict[str, Any]]: ...
    def query(
        self, sql: str, *, name: str | None = None, **options: Unpack[QueryOptions]
    ) -> Curated | list[dict[str, Any]]:
        """The rows of a SELECT whose tables are NAMEs. With `name`, they are stored under that ref instead."""
        from cas.curation.query import QueryOptions, store_query
        from cas.remotes.hits import fetcher

        _check_keywords(options, QueryOptions)
        if name is None:
            return list(self.query_rows(sql, **options))  # type: ignore[misc]
        return self._noted(
            store_query(store := self._opened(), sql, name, options, fetcher(store, options.get("remote", True)))
        )

    def query_rows(self, sql: str, *, salt: str | None = None, purpose: str | None = None) -> Iterator[dict[str, Any]]:
        """As `query`, a row at a time."""
        from cas.curation.query import result_rows

        return result_rows(self._opened(), sql, salt, purpose)

    def model_card(self, name: Name, *, salt: str | None = None) -> Card:
        """The sources, filters, base models and code behind an object, which `describe --format markdown` prints."""
        from cas.curation.card import card

        return card(self._opened(), _name(name), salt)

    def add_run(
        self, source: Source | Name | Sequence[Source | Name], *, run: str, **options: Unpack[AddRunOptions]
    ) -> Added:
        """Store an evaluator's log, or rows that have an `output`, as traces of the run of that name."""
        from cas.evaluation.importing import AddRunOptions, import_run

        _check_keywords(options, AddRunOptions)
        return import_run(self._opened(create=True), _listed(source), run, options)

    def judge(
        self,
        run: Name,
        work: Sequence[str] | Ask,
        *,
        criterion: Definition,
        judge: Definition,
        **options: Unpack[JudgeOptions],
    ) -> Judged:
        """Ask a command, or a plain or async function, about each trace that has no verdict yet."""
        from cas.evaluation.judging import JudgeOptions, Judging

        _check_keywords(options, JudgeOptions)
        return Judging(self._opened(), _name(run), criterion, judge, options).ask(work)

    def import_scores(
        self,
        run: Name,
        field: str,
        *,
        pass_at: float | None = None,
        criterion: Definition | None = None,
        **options: Unpack[ScoreOptions],
    ) -> Judged:
        """Take a field of a run's rows as one of its scores."""
        from cas.evaluation.judging import ScoreOptions
        from cas.evaluation.recorded import import_scores

        _check_keywords(options, ScoreOptions)
        return import_scores(self._opened(), _name(run), field, pass_at, criterion, options)

    def label(
        self, run: Name, source: Source, *, criterion: Definition | None = None, annotator: str | None = None
    ) -> Labelled:
        """Import annotations, from a file or from dicts with `trace_id` and `outcome`."""
        from cas.access.planning import open_source, row_sources
        from cas.evaluation.labels import import_labels

        (rows,) = row_sources([open_source(source)], {}, must_be_rows=True)
        return import_labels(self._opened(), _name(run), rows, criterion, annotator)

    def pairs(self, run: Name, *, purpose: str | None, pile: Pile | None = None, salt: str | None = None) -> list[Pair]:
        """Each trace that has labels or verdicts, with all of them."""
        from cas.evaluation.remarks import paired

        return paired(self._opened(), _name(run), pile, salt, purpose)

    def compare(self, a: Name, b: Name, **options: Unpack[CompareOptions]) -> list[Comparison]:
        """Two runs' scores, paired by example: a row for each score and tag."""
        return self.compare_examples(a, b, "losses", **options)[0]

    def compare_examples(
        self, a: Name, b: Name, show: Side, *, limit: int | None = None, **options: Unpack[CompareOptions]
    ) -> tuple[list[Comparison], Iterator[Case]]:
        """What `compare` gives, and the "losses" or "wins" of `a`, which are read as they are asked for."""
        from cas.evaluation.cases import cases
        from cas.evaluation.compare import CompareOptions, Comparing

        _check_keywords(options, CompareOptions)
        comparing = Comparing(self._opened(), _name(a), _name(b), options)
        return comparing.rows(), cases(comparing, show, limit)

    def scores(self, patterns: Name | Sequence[Name] = (), **options: Unpack[TableOptions]) -> list[Scored]:
        """The scores of runs and the metrics of steps, with the settings that differ. With no pattern, of all."""
        from cas.evaluation.scores import TableOptions, score_table

        _check_keywords(options, TableOptions)
        return score_table(self._opened(), _names(patterns), options)

    def access_log(self) -> list[Access]:
        """Every read that revealed test rows, oldest first."""
        from cas.splits import access_log

        with self._opened().read() as txn:
            return access_log.entries(txn)

    def add_remote(self, name: str, url: StrPath) -> Remote:
        """Name a folder, or an `s3://`, `gs://` or `az://` URL. Credentials are read each time, and never stored."""
        from cas.remotes import config

        config.normal_url(url)
        remote = config.add(store := self._opened(create=True), name, url)
        if self._has_lock() and config.default_url(store) == remote.url:
            self._project().write({}, remote.url)
        return remote

    def remove_remote(self, name: str) -> Remote:
        from cas.remotes import config

        return config.remove(self._opened(), name)

    def remotes(self) -> list[Remote]:
        from cas.remotes import config

        return [] if not self.path.exists() and self._has_lock() else config.all_remotes(self._opened())

    def push(
        self,
        remote: str | None = None,
        refs: Name | Sequence[Name] = (),
        *,
        force: bool = False,
        shallow: bool = False,
        dry_run: bool = False,
        purpose: str | None = None,
        consent: bool | Callable[[Erased], bool] = False,
    ) -> Exchanged:
        """Send some refs, or all, with what they need. If some have diverged, it sends the others and then raises."""
        from cas.remotes.commands import push
        from cas.remotes.exchange import Request

        request = Request(_ref_names(refs), force, shallow, dry_run, consent=consent)
        return self._following_erasures(push(self._opened(), remote, self._in_project(request), purpose))

    def pull(
        self,
        remote: str | None = None,
        refs: Name | Sequence[Name] = (),
        *,
        force: bool = False,
        shallow: bool = False,
        dry_run: bool = False,
        consent: bool | Callable[[Erased], bool] = False,
    ) -> Exchanged:
        """The reverse of `push`. Someone else's erasure deletes nothing here without `consent`."""
        from cas.remotes.commands import pull
        from cas.remotes.exchange import DivergedError, Request

        request = Request(_ref_names(refs), force, shallow, dry_run, consent=consent)
        if not self._has_lock():
            return pull(self._opened(), remote, request)
        from cas.project.versions import after_pull, remote_of

        project = self._project(create=True)
        default = remote_of(project) if remote is None or not self.remotes() else None
        try:
            result = self._following_erasures(pull(project.store, remote or default, self._in_project(request)))
        except DivergedError as error:
            self._following_erasures(error.result)
            raise DivergedError(error.result if dry_run else after_pull(project, error.result)) from None
        return result if force or dry_run else after_pull(project, result)

    def archive(
        self, name: Name, *, keep_last: int = 0, force: bool = False, remote: str | None = None
    ) -> list[Version]:
        """Let gc take the rebuildable outputs of a ref's versions, or of one. Gives the versions that changed."""
        from cas.operations.release import Choice, archive

        return self._on(remote, lambda store: archive(store, Choice(_name(name), keep_last), force), writes=True)

    def unarchive(self, name: Name, *, remote: str | None = None) -> list[Version]:
        from cas.operations.release import unarchive

        return self._on(remote, lambda store: unarchive(store, _name(name)), writes=True)

    def rm(
        self,
        name: Name,
        *,
        keep_last: int = 0,
        older_than: timedelta | str | None = None,
        force: bool = False,
        remote: str | None = None,
    ) -> list[Version]:
        """Release a ref, a pattern of refs or one version, even what cannot be rebuilt. gc takes it later."""
        from cas.operations.release import Choice, remove

        choice = Choice(_name(name), keep_last, older_than)
        return self._on(remote, lambda store: remove(store, choice, force), writes=True)

    def erase(
        self,
        *,
        reason: str,
        where: Mapping[str, object] | Sequence[tuple[str, object]] = (),
        text: str | Sequence[str] = (),
        example: str | Sequence[str] = (),
        file: StrPath | Sequence[StrPath] = (),
        delete: bool = False,
        force: bool = False,
    ) -> Erased:
        """List every place that holds what any of these names; with `delete`, take it out for good."""
        from cas.erasing.asking import Selection
        from cas.erasing.erase import erase

        def several(given: Any) -> list[str]:
            return [os.fspath(each) for each in ([given] if isinstance(given, (str, os.PathLike)) else given)]

        pairs = list(where.items() if isinstance(where, Mapping) else where)
        report = erase(self._opened(), Selection(pairs, *map(several, (text, example, file))), reason, delete, force)
        if self._has_lock():
            from cas.project.erasing import after_erase

            after_erase(self._project(), report)
        return report

    def notes(self) -> list[Note]:
        """What others have done to this user's work since the last call."""
        from cas.graph.owners import take_notes

        return take_notes(self._opened())

    def du(self, *, by: Literal["ref", "user"] = "ref") -> Usage:
        """The bytes on disk that each ref or user holds alone, and shares with others."""
        from cas.gc.usage import usage

        return usage(self._opened(), by)

    def restore(self, ref: Name, *, removed_at: str | None = None, remote: str | None = None) -> list[Version]:
        """Undo a ref's last `rm`, or the one whose versions have this `removed`."""
        from cas.operations.release import restore

        return self._on(remote, lambda store: restore(store, _name(ref), removed_at), writes=True)

    def gc(
        self,
        *,
        delete: bool = False,
        grace: timedelta | str = "14d",
        purge: bool = False,
        force: bool = False,
        remote: str | None = None,
    ) -> GcReport:
        """Say what could be freed; with `delete`, free it. It is safe while others read, write and push."""
        if remote is not None:
            from cas.remotes.commands import gc

            return gc(self._opened(), remote, delete, grace, purge, force)
        from cas.gc.collector import collect

        return collect(self._opened(), delete, grace, purge, force)

    def fsck(self, *, connectivity_only: bool = False, repair: bool = False) -> FsckReport:
        """Verify the store. `repair` first builds again what can be worked out from the rest."""
        from cas.fsck.checker import fsck

        return fsck(self.path, self._opened, connectivity_only, repair, self._reporter)

    def ls(self, prefix: str = "", *, remote: str | None = None) -> list[Version]:
        """The current version of every ref, or of those whose names begin in some way."""
        from cas.operations.naming import ls

        return self._on(remote, lambda store: ls(store, prefix))

    def log(self, ref: Name, *, limit: int | None = None, remote: str | None = None) -> list[Version]:
        """A ref's versions, newest first."""
        from cas.operations.naming import log

        first, _, rest = (name := _name(ref)).partition("/")
        if remote is None and rest and first in dict(self.remotes()) and name not in [v.name for v in self.ls(name)]:
            remote, name = first, rest
        return self._on(remote, lambda store: log(store, name, limit))

    def tag(self, name: str, target: Name, *, message: str | None = None, salt: str | None = None) -> Version:
        """Make a ref that never moves."""
        from cas.operations.naming import tag

        return tag(self._opened(), name, _name(target), self._said(message), salt)

    def ls_tree(self, name: Name, *, recursive: bool = False) -> list[TreeEntry]:
        """What lies in a folder, or among a step's outputs."""
        from cas.operations.ls_tree import ls_tree

        return ls_tree(self._opened(), _name(name), recursive)

    def describe(self, name: Name | os.PathLike[str], *, salt: str | None = None, brief: bool = False) -> Description:
        """What an object, a working file or a git commit is, and where it came from. `brief` cuts long lists."""
        from cas.access.resolving import resolve
        from cas.provenance.describe import describe

        store, unknown = self._opened(create=not self.path.exists() and self._has_lock()), None
        if not isinstance(name, os.PathLike):
            try:
                return describe(store, resolve(store, _name(name), salt), brief)
            except NotFoundError as error:
                unknown = error
        from cas.project.locating import describe_outside

        given = os.fspath(name) if isinstance(name, os.PathLike) else _name(name)
        return describe_outside(self._project(), given, brief, unknown)

    def rev_parse(self, name: Name, *, short: int | None = None, salt: str | None = None) -> str:
        """The id that a name stands for; with `short`, its shortest unique prefix of at least that length."""
        from cas.access import resolving

        id = resolving.resolve(self._opened(), _name(name), salt).id
        return id if short is None else resolving.short_id(self._opened(), id, short)

    def cat_file(self, name: Name, *, salt: str | None = None, purpose: str | None = None) -> ObjectData:
        """An object's kind and size. Its `read()` gives a blob's bytes, or the JSON that any other id hashes."""
        from cas.operations.plumbing import cat_file

        return cat_file(self._opened(), _name(name), salt, purpose)

    def cat_files(
        self, batches: Iterable[Sequence[Name]], *, salt: str | None = None, purpose: str | None = None
    ) -> Iterator[list[ObjectData | str]]:
        """`cat_file` for batches of names; "missing" or "ambiguous" stands for a name that does not resolve."""
        from cas.operations.plumbing import cat_files

        return cat_files(
            self._opened(), ([n if type(n) is str else _name(n) for n in batch] for batch in batches), salt, purpose
        )

    def hash_object(self, source: StrPath | BinaryIO, *, kind: str = "blob", write: bool = False) -> str:
        """The id of a file, or of a record given as the JSON that its id hashes. Only `write` needs a store."""
        from cas.formats.input import Input
        from cas.operations.plumbing import hash_object

        file = Input(source)
        return hash_object(self._opened(create=True) if write else None, file, kind, self._reporter.notice)

    def update_ref(self, ref: str, new: Name | None, *, old: Name | None = None, message: str | None = None) -> None:
        """Point a ref at `new`, or remove it if that is None, provided it is at `old`; `""` means absent."""
        from cas.operations.naming import update_ref

        new, old = (None if name is None else _name(name) for name in (new, old))
        update_ref(self._opened(), ref, new, old, self._said(message))

    def count_objects(self) -> Counts:
        from cas.operations.plumbing import count_objects

        return count_objects(self._opened())

    def _knows(self, name: str) -> bool:
        try:
            return bool(self.rev_parse(name))
        except NotFoundError:
            return False

    def _has_lock(self) -> bool:
        from cas.store.project import LOCK_NAME, top_of

        return (top_of(self._start) / LOCK_NAME).exists()

    def _project(self, *, create: bool = False) -> Project:
        from cas.project.workspace import Project
        from cas.store.project import top_of

        store = self._opened(create=create)
        return Project(top_of(self._start), store)

    def _following_erasures(self, result: Exchanged) -> Exchanged:
        if (report := result.erased.get("here")) and self._has_lock():
            from cas.project.erasing import after_erase

            after_erase(self._project(), report, moves_lock=False)
        return result

    def _said(self, message: str | None) -> str | None:
        from cas.datasets.erased import blanker

        return message and blanker(self._opened(create=True))(message)

    def _noted(self, derived: D) -> D:
        if self._has_lock():
            from cas.project.tracking import after_derive

            after_derive(self._project(), derived)
        return derived

    def _in_project(self, request: Request) -> Request:
        if not self._has_lock():
            return request
        from cas.project.versions import with_branches

        return with_branches(self._project(), request)

    def _on(self, remote: str | None, work: Callable[[Store], R], *, writes: bool = False) -> R:
        """Do some work on this store, or on a remote. An empty name stands for the default one."""
        if remote is None:
            return work(self._opened())
        from cas.remotes.commands import change, look

        return (change if writes else look)(self._opened(), remote, work)

    def _opened(self, *, create: bool = False) -> Store:
        from cas.migrations.opening import open_store
        from cas.store import folder

        sys.audit("cas.Repository", self.path)  # a step that reads the store must not be reused
        if self._store is None or self._store.is_stale():
            if create and folder.create(self.path):
                self._reporter.notice(f"created a store in {self.path}")
            if not folder.is_store(self.path):
                raise NotFoundError(f"there is no store in {self.path}, or above it", "cas add FILE")
            self._store = open_store(self.path, self._reporter)
            self._store.opened_from, self._store.find_elsewhere = self._start, partial(_find_on_remote, self._store)
            self._store.query_again = partial(_query_again, self._store)
        return self._store
