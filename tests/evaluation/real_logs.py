"""Logs that lm-eval 0.4.13 and Inspect 0.3.299 made under `tests/soak/evaluators.py`, and the tools' own scores."""

import json
import math
from pathlib import Path

ARCHIVE = Path(__file__).with_name("logs.tar.xz")
FOLDERS = ("lm-eval/strong", "lm-eval/weak", "inspect/strong-eval", "inspect/strong-json", "inspect/weak-eval")


def own_scores(folder):
    if folder.startswith("lm-eval"):
        [file] = Path(folder).glob("results_*.json")
        results = json.loads(file.read_text())["results"]
        pairs = ((f"{task}/{key}", value) for task, values in results.items() for key, value in values.items())
        return {key: value for key, value in pairs if "," in key and "_stderr" not in key}
    scores = {}
    for task, scorer, name, reducer, metric, value in json.loads(Path(f"{folder}.json").read_text()):
        key = f"{task}/{scorer}" + f".{name}" * (name != scorer) + f",{reducer}" * (reducer not in (None, "mean"))
        scores |= {} if metric == "stderr" else {key + f"/{metric}" * (metric not in ("accuracy", "mean")): value}
    return scores


def differences(folder, scores):
    ours, theirs = {key: score["value"] for key, score in scores.items()}, own_scores(folder)
    return [
        f"{folder}: {key} is {ours.get(key)}, and the tool has {theirs.get(key)}"
        for key in ours | theirs
        if not math.isclose(ours.get(key, math.nan), theirs.get(key, math.nan), abs_tol=1e-12)
    ]
