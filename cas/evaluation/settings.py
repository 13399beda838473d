"""The settings behind a run or a step: its own, and those of the steps that led to it."""

from collections import defaultdict
from typing import Any

from cas.evaluation.logs.header import Header, flattened
from cas.graph import events, objects
from cas.graph.events import WasImported
from cas.graph.kinds.build import BuildRecord
from cas.graph.kinds.run import RunRecord, model_of
from cas.graph.names import name_of
from cas.graph.origins import Use, builds_of, wholes_of
from cas.store.catalogue.transaction import Transaction

# A long chain of checkpoints would otherwise give a column for each.
_MOST_STEPS = 50


def of_step(txn: Transaction, build: str) -> dict[str, Any]:
    return _of_builds(txn, [("", build)])


def of_run(txn: Transaction, name: str, use: Use) -> dict[str, Any]:
    run, files, model = objects.load_as(txn, use.id, RunRecord), wholes_of(use.origins), model_of(txn, use.id)
    logs = [Header.from_json(e.log) for e in events.of(txn, use.id, WasImported) if e.log and e.dataset in files]
    label = name_of(txn, *model) if model else run.target_version
    own = {"model": label} if model or label != name.partition("@{")[0] else {}
    makers = [("model.", id) for id in (builds_of(model.origins) or [model.id] if model else ())]
    steps = _of_builds(txn, makers + [("", id) for id in builds_of(use.origins)])
    return own | steps | _of_logs(logs) | flattened(run.config)


def _of_builds(txn: Transaction, waiting: list[tuple[str, str]]) -> dict[str, Any]:
    """A setting of an input's step has that input's role before its key. An input that no step made is a setting."""
    found: dict[str, list[Any]] = defaultdict(list)
    seen = set[str]()
    for prefix, id in waiting:  # it grows meanwhile
        if id in seen or len(seen) == _MOST_STEPS or (build := objects.find_as(txn, id, BuildRecord)) is None:
            continue
        seen.add(id)
        own = flattened(build.step(txn).config.get("set", {}), prefix)
        for role, input in build.inputs.items():
            makers = builds_of(input.origins)
            waiting += [(f"{prefix}{role}.", maker) for maker in makers]
            own |= {} if makers else {prefix + role: name_of(txn, *input.use)}
        for key, value in own.items():
            found[key] += [value] * (value not in found[key])
    return {key: each[0] if len(each) == 1 else each for key, each in found.items()}


def _of_logs(logs: list[Header]) -> dict[str, Any]:
    """A setting in which tasks differ is given for each task. One in which logs of a task differ is a list."""
    values: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for task, settings in (each for log in logs for each in log.settings.items()):
        for key, value in settings.items():
            values[key][task] += [value] * (value not in values[key][task])
    found: dict[str, Any] = {}
    tasks = {task for log in logs for task in log.settings}
    for key, by_task in values.items():
        plain = {task: each[0] if len(each) == 1 else each for task, each in by_task.items()}
        first = next(iter(plain.values()))
        is_same = plain.keys() == tasks and all(value == first for value in plain.values())
        found |= {key: first} if is_same else {f"{task}/{key}".lstrip("/"): value for task, value in plain.items()}
    return found
