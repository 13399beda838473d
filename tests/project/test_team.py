import os
from pathlib import Path

import pytest

from cas.formats.lockfile import read_lock
from tests.project.test_repro import actions
from tests.support import problems, read_rows, write, write_rows


def test_branches_a_merge_an_old_commit_and_ci(cli, git, pipeline, monkeypatch, project):
    cli("remote add origin ../remote")
    for name, seed in (("a", 1), ("b", 2), ("c", 3)):
        cli("track", write_rows(f"sets/{name}.jsonl", problems(1500, seed)))
    cli("split sets/b")
    last_month = git.commit()
    assert len(cli("status --json --exit-code", status=1).json["unpushed"]) == 6
    cli("push")
    cli("status --exit-code")
    old_model = Path("model.bin").read_text()

    for branch, name, line in (("one", "a", "repro model --set n=20"), ("two", "b", "status")):
        git(f"checkout -q -b {branch} main")
        cli("checkout")
        cli("add", write_rows(f"sets/{name}.jsonl", problems(1600, "_ab".index(name))))
        cli("track", write_rows(f"sets/new-{branch}.jsonl", problems(3, len(branch))))
        cli(line)
        git.commit()
        cli("push")
    assert Path("model.bin").read_text() == old_model
    git("checkout -q main && git merge -q one && git merge -q two -m merge")
    cli("checkout")
    cli("status --exit-code")
    assert [len(read_rows(f"sets/{name}.jsonl")) for name in "abc"] == [1600, 1600, 1500]
    new_model = Path("model.bin").read_text()

    git("clone -q . ../reader")
    monkeypatch.chdir("../reader")
    git(f"checkout -q {last_month}")
    received = cli("checkout sets/b.jsonl --json").json["received"]
    assert os.listdir("sets") == ["b.jsonl"] and len(read_rows("sets/b.jsonl")) == 1500
    assert received < sum(path.stat().st_size for path in Path("../remote/data").iterdir()) * 0.7
    assert [line.split()[0] for line in cli("ls").out.splitlines() if "splits" not in line] == ["sets/b"]
    assert (
        cli("export sets/b:train").rows
        == cli(f"-C {project} export", f"{cli('-C ../reader rev-parse sets/b').out}:train").rows
    )

    monkeypatch.setenv("CAS_USER", "ci")
    for number, (commit, model) in enumerate((("main", new_model), (last_month, old_model))):
        monkeypatch.chdir(project)
        git(f"clone -q . ../ci{number}")
        monkeypatch.chdir(f"../ci{number}")
        git(f"checkout -q {commit}")
        if number:
            cli("checkout")
        assert set(actions(cli).values()) <= {"fresh", "reused"}
        assert Path("model.bin").read_text() == model and git("status --porcelain") == ""
        assert cli("repro --exact model --yes --json").json["same"]
        cli("fsck")


@pytest.fixture
def colleague(cli, git, pipeline, monkeypatch):
    cli("remote add origin ../remote")
    cli("push")
    git.commit()
    git("clone -q . ../bob")
    with monkeypatch.context() as patch:
        patch.chdir("../bob")
        patch.setenv("CAS_USER", "bob")
        cli("checkout")
        write_rows("data.jsonl", problems(20, seed=5))
        cli("repro model --yes")
        git.commit()
        cli("push")


def test_two_clones_change_one_dataset_and_both_push(cli, git, colleague):
    write_rows("data.jsonl", problems(25, seed=6))
    cli("repro model")
    git.commit()
    assert "stays at" in cli("push").err
    cli("pull")
    assert len(cli("export data").rows) == 25
    cli("status --exit-code")
    git("pull -q --no-rebase ../bob main", status=1)
    assert "merge conflict" in cli("checkout", status=128).err
    git("checkout -q --theirs cas.lock")
    cli("checkout")
    assert len(read_rows("data.jsonl")) == 20 and set(actions(cli).values()) <= {"fresh", "reused"}


def test_an_unpushed_version_is_named(cli, git, colleague, monkeypatch):
    cli("add", write_rows("data.jsonl", problems(7)))
    git.commit()
    git("clone -q . ../late")
    monkeypatch.chdir("../late")
    assert "cas push" in cli("checkout", status=128).hint and not os.path.exists("model.bin")


def test_a_diverged_ref_can_be_looked_at(cli, monkeypatch):
    cli("add", write_rows("d.jsonl", problems(10)))
    cli("remote add origin ../remote")
    cli("push")
    cli("clone ../remote ../other")
    cli("add", write_rows("d.jsonl", problems(12)))
    cli("push")
    monkeypatch.chdir("../other")
    cli("add", write_rows("d.jsonl", problems(9)))
    assert "cas diff d origin/d" in cli("push", status=128).hint
    assert cli("diff d origin/d --json").json["added"] == 3
    assert [len(cli("export", name).rows) for name in ("origin/d@{1}", "origin/d", "d")] == [10, 12, 9]
    assert len(cli("log origin/d --json").json) == 2
    cli("export origin/nope", status=128)


def test_pull_and_clone_take_ids_versions_piles_and_patterns(cli, monkeypatch, project):
    first = cli("add", write_rows("d.jsonl", problems(30))).out
    cli("add", write_rows("d.jsonl", problems(40, seed=1)))
    train = cli("split d --json").json["counts"]["train"]
    for name in ("bench/a", "bench/b"):
        cli("add", write_rows(f"{name}.jsonl", problems(3, len(name) + ord(name[-1]))))
    cli("remote add origin ../remote")
    cli("push")
    cases = [(first[:10], first, 30), ("d@{1}", "d", 30), ("d:train", "d:train", train), ("bench/*", "bench/b", 3)]
    for number, (asked, name, rows) in enumerate(cases):
        monkeypatch.chdir(project)
        cli("clone ../remote", f"../c{number}", asked)
        monkeypatch.chdir(f"../c{number}")
        cli("gc --delete --grace 0d")
        assert len(cli("export", name).rows) == rows
        cli("export d:test --purpose p", status=128)
        cli("fsck")
        cli("pull d")
        assert len(cli("export d").rows) == 40


def test_a_pull_request_gets_counts_samples_and_metrics_but_no_test_row(cli, git, pipeline, monkeypatch):
    cli("split data")
    cli("remote add origin ../remote")
    git.commit()
    git("checkout -q -b change")
    rows = [{**row, "answer": "```|"} for row in problems(30)] + problems(30, seed=9)
    write_rows("data.jsonl", rows)
    cli("repro model --set n=12")
    git.commit()
    cli("push")
    git("clone -q . ../ci")
    monkeypatch.chdir("../ci")
    report = cli("diff --git origin/main...HEAD --format markdown").out
    assert "| data.jsonl | 30 → 60 |" in report and "30 added, 30 changed reference" in report and "| size |" in report
    assert "````diff" in report and "held back" in report and cli("access-log --json").json[-1]["action"] == "push"
    changes = cli("diff --git origin/main..HEAD --json").json
    cli("checkout")
    tests = cli("export data:test --purpose checking").rows
    assert changes[0]["held_back"] == len(tests) and not any(row["question"] in report for row in tests)
    assert read_lock(Path.cwd()).entries["data.jsonl"].rows == 60
    assert cli("diff --git HEAD --exit-code").out == ""


@pytest.fixture
def two_branches(cli, git, pipeline):
    """`exp` has other settings for an untracked step, and its score is committed to git."""
    cli("derive --name score --in m=model:model.bin --out score.txt -- cp {m} score.txt")
    cli("remote add origin ../remote")
    git.commit()
    git("checkout -qb exp")
    cli("repro score --set n=20")
    git.commit()
    cli("push")
    git("checkout -q main")


def test_repro_has_the_settings_of_this_branch_without_a_checkout(cli, git, two_branches):
    for branch in ("main", "exp", "main"):
        git(f"checkout -q {branch}")
        assert set(actions(cli, "repro score").values()) <= {"fresh", "reused"}
        assert git("status --porcelain") == "" and Path("model.bin").read_text() == Path("score.txt").read_text()


def test_a_worktree_that_shares_the_store_keeps_its_own_steps(cli, git, two_branches):
    cli("checkout")
    git("worktree add -q wt exp")
    cli("-C wt checkout")
    os.chdir("..")
    cli("repro score")
    assert git("status --porcelain -uno") == ""


def test_a_clone_reproduces_an_untracked_step_of_its_own_branch(cli, git, two_branches, monkeypatch):
    git("clone -q . ../ci")
    monkeypatch.chdir("../ci")
    monkeypatch.setenv("CAS_USER", "ci")
    assert set(actions(cli, "repro score -n").values()) == {"fresh"}
    assert set(actions(cli, "repro score").values()) <= {"fresh", "reused"} and git("status --porcelain") == ""
    cli("repro score --set n=3 --yes")
    assert "score.txt" in git("status --porcelain")


def test_an_archived_step_that_the_lock_names_can_be_stale(cli, pipeline):
    cli("archive model")
    write({"train.py": "changed"})
    assert [step["ref"] for step in cli("status --json").json["steps"]] == ["model"]


def test_no_sample_comes_from_a_step_that_read_test_rows(cli, git, pipeline):
    cli("split data")
    cli(
        "derive --name loud --in d=data:test --purpose p --out loud.jsonl -- sh -c", "sed 's/If/Q: If/' {d} >loud.jsonl"
    )
    cli("track loud.jsonl")
    [change] = cli("diff --git HEAD --json").json
    assert change["samples"] == [] and change["held_back"] == change["new"]["rows"]
