"""A real Trainer on distilgpt2 under `derive`: killed, resumed, and then a hit. It needs the Hub.

Run it as `python -m tests.soak.trainer PYTHON`, where PYTHON has torch, transformers, accelerate and datasets.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import CAS, questions, write, write_rows

TRAIN = """
import os, sys, datasets, transformers as t
from transformers.trainer_utils import get_last_checkpoint

base, rows = sys.argv[1:]
tokenizer = t.AutoTokenizer.from_pretrained(base)
tokenizer.pad_token = tokenizer.eos_token
data = datasets.load_dataset("json", data_files=rows, split="train")
data = data.map(lambda row: tokenizer(row["question"] + " " + row["answer"]), remove_columns=data.column_names)
arguments = t.TrainingArguments(
    "work", max_steps=12, save_steps=4, save_total_limit=2, per_device_train_batch_size=4, dataloader_num_workers=2,
    use_cpu=True, disable_tqdm=True, logging_steps=1,
)
model, collator = t.AutoModelForCausalLM.from_pretrained(base), t.DataCollatorForLanguageModeling(tokenizer, mlm=False)
trainer = t.Trainer(model, arguments, train_dataset=data, data_collator=collator)
checkpoint = get_last_checkpoint("work") if os.path.isdir("work") else None
print("starting from", checkpoint, flush=True)
trainer.train(resume_from_checkpoint=checkpoint)
trainer.save_model("model")
"""


def cas(*words, status=0):
    done = subprocess.run([*CAS, *words], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr[-3000:]
    return done


def left_running(scratch):
    links = (subprocess.getoutput(f"readlink /proc/{name}/cwd") for name in os.listdir("/proc") if name.isdigit())
    return [link for link in links if link.startswith(scratch)]


def survive(name, launcher, number, scratch):
    step = ["derive", "--name", name, "--kind", "model", "--out", "model", "--json", "--in", "rows=d:train"]
    step += ["--in", "base=hf://distilbert/distilgpt2"]
    command = ["--", *launcher, "train.py", "{base}", "{rows}"]
    with open("first.log", "w") as log:
        job = subprocess.Popen([*CAS, *step, *command], stderr=log, start_new_session=True)
    while not list(Path(scratch).glob("*/step/work/checkpoint-4/trainer_state.json")):
        assert job.poll() is None, Path("first.log").read_text()[-3000:]
        time.sleep(0.1)
    started = time.monotonic()
    (os.kill if number == signal.SIGKILL else os.killpg)(job.pid, number)
    job.wait()
    while left_running(scratch):
        assert time.monotonic() - started < 20
    print(f"{name}: {number.name} stopped everything in {time.monotonic() - started:.1f} s")
    resumed = cas(*step, "--resume", *command)
    assert "starting from work/checkpoint-4" in resumed.stderr, resumed.stderr[-3000:]
    assert json.loads(resumed.stdout)["warnings"] == [], resumed.stdout
    started = time.monotonic()
    again = json.loads(cas(*step, *command).stdout)
    assert again["hit"], again["reasons"]
    print(f"{name}: resumed from checkpoint-4, then a hit in {time.monotonic() - started:.1f} s")
    assert not list(Path(scratch).glob("cas-step-*")) and not left_running(scratch)


def main(python):
    with tempfile.TemporaryDirectory() as top:
        os.mkdir(scratch := f"{top}/tmp")
        os.mkdir(f"{top}/project")
        os.chdir(f"{top}/project")
        os.environ |= {"TMPDIR": scratch, "HF_HOME": f"{top}/hf", "HF_DATASETS_OFFLINE": "1"}
        write({"train.py": TRAIN})
        cas("add", write_rows("d.jsonl", questions(400)))
        cas("split", "d")
        survive("plain", [python], signal.SIGKILL, scratch)
        torchrun = [str(Path(python).with_name("torchrun")), "--standalone", "--nproc-per-node", "2"]
        survive("torchrun", torchrun, signal.SIGINT, scratch)
        print(cas("describe", "torchrun").stdout)


if __name__ == "__main__":
    main(sys.argv[1])
