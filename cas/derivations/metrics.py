"""`derive --metrics`: the numbers in a JSON file that a step writes."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from cas.derivations.step import output_names
from cas.errors import BadInputError, UsageError
from cas.files.blobs import read_blob
from cas.formats.detect import JSONL_SUFFIXES
from cas.graph import events, names, objects
from cas.graph.events import Stamp, WasMeasured
from cas.store.store import Store
from cas.support.paths import StrPath

MAX_BYTES, MAX_METRICS = 16 << 20, 10_000


def with_metrics(outputs: Sequence[StrPath], metrics: Sequence[StrPath]) -> tuple[list[str], list[str]]:
    """All outputs, and the files of metrics. One that lies in no output is an output itself."""
    listed = [[each] if isinstance(each, (str, Path)) else list(each) for each in (outputs, metrics)]
    files = [name for file in listed[1] for name in output_names([file])]
    for file in files:
        if PurePosixPath(file).suffix.lower() in JSONL_SUFFIXES:
            raise UsageError(f"--metrics takes one JSON object, and {file} is named as rows", "give it as --out")
    given = set(map(PurePosixPath, listed[0]))
    return output_names([*listed[0], *(file for file in files if given.isdisjoint(PurePosixPath(file).parents))]), files


def check_written(folder: Path, files: Sequence[str]) -> None:
    for file in files:
        if not (path := folder / file).is_file():
            raise BadInputError(f"the step did not write its metrics, {file}", "--metrics names a JSON file")
        _check_size(file, path.stat().st_size)
        _parse(file, path.read_bytes())


def record(store: Store, build: str, files: Sequence[str]) -> None:
    """They enter no id, so a step that was built without them is not built again."""
    for file in files:
        with store.read() as txn:
            if any(event.file == file for event in events.of(txn, build, WasMeasured)):
                continue
            if (found := names.part_of(txn, names.stored_target(txn, build), file)) is None or found.kind != "blob":
                raise BadInputError(f"the step did not write its metrics, {file}", "--metrics names a JSON file")
            _check_size(file, objects.contents(txn, found.id).size)
        metrics = _parse(file, b"".join(read_blob(store, found.id)))
        with store.write() as txn:
            events.add_once(txn, build, WasMeasured(file, metrics, Stamp.now()))


def _check_size(file: str, size: int) -> None:
    if size > MAX_BYTES:
        raise BadInputError(f"{file} is larger than the limit of {MAX_BYTES >> 20} MiB for metrics", "give it as --out")


def _parse(file: str, data: bytes) -> dict[str, float | None]:
    hint = 'metrics are one JSON object, such as {"loss": 0.41, "dev": {"f1": 0.8}}'
    try:
        document = json.loads(data)
        found = list(_numbers(document, "")) if isinstance(document, dict) else []
    except (ValueError, RecursionError, OverflowError) as error:
        raise BadInputError(f"the metrics in {file} are not JSON: {error}", hint) from None
    if not found:
        raise BadInputError(f"{file} has no number under a key", hint)
    if len(found) > MAX_METRICS:
        raise BadInputError(f"{file} has more than the limit of {MAX_METRICS:,} metrics", "give it as --out")
    if len(metrics := dict(found)) < len(found):
        raise BadInputError(f"two metrics in {file} have the same name, once nested keys are joined by dots")
    return metrics


def _numbers(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, float | None]]:
    """NaN and the infinities become None, since JSON lacks them."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}.")
        elif isinstance(value, (int, float)):
            yield (prefix + key).encode(errors="replace").decode(), value + 0 if math.isfinite(value) else None
