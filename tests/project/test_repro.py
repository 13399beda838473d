import os
import shutil
from pathlib import Path

import cas
from tests.support import problems, snapshot, write, write_rows


def actions(cli, line="repro model"):
    return {step["ref"]: step["action"] for step in cli(f"{line} --json").json}


def stale(cli):
    return {step["ref"]: "; ".join(step["reasons"]) for step in cli("status --json").json["steps"]}


def append(path, text="# edited\n"):
    write({path: Path(path).read_text() + text})


def test_only_what_is_stale_is_built(cli, git, pipeline):
    before = snapshot()
    assert actions(cli) == {"few": "fresh", "model": "fresh"} and stale(cli) == {}
    assert snapshot() == before
    append("train.py")
    assert stale(cli) == {"model": "code train.py changed"}
    assert actions(cli, "repro model -n") == {"few": "fresh", "model": "build"}
    assert actions(cli) == {"few": "fresh", "model": "built"}
    write_rows("data.jsonl", problems(30, seed=1))
    assert stale(cli) == {"few": "data.jsonl has changed", "model": "few is stale"}
    assert actions(cli) == {"few": "built", "model": "built"}
    cli("status --exit-code")
    git("checkout -q .")
    assert actions(cli) == {"few": "reused", "model": "reused"}
    assert git("status --porcelain") == "" and Path("data.jsonl").read_text() == cli("export data").data.decode()


def test_set_reaches_any_step_and_stays(cli, pipeline):
    assert actions(cli, "repro model --set n=5") == {"few": "built", "model": "built"}
    assert actions(cli, "repro model.bin --set model:lr=2") == {"few": "fresh", "model": "built"}
    assert len(Path("few.jsonl").read_text().splitlines()) == 5 and " 2 " in Path("model.bin").read_text()
    assert actions(cli) == {"few": "fresh", "model": "fresh"}
    assert "lr, n" in cli("repro model --set nope=1", status=129).hint


def test_steps_that_are_chained_by_paths_in_a_subfolder(cli, git, monkeypatch):
    write({"sub/raw.txt": "b\na\n", "sub/count.sh": "wc -l <sorted.txt >n.txt"})
    monkeypatch.chdir("sub")
    cli("track raw.txt")
    cli("derive --name sorted --in x=./raw.txt --out sorted.txt -- sort {x} -o sorted.txt")
    cli("derive --name n --code sorted.txt --out n.txt -- sh count.sh")
    cli("derive --name twice --in n=./n.txt --out twice.txt -- sh -c", "cat {n} {n} >twice.txt")
    monkeypatch.chdir("..")
    assert set(actions(cli, "repro twice").values()) == {"fresh"}
    append("sub/raw.txt", "c\n")
    assert list(stale(cli)) == ["sorted", "n", "twice"]
    assert actions(cli, "repro twice") == {"sorted": "built", "n": "built", "twice": "built"}
    assert Path("sub/twice.txt").read_text() == "3\n3\n"
    cli("status --exit-code")


def test_filters_queries_and_piles(cli, git):
    cli("track", write_rows("d.jsonl", problems(60)))
    cli("add", write_rows("bench/a.jsonl", problems(5)))
    cli("filter d --name clean --without bench/* --sample 50")
    cli("split clean")
    cli("query --name loud", 'select upper(question) as question, answer from "clean:train"')
    cli("filter loud --name loud2 --dedupe")
    cli("filter loud2 --name loud2 --sample 4")
    assert set(actions(cli, "repro loud").values()) == {"fresh"} and stale(cli) == {}
    cli("add", write_rows("bench/b.jsonl", problems(30)))
    assert actions(cli, "repro loud") == {"clean": "built", "loud": "built"}
    assert len(cli("export clean").rows) == 30
    assert actions(cli, "repro clean --set sample=7") == {"clean": "built"} and len(cli("export clean").rows) == 7
    cli("repro --exact loud")


def test_outside_reads_pins_and_old_versions(cli, tmp_path):
    write({tmp_path / "outside.txt": "one"})
    for count in (3, 4):
        cli("add", write_rows("d.jsonl", problems(count)))
    cli("source bump events")
    cli("derive --name s --source events --in d=d@{1} --out o -- sh -c", f"cat {{d}} {tmp_path}/outside.txt >o")
    cli("add", write_rows("d.jsonl", problems(5)))
    assert stale(cli) == {}
    write({tmp_path / "outside.txt": "two"})
    assert "outside.txt, which has changed" in stale(cli)["s"]
    cli("source bump events")
    assert "source events changed" in stale(cli)["s"]
    cli("repro s")
    assert Path("o").read_text().count("\n") == 3


def test_a_function_is_checked_and_never_called(cli, store):
    write({"job.py": "def run(space):\n    space.outputs['o'].write_text(space.inputs['d'].read_text())\n"})
    store.add(problems(3), name="d")
    script = "import cas, job; cas.open().derive(job.run, kind='f', outputs=['o'], inputs={'d': 'd'})"
    assert os.system(f'{cas.derivations.interpreter.Interpreter.label} -c "{script}"') == 0
    cli("derive --name after --in x=f --out n -- cp {x} n")
    assert actions(cli, "repro after") == {"f": "fresh", "after": "fresh"}
    store.add(problems(4), name="d")
    assert "cannot call its function" in cli("repro after", status=128).err
    append("job.py")
    assert "job.py changed" in stale(cli)["f"]


def test_exact_replays_what_is_stored_and_changes_nothing(cli, pipeline):
    write({"train.py": "raise SystemExit(1)"})
    cli("add", write_rows("data.jsonl", problems(3)))
    log, lock = cli("log model").out, Path("cas.lock").read_text()
    assert (
        cli("repro --exact model --json").json["same"] and cli("repro --exact few").out == "few.jsonl: the same bytes"
    )
    assert (cli("log model").out, Path("cas.lock").read_text()) == (log, lock)
    cli("derive --name noisy --out n -- sh -c", "date +%N >n")
    before = Path("n").read_text()
    ids = cli("repro --exact noisy --json", status=1).json["outputs"]["n"]
    assert (
        Path("n").read_text() == before == cli("export noisy").data.decode() != cli("export", ids["now"]).data.decode()
    )
    cli("archive noisy")
    assert cli("gc --json").json["rebuildable"] == []


def test_another_persons_command_needs_consent_and_a_hit_does_not(cli, pipeline, monkeypatch):
    monkeypatch.setenv("CAS_USER", "bob")
    os.remove("few.jsonl")
    assert actions(cli) == {"few": "reused", "model": "fresh"}
    append("prepare.py")
    for line in ("repro model", "repro --exact few"):
        assert "ada's command: python prepare.py" in cli(line, status=128).err
    shown = []
    cas.open().repro("few", consent=lambda proposal: shown.append(proposal.ref) or True)
    assert shown == ["few"] and "ada's command" in cli("repro model --yes").err


def test_status_does_not_run_a_python_that_came_with_the_project(cli, git, monkeypatch, tmp_path):
    write(
        {
            "bin/python": f'#!/bin/sh\ntouch {tmp_path}/ran\nexec {shutil.which("python3")} "$@"\n',
            "s.py": "import os; open('o', 'w')",
        }
    )
    cli("derive --name s --out o -- bin/python s.py")
    git.commit()
    os.remove(tmp_path / "ran")
    monkeypatch.setenv("CAS_USER", "bob")
    assert cli("status --json").json["steps"][0]["state"] == "unknown"
    cli("repro s", status=128)
    assert not (tmp_path / "ran").exists()


def test_derive_keeps_the_entries_of_its_inputs_and_outputs(cli, git):
    write({"raw.txt": "one", "out/other.txt": "o"})
    line = "derive --name s --in x=./raw.txt --out out/copy.txt -- cp {x} out/copy.txt"
    cli(line)
    cli("track raw.txt out")
    write({"raw.txt": "two"})
    cli(line)
    cli("status --exit-code")
    assert cli("export out:copy.txt").out == cli("export raw").out == "two"
