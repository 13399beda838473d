"""lm-eval: a file of samples for each task, with a row for each document and filter, and one of results."""

import json
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.paths import follow
from cas.datasets.mapping.recognise import Fields, choose
from cas.datasets.read.spellings import input_under
from cas.errors import BadInputError
from cas.evaluation.logs.answers import Row, answer, extended
from cas.evaluation.logs.examples import Shape
from cas.evaluation.logs.header import Header, Log, Reported, as_settings, finite
from cas.formats.blocks import RowSource

DATE = r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?"
_SAMPLES_NAME = re.compile(rf"samples_(.+?)(?:_({DATE}))?\.jsonl?(?:\.\w+)?")
_NO_METRICS = {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"}
# Each row has a log-likelihood under this name, and their mean is not the perplexity.
_NEVER_A_MEAN = {"perplexity"}
_OF_THE_RUN = ("limit", "random_seed", "fewshot_seed")
_OF_A_TASK = ("num_fewshot", "repeats", "doc_to_text", "description", "test_split")


def is_sample(row: Row) -> bool:
    return isinstance(row.get("doc"), dict) and "doc_id" in row and isinstance(row.get("filtered_resps"), list)


def has_likelihoods(row: Row) -> bool:
    return all(
        isinstance(each, (list, tuple)) and len(each) == 2 and str(each[1]) in ("True", "False")
        for each in row["filtered_resps"]
    )


def _metrics_in(row: Row) -> Sequence[str]:
    return row.get("metrics") or [key for key in row if key not in _NO_METRICS and not key.endswith("_hash")]


def _is_mean(metric: str, value: Any) -> bool:
    return isinstance(value, (int, float)) and not math.isinf(value) and metric not in _NEVER_A_MEAN


class Reader(NamedTuple):
    task: str | None
    mapping: Mapping
    """Of a document."""
    shape: Shape | None
    only_filter: str
    """For versions whose rows do not name theirs."""
    with_scores: bool

    def fields_for(self, row: Row) -> Row:
        doc, filter = row["doc"], row.get("filter", self.only_filter)
        own = input_under(self.mapping.input, doc) if all(self.mapping.input) else None
        input = self.shape.input_for(doc, own or doc) if self.shape else doc if own is None else own
        reference = row.get("target") if self.mapping.reference is None else follow(doc, self.mapping.reference)
        item = row["doc_id"]
        if has_likelihoods(row):
            output, note = _chosen(row), ", ".join(f"{float(each[0]):.4g}" for each in row["filtered_resps"])
            note = f"log-likelihoods: {note}" + "; the output is the likeliest, before any normalising" * ("," in note)
        else:
            taken = row["filtered_resps"][0] if len(row["filtered_resps"]) == 1 else row["filtered_resps"]
            note = f"filtered: {taken if isinstance(taken, str) else json.dumps(taken, ensure_ascii=False)}"
            if "resps" in row and "filter" in row:
                output = row["resps"][0] if len(row["resps"]) == 1 else {"responses": row["resps"]}
                note = "" if [taken] == output else note
            else:  # then two filters give two outputs, which only the names of the filters can tell apart
                output, item = [taken], [item, filter]
        scores = {f"{m},{filter}": row[m] for m in _metrics_in(row) if self.with_scores and _is_mean(m, row.get(m))}
        notes = dict.fromkeys(scores, note) if note else None
        return answer(input, reference, output, task=self.task, item=item, scores=scores, notes=notes)


def _chosen(row: Row) -> Any:
    """The likeliest choice. Requests with no context only serve to normalise the others."""
    likelihoods = [float(each[0]) for each in row["filtered_resps"]]
    if len(likelihoods) == 1:
        return {"loglikelihood": repr(likelihoods[0]), "is_greedy": str(row["filtered_resps"][0][1]) == "True"}
    given = row.get("arguments") or ()
    requests = [list(each.values()) for each in given.values()] if isinstance(given, dict) else given
    if len(requests) != len(likelihoods):
        return likelihoods.index(max(likelihoods))
    asked = [at for at, request in enumerate(requests) if request[0]] or range(len(requests))
    context, ending, *_ = requests[max(asked, key=likelihoods.__getitem__)]
    if len({requests[at][1] for at in asked}) == 1:  # the choice lies in the context
        return str(context).rpartition("\n")[2] + str(ending)
    return str(ending).strip()


def named_in(path: str) -> tuple[str | None, str | None]:
    """The task and the date in the name of a file of samples."""
    match = _SAMPLES_NAME.fullmatch(Path(path).name)
    return (match[1], match[2]) if match else (None, None)


def _results_beside(rows: RowSource) -> Row | None:
    path = rows.file and rows.file.path
    date = named_in(rows.label)[1]
    for file in sorted(path.parent.glob(f"*_{date}.json")) if path and date else ():
        if file != path and not file.name.startswith("samples_"):
            try:
                results = json.loads(file.read_bytes())
            except ValueError as error:
                raise BadInputError(f"cannot read {file}: {error}", "mend it, or move it away") from None
            if isinstance(results, dict) and isinstance(results.get("results"), dict):
                return results
    return None


def read(
    sources: Sequence[tuple[RowSource, list[Row]]],
    shape: Shape | None,
    with_scores: bool,
    notice: Callable[[str], None],
) -> list[Log]:
    """Each source comes with its first rows."""
    logs, dated = [], {named_in(rows.label) for rows, _ in sources}
    results_by_date: dict[str | None, Row | None] = {}
    for rows, sample in sources:
        task, date = named_in(rows.label)
        if is_first := date not in results_by_date:
            results_by_date[date] = _results_beside(rows)
        results = results_by_date[date] or {}
        reported = _reported(results, task)
        filters = {each.metric.partition(",")[2] for each in reported}
        if len(filters) > 1 and "filter" not in sample[0]:
            raise BadInputError(
                f"{rows.label}: its task has {len(filters)} filters, and its rows do not say which is theirs",
                "run it with a newer lm-eval",
            )
        lost = [metric for metric in _metrics_in(sample[0]) if not _is_mean(metric, sample[0].get(metric))]
        if lost and with_scores and not reported:
            notice(f"warning: {rows.label}: only lm-eval's file of results has {', '.join(lost)}, and it is not here")
        if is_first:
            reported += _of_groups(results, {other for other, when in dated if when == date})
        docs = [row["doc"] for row in sample if is_sample(row)]
        mapping = choose(Fields(), None, list(dict.fromkeys(key for doc in docs for key in doc)), docs).mapping
        reader = Reader(task, mapping, shape, next(iter(filters), "none"), with_scores)
        header = Header(_model(results), {task or "": _settings(results, task)}, reported * with_scores)
        logs.append(Log(extended(rows, reader.fields_for), header))
    return logs


def _reported(results: Row, task: str | None) -> list[Reported]:
    values = results.get("results", {}).get(task, {})
    return [
        Reported(task, key, finite(value), finite(values.get(key.replace(",", "_stderr,", 1))))
        for key, value in values.items()
        if "," in key and "_stderr," not in key and isinstance(value, (int, float))
    ]


def _of_groups(results: Row, tasks: set[str | None]) -> list[Reported]:
    """Those whose tasks are all here."""
    members = {group: inner for group, inner in results.get("group_subtasks", {}).items() if inner}

    def is_whole(name: str) -> bool:
        return name in tasks or (name in members and all(is_whole(each) for each in members[name] if each != name))

    return [each for group in members if group not in tasks and is_whole(group) for each in _reported(results, group)]


def _model_arguments(results: Row) -> Row:
    given = follow(results, ("config", "model_args")) or {}
    return given if isinstance(given, dict) else dict(each.partition("=")[::2] for each in given.split(",") if each)


def _model(results: Row) -> str | None:
    arguments = _model_arguments(results)
    names = (arguments.get(key) for key in ("peft", "delta", "pretrained", "model", "path", "engine"))
    name = next(filter(None, names), follow(results, ("config", "model")))
    revision = arguments.get("revision", "main")
    return name and (str(name) if revision == "main" else f"{name}@{revision}")


def _settings(results: Row, task: str | None) -> Row:
    config = follow(results, ("configs", task or "")) or {}
    return as_settings(
        {key: value for key, value in _model_arguments(results).items() if value != _model(results)}
        | {key: follow(results, ("config", key)) for key in _OF_THE_RUN}
        | {key: config.get(key) for key in _OF_A_TASK}
        | {"chat_template": bool(results.get("chat_template")) if results else None}
        | {key: results.get(key) for key in ("system_instruction", "fewshot_as_multiturn")}
        | (config.get("generation_kwargs") or {})
    )
