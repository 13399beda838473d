"""Telling the logs of evaluators from other files, by their rows."""

import contextlib
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cas.datasets.mapping.extract import read_columns
from cas.errors import BadInputError, UsageError
from cas.evaluation.logs import inspect_ai, lm_eval, openai_batch
from cas.evaluation.logs.answers import Row
from cas.evaluation.logs.examples import Shape
from cas.evaluation.logs.header import Header, Log
from cas.files.folders import list_files
from cas.formats import detect, json_document
from cas.formats.blocks import RowSource, UnreadableError
from cas.formats.input import Input
from cas.formats.options import ReadOptions
from cas.formats.rows import parsed_rows, peek
from cas.formats.text import open_text

_SAMPLE_ROWS = 200
_RESULTS_NAME = re.compile(rf"(?!samples_).*_({lm_eval.DATE})\.json")


class Logs(NamedTuple):
    sources: list[RowSource]
    header: Header
    has_own_output: bool
    """Whether `--output` names something else than the model's answer."""


class Wanted(NamedTuple):
    output: str | None
    reading: ReadOptions
    shape: Shape | None
    stored_requests: RowSource | None
    """The rows of the dataset that the run is joined to."""
    notice: Callable[[str], None]


class _Seen(NamedTuple):
    rows: RowSource
    sample: list[Row]
    header: Row | None = None
    """Of Inspect."""

    def fits(self, test: Callable[[Row], bool]) -> bool:
        return bool(self.sample) and test(self.sample[0])


def find_logs(given: Sequence[Input | RowSource], wanted: Wanted) -> Logs | None:
    """None if the sources are to be read as any other rows."""
    named = [_look_at(each, wanted.reading) for each in _named_files(given)]
    in_folders = [_look_at(file, wanted.reading) for each in given for file in _files_in(each)]
    seen = list({(one.rows.file and one.rows.file.path) or id(one): one for one in named + in_folders if one}.values())
    samples = [one for one in seen if one.fits(lm_eval.is_sample)]
    evals = [one for one in seen if one.header is not None]
    responses = [one for one in seen if one.fits(openai_batch.is_response)]
    requests = [one for one in seen if one.fits(openai_batch.is_request)]
    if wanted.output is not None and not evals:
        for one in samples if wanted.output.startswith("filtered_resps") else ():
            _refuse_several_filters(one.rows)
        if wanted.output not in ("filtered_resps", "resps") or not any(
            s.fits(lm_eval.has_likelihoods) for s in samples
        ):
            return None
    if not (samples or evals or responses):
        for one in (one for one in named if one and not one.sample):
            next(parsed_rows(one.rows), None)  # says why it has no rows
        raise _no_log(given, seen)
    known = {id(one) for one in (*samples, *evals, *responses, *(requests if responses else ()))}
    if any(id(one) not in known for one in named):
        raise UsageError("some of these files are logs of an evaluator, and some are not", "add them one by one")
    with_scores = wanted.output is None
    logs = lm_eval.read([(one.rows, one.sample) for one in samples], wanted.shape, with_scores, wanted.notice)
    logs += [inspect_ai.read(one.rows, one.header or {}, wanted.shape, with_scores, wanted.notice) for one in evals]
    _refuse_task_twice(logs)
    if responses:
        asked = [one.rows for one in requests] or _stored_requests(responses[0].rows, wanted.stored_requests)
        logs += openai_batch.read([one.rows for one in responses], asked, wanted.shape, wanted.notice)
    has_own_output = bool(evals) and wanted.output not in (None, *inspect_ai.OUTPUT_FIELDS)
    return Logs([log.rows for log in logs], _one_header(logs), has_own_output)


def _named_files(given: Sequence[Input | RowSource]) -> Iterator[Input | RowSource]:
    """lm-eval's file of results stands for the samples beside it."""
    for each in given:
        if isinstance(each, RowSource):
            yield each
        elif each.path and (match := _RESULTS_NAME.fullmatch(each.path.name)):
            yield from map(Input, sorted(each.path.parent.glob(f"samples_*_{match[1]}.json*")) or [each.path])
        elif not each.folder:
            yield each


def _files_in(folder: Input | RowSource) -> list[Input]:
    if isinstance(folder, RowSource) or not folder.folder:
        return []
    paths = list_files(folder.folder)
    return [
        folder.inside(p) for p in paths if p.endswith(inspect_ai.SUFFIX) or detect.format_of(p) in ("json", "jsonl")
    ]


def _look_at(source: Input | RowSource, reading: ReadOptions) -> _Seen | None:
    if isinstance(source, RowSource):
        return _Seen(source, peek(source, _SAMPLE_ROWS)) if source.repeatable else None
    if source.path is None:
        return None
    with source.open() as stream:
        is_zip = stream.read(4) == b"PK\3\4"
    if source.path.suffix.lower() == inspect_ai.SUFFIX or (is_zip and source.label == "stdin"):
        rows, header = inspect_ai.zipped(source)
        return _Seen(rows, [], header)
    if (reading.format or detect.format_of(source.label) or "jsonl") not in ("json", "jsonl"):
        return None
    is_document = reading.rows == inspect_ai.SAMPLES or (reading.rows is None and _has_samples(source, reading))
    reading = reading._replace(format="json", rows=inspect_ai.SAMPLES) if is_document else reading
    if (found := detect.row_source(source, reading, must_be_rows=True)) is None:
        return None
    seen = _Seen(found, peek(found, _SAMPLE_ROWS))
    if seen.fits(inspect_ai.is_sample):
        return seen._replace(header=inspect_ai.header_of_document(source, reading.encoding) if is_document else {})
    return seen


def _has_samples(file: Input, reading: ReadOptions) -> bool:
    """Unless it is named so, JSON is known by how Inspect begins it."""
    start = b"" if detect.format_of(file.label) == "json" else b"(version|status|eval)"
    with contextlib.suppress(UnreadableError):
        with open_text(file, reading.encoding) as text:
            if not re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"' + start, text.read(200)):
                return False
        with open_text(file, reading.encoding) as text:
            arrays = json_document.outline(text).arrays
        return inspect_ai.SAMPLES in arrays and any(path.startswith(("eval.", "plan.")) for path in arrays)
    return False


def _refuse_several_filters(rows: RowSource) -> None:
    filters: set[str] = set()
    with contextlib.suppress(UnreadableError):  # the real reading says what is wrong
        for block in rows.blocks():
            lines = b"".join(line for line in block.to_lines()[0].splitlines(keepends=True) if b'"filter"' in line)
            with contextlib.suppress(BadInputError):
                filters.update(map(str, read_columns(lines, [("filter",)])[0]))
    if len(filters) > 1:
        raise UsageError(
            f"{rows.label} has each document once for each filter ({', '.join(sorted(filters))}), "
            "and these flags would blend them",
            "give no --output: each filter then has its own scores",
        )


def _no_log(given: Sequence[Input | RowSource], seen: list[_Seen]) -> UsageError:
    label = given[0].label
    if any(_RESULTS_NAME.fullmatch(Path(one.rows.label).name) for one in seen):
        return UsageError(f"{label} has lm-eval's results, but no samples", "run lm-eval with --log_samples")
    if any(one.fits(openai_batch.is_request) for one in seen):
        return UsageError(f"{label} has the requests of a batch, but no responses", "give its output file too")
    fields = f", with one of: {shlex.join(list(seen[0].sample[0])[:30])}" if seen and seen[0].sample else ""
    return UsageError(
        f"{label} is no log of lm-eval, Inspect or an OpenAI batch that has samples",
        f"for other rows, name the model's output: --output{fields or ' FIELD'}",
    )


def _stored_requests(responses: RowSource, stored: RowSource | None) -> list[RowSource]:
    if stored is not None and all(openai_batch.ID in row for row in peek(stored, 1)):
        return [stored]
    path = responses.file and responses.file.path
    beside = (_look_at(Input(file), ReadOptions()) for file in (path.parent.glob("*.jsonl") if path else ()))
    found = [one.rows.label for one in beside if one and one.fits(openai_batch.is_request)]
    paths = shlex.join([responses.label, found[0] if len(found) == 1 else "REQUESTS"])
    raise UsageError(
        f"{responses.label} has the responses of a batch, which do not say what was asked",
        f"give its requests too: cas add {paths} --run NAME",
    )


def _refuse_task_twice(logs: list[Log]) -> None:
    """Their scores could not be kept apart."""
    _one_header(logs)
    first: dict[str, str] = {}
    for log in logs:
        for task in filter(None, log.header.settings):
            if (other := first.setdefault(task, log.rows.label)) != log.rows.label:
                raise BadInputError(
                    f"the task {task} has two logs: {other} and {log.rows.label}",
                    "name the files that belong to this run",
                )


def _one_header(logs: list[Log]) -> Header:
    models = {log.header.model: log.rows.label for log in reversed(logs) if log.header.model}
    if len(models) > 1:
        listed = "; ".join(f"{model} in {label}" for model, label in sorted(models.items())[:4])
        raise BadInputError(f"these logs are of {len(models)} models: {listed}", "make a run of each model's logs")
    settings = {task: values for log in logs for task, values in log.header.settings.items()}
    return Header(next(iter(models), None), settings, [each for log in logs for each in log.header.reported])
