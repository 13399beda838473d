"""Inspect: a header, and a sample for each id and epoch. A `.eval` file is a zip with a member for each."""

import contextlib
import json
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from cas.datasets.mapping.paths import follow
from cas.errors import BadInputError
from cas.evaluation.logs.answers import NoAnswerError, Row, answer, extended
from cas.evaluation.logs.examples import Shape, plain_chat, said_in
from cas.evaluation.logs.header import Header, Log, Reported, as_settings, finite
from cas.evaluation.values import number_of
from cas.formats import blocks, json_document
from cas.formats.blocks import MAX_ROW_BYTES, ROW_TOO_LONG, Block, Problem, RowSource, UnreadableError
from cas.formats.input import Input
from cas.formats.text import open_text

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile  # the members are under zstd

SUFFIX, SAMPLES = ".eval", "samples"
OUTPUT_FIELDS = ("output.choices[0].message.content", "output.completion")
_DAMAGE = (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, NotImplementedError, ValueError)
_SAMPLE_NAME = re.compile(r"samples/(.*)_epoch_(\d+)\.json", re.DOTALL)
_MEANS = ("accuracy", "mean")


def is_sample(row: Row) -> bool:
    return row.keys() >= {"id", "epoch", "input", "target"} and isinstance(follow(row, ("output", "choices")), list)


@contextlib.contextmanager
def _opened(file: Input) -> Iterator[zipfile.ZipFile]:
    try:
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            yield archive
    except _DAMAGE as error:
        raise BadInputError(f"{file.label} is damaged, or is not a log of Inspect: {error}") from None


def zipped(file: Input) -> tuple[RowSource, Row]:
    """Its samples and its header."""

    def member(archive: zipfile.ZipFile, *names: str) -> Any:
        return next((json.loads(archive.read(name)) for name in names if name in archive.NameToInfo), None)

    def read() -> Generator[Block, None, None]:
        with _opened(file) as archive:
            batch, size = list[bytes](), 0
            for name in sorted(filter(_SAMPLE_NAME.fullmatch, archive.NameToInfo), key=_order):
                if archive.getinfo(name).file_size > MAX_ROW_BYTES:
                    raise UnreadableError(f"{name}: {ROW_TOO_LONG}", lines_on=len(batch))
                batch.append(archive.read(name))
                if (size := size + len(batch[-1])) >= blocks.BLOCK_BYTES:
                    yield Block(batch, size, _as_lines)
                    batch, size = [], 0
            yield from [Block(batch, size, _as_lines)] if batch else []

    with _opened(file) as archive:
        if not isinstance(header := member(archive, "header.json", "_journal/start.json"), dict):
            raise ValueError("it has no header")
        header = {"status": "started", **header} if "header.json" not in archive.NameToInfo else header
        header["reductions"] = member(archive, "reductions.json")
    return RowSource(file.label, read, file, "sample", "eval"), header


def _order(name: str) -> tuple[int, str]:
    """As Inspect lists them."""
    id, epoch = _SAMPLE_NAME.findall(name)[0]
    return int(epoch), id.zfill(20)


def _as_lines(samples: list[bytes]) -> tuple[bytes, list[Problem]]:
    """JSON has line ends only between its values."""
    return b"".join(sample.translate(None, b"\r\n") + b"\n" for sample in samples), []


def header_of_document(file: Input, encoding: str | None) -> Row:
    with open_text(file, encoding) as text:
        number = json_document.outline(text).arrays.get(SAMPLES)
    with open_text(file, encoding) as text, contextlib.suppress(ValueError):
        return dict(json.loads(json_document.without_array(text, number)))
    raise BadInputError(f"{file.label}: broken JSON outside the samples")


def _numbers(scorer: str, value: Any, reducer: str | None = None) -> dict[str, float]:
    parts = {f"{scorer}.{key}": part for key, part in value.items()} if isinstance(value, dict) else {scorer: value}
    found = {}
    for name, part in parts.items():
        with contextlib.suppress(BadInputError):  # a category, or a list
            found[_metric(name, reducer)] = number_of(part)
    return {name: number for name, number in found.items() if number == number}


def _metric(name: str, reducer: str | None) -> str:
    return name if reducer in (None, "mean") else f"{name},{reducer}"


class Reader(NamedTuple):
    task: str | None
    shape: Shape | None
    reduced: dict[Any, dict[str, float]] | None
    """By sample: its scores under each reducer but the mean. None if no scores are wanted."""

    def fields_for(self, row: Row) -> Row:
        scored = row.get("scores") or {}
        if row.get("error") and not scored:
            cause = str(follow(row, ("error", "message"))).partition("\n")[0]
            raise NoAnswerError(f"sample {row['id']} failed in epoch {row['epoch']}: {cause:.100}")
        output = said_in(follow(row, ("output", "choices", 0, "message")) or {})
        if isinstance(output, str):
            output = follow(row, ("output", "completion")) or output  # a solver may have set it
        scores, notes = dict[str, float](), dict[str, str]()
        for scorer, score in scored.items() if self.reduced is not None else ():
            scores |= (own := _numbers(scorer, score["value"]))
            notes |= dict.fromkeys(own, score["explanation"]) if score.get("explanation") else {}
        scores |= (self.reduced or {}).get(row["id"], {})
        given = self._input(row), row["target"], output, row["epoch"]
        return answer(*given, task=self.task, item=row["id"], scores=scores, notes=notes)

    def _input(self, row: Row) -> Any:
        asked, choices = row["input"] if isinstance(row["input"], str) else plain_chat(row["input"]), row.get("choices")
        if self.shape is None:
            return {"question": asked, "choices": choices} if choices and self.reduced is not None else asked
        fields = dict(row.get("metadata") or {})
        if not self.shape.is_text and choices:
            fields |= dict.fromkeys(("question", "input", "prompt"), asked) | dict.fromkeys(
                ("choices", "options"), choices
            )
        return self.shape.input_for({} if self.shape.is_text else fields, asked)


def read(rows: RowSource, header: Row, shape: Shape | None, with_scores: bool, notice: Callable[[str], None]) -> Log:
    spec = header.get("eval") or {}
    task = spec.get("task")
    if header.get("status") not in (None, "success"):
        notice(f"warning: the status of {rows.label} is {header['status']!r}, so it may lack samples")
    reduced: dict[Any, dict[str, float]] = defaultdict(dict)
    for each in header.get("reductions") or ():
        for sample in each["samples"] if each.get("reducer") not in (None, "mean") else ():
            reduced[sample["sample_id"]] |= _numbers(each["scorer"], sample["value"], each["reducer"])
    settings = as_settings(
        (spec.get("model_args") or {})
        | (spec.get("task_args") or {})
        | (follow(header, ("plan", "config")) or {})
        | (spec.get("model_generate_config") or {})
        | {key: follow(spec, ("config", key)) for key in ("epochs", "limit")}
        | {"solver": ", ".join(step["solver"] for step in follow(header, ("plan", "steps")) or ()) or None}
    )
    reported = _reported(task, follow(header, ("results", "scores")) or []) if with_scores else []
    reader = Reader(task, shape, dict(reduced) if with_scores else None)
    return Log(extended(rows, reader.fields_for), Header(spec.get("model"), {task or "": settings}, reported))


def _reported(task: str | None, scores: list[Row]) -> list[Reported]:
    """A scorer's accuracy or mean goes by the scorer's name alone."""
    found: dict[str, Reported] = {}
    for score in scores:
        scorer, values = (
            score.get("scorer", score["name"]),
            {k: finite(v["value"]) for k, v in score["metrics"].items()},
        )
        name = _metric(scorer if score["name"] == scorer else f"{scorer}.{score['name']}", score.get("reducer"))
        main = next((key for key in values if key.rpartition("/")[2] in _MEANS and name not in found), None)
        stderr = values.pop("stderr", None) if main else None
        for key, value in values.items():
            metric = name if key == main else f"{name}/{key.removeprefix('inspect_ai/')}"
            found.setdefault(metric, Reported(task, metric, value, stderr if key == main else None))
    return list(found.values())
