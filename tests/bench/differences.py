"""Fine-tunes after their bases, and the checkpoints of a run. `$TORCH_PYTHON` has torch and transformers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.bench.data import made
from tests.bench.harness import best, race, report, scratch, seconds, stored
from tests.bench.tools import HERE, TOOLS

FINE_TUNES = (
    ("distilbert/distilbert-base-uncased", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", 60),
    ("google-bert/bert-base-cased", "dslim/bert-base-NER", 68),
    ("HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct", 53),
)


def downloaded(name):
    from huggingface_hub import hf_hub_download

    return made(
        f"{name.partition('/')[2]}.safetensors", lambda to: shutil.copy(hf_hub_download(name, "model.safetensors"), to)
    )


def _against_alone(options, earlier, path):
    """Gives what the last file costs after the others, in percent."""
    seconds(
        " && ".join(["cas init without && cas init with", *(f"cas -C with add ../{each} --name b" for each in earlier)])
    )
    times, sizes = {}, {}
    for _ in range(options.runs):
        for name in ("with", "without"):
            seconds(f"rm -rf s && cp -r {name} s && sync")
            adding = seconds(f"cas -C s add ../{path} --name m")
            sizes[name] = stored("s") - stored(name)
            took = adding, best("cas -C s export m -o out", 1)
            times[name] = list(map(min, took, times.get(name, took)))
    for what, ours, alone in zip(("add", "export"), times["with"], times["without"], strict=True):
        report(f"  {what} with a base / without ({alone:.2f} s)", ours / alone, at_most=2)
    return 100 * sizes["with"] / Path(path).stat().st_size


def differences(options):
    for base, tuned, most in FINE_TUNES:
        print(tuned)
        with scratch(*(paths := list(map(downloaded, (base, tuned))))):
            report("  its cost / its file", _against_alone(options, [paths[0].name], paths[1].name), "%", at_most=most)


def training_run(options):
    python = os.environ.get("TORCH_PYTHON", sys.executable)
    run = made("run", lambda to: subprocess.run([python, HERE / "train.py", to], check=True))
    files = [f"run/checkpoint-{step}/model.safetensors" for step in range(50, 501, 50)]
    with scratch(run):
        seconds("cas init a && cas -C a add --base '' ../run --exclude '*.pt' && cas init b")
        for file in files:
            seconds(f"cas -C b add ../{file} --name m")
        report(
            f"ten checkpoints / the same with no base ({stored('a') / 1e6:.0f} MB)",
            stored("b") / stored("a"),
            at_most=0.5,
        )
        report("the third / its file", _against_alone(options, files[:2], files[2]), "%")
        seconds("cas init c && cas -C c add ../run/optimizer.pt")
        report("optimizer.pt, stored / its file", 100 * stored("c") / (run / "optimizer.pt").stat().st_size, "%")


def _joined(path):
    from safetensors.numpy import load_file, save_file

    names = "openai-community/gpt2", "google-bert/bert-base-cased", "distilbert/distilbert-base-uncased"
    save_file({f"{name}/{key}": each for name in names for key, each in load_file(downloaded(name)).items()}, path)


def large_model(options):
    """The first two were trained in float16 and saved as float32. The third has three models of full float32."""
    halves = map(downloaded, ("FacebookAI/xlm-roberta-base", "facebook/bart-large-cnn"))
    for path in (*halves, made("joined.safetensors", _joined)):
        print(f"{path.name}, {path.stat().st_size / 1e9:.2f} GB")
        times = race(path, {tool: TOOLS[tool] for tool in ("cas", "DVC", "Oxen")}, options.runs)
        for peer in list(times)[1:]:
            report(f"{peer} / cas", times[peer] / times["cas"], "x", at_least=2)
