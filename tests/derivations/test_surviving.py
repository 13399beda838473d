"""Steps that fail, are killed, or leave odd things behind."""

import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import CAS, write

TRAIN = """#!/bin/sh
mkdir -p ck
[ -f ck/half ] || { cat $1 >ck/half; exit 3; }
echo done >ck/end
"""


def kept_folder(text):
    return Path(re.search(r"kept: (\S+)", text)[1])


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def running_in(folder):
    found = []
    for process in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            found += [process] * os.readlink(f"/proc/{process}/cwd").startswith(str(folder))
    return found


def test_a_failed_step_resumes_in_its_folder(cli, away):
    write({"t": TRAIN, away / "a": "1"})
    line = f"derive --kind m --out ck --json FLAGS -- ./t {away}/a"
    first = kept_folder(cli(line.replace("FLAGS", ""), status=128).hint)
    assert (first / "ck/half").read_text() == "1"
    afresh = cli(line.replace("FLAGS", ""), status=128)
    assert f"{first}; --resume" in afresh.err
    assert "other code, settings or inputs" in cli(line.replace("FLAGS", "--resume --set a=1"), status=128).err
    assert not cli(line.replace("FLAGS", "--resume")).json["hit"]
    assert sorted(os.listdir("ck")) == ["end", "half"]
    assert first.exists() and not kept_folder(afresh.hint).parent.exists()
    assert cli(line.replace("FLAGS", "--resume")).json["hit"]
    write({away / "a": "2"})  # only the first attempt read it
    assert "which has changed" in cli(line.replace("FLAGS", ""), status=128).err


def test_a_function_resumes_too(store):
    def step(space):
        if not (mark := space.folder / "mark").exists():
            mark.write_text("half")
            raise KeyError
        mark.rename(space.outputs["o"])

    with pytest.raises(KeyError) as raised:
        store.derive(step, kind="m", outputs=["o"])
    assert (kept_folder(raised.value.__notes__[0]) / "mark").exists()
    assert store.cat_file(store.derive(step, kind="m", outputs=["o"], resume=True).outputs["o"]).read() == b"half"


def test_gc_lists_kept_folders_and_takes_them_after_the_grace_period(cli):
    folder = kept_folder(cli("derive --out o -- sh -c 'mkdir d; echo x >d/f; chmod 0 d; false'", status=128).hint)
    assert f"{folder}: step, ada" in cli("gc --delete").out
    assert [(each["path"], each["kept"]) for each in cli("gc --grace 0d --json").json["step_folders"]] == [
        (str(folder), None)
    ]
    assert folder.exists()
    cli("gc --grace 0d --delete")
    assert not folder.parent.exists() and cli("gc --json").json["step_folders"] == []


@pytest.mark.parametrize("whole_group", [False, True])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_stops_everything_and_keeps_the_folder(store, cli, tmp_path, number, whole_group):
    script = "[ -f half ] && exec mv half o; trap 'exit 0' INT TERM; echo x >o; sleep 99 & echo x >half; wait"
    job = subprocess.Popen([*CAS, "derive", "--out", "o", "--", "sh", "-c", script], start_new_session=True)
    wait_for(lambda: list(tmp_path.glob("tmp/*/step/half")))
    assert store.gc(delete=True, grace="0d").step_folders == []  # it is running
    (os.killpg if whole_group else os.kill)(job.pid, number)
    assert job.wait(30) in (128 + number, -number)
    wait_for(lambda: not running_in(tmp_path / "tmp"))
    assert store.ls() == [] and len(store.gc().step_folders) == 1
    assert "resuming in" in cli("derive --out o --resume -- sh -c", script).err


def test_a_closed_pipe_ends_it(store, tmp_path):
    line = f"{' '.join(CAS)} derive --out o -- sh -c 'sleep 99 & yes' 2>&1 | head -2"
    subprocess.run(line, shell=True, timeout=30, capture_output=True)
    assert not running_in(tmp_path / "tmp") and store.ls() == []


def test_what_a_command_leaves_running(cli, tmp_path):
    cli("derive --out o -- sh -c '(sleep 0.3; echo late >>o) & echo early >o'")
    assert Path("o").read_text() == "early\nlate\n"
    assert "stopped sleep" in cli("derive --out o -- sh -c 'setsid sleep 99 & echo >o'").err
    assert "still writing" in cli("derive --out o -- sh -c 'sleep 99 >o &'", status=128).err
    assert not running_in(tmp_path / "tmp")


def test_no_link_or_mode_costs_a_build(cli, tmp_path):
    script = """mkdir -p ck/1 ck/shut; echo w >ck/1/w; echo s >ck/shut/s; ln -s 1 ck/latest; ln -s 1/w ck/best
    ln -s gone ck/broken; ln -s self ck/self; ln -s .. ck/1/up; ln -s /tmp ck/far; mkfifo ck/pipe
    chmod 0 ck/shut"""
    assert len(cli("derive --out ck --json -- sh -c", script).json["warnings"]) == 6
    assert sorted(str(path) for path in Path("ck").rglob("*") if path.is_file()) == [
        "ck/1/w",
        "ck/best",
        "ck/latest/w",
        "ck/shut/s",
    ]
    assert not list(tmp_path.glob("tmp/*"))


def test_an_executable_output_stays_so(cli):
    line = "derive --kind b --out tool -- sh -c 'echo \"echo hi\" >tool; chmod +x tool'"
    for _ in ("a build", "a hit"):
        cli(line)
        assert os.access("tool", os.X_OK)
        os.chmod("tool", 0o644)
    cli("export b -o copy")
    cli("derive --in t=b --out said -- sh -c './{t} >said'")
    assert os.access("copy", os.X_OK) and Path("said").read_text() == "hi\n"
