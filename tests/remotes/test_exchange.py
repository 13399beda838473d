"""What a push sends, and what a clone then has."""

import os
import random
import shutil
from pathlib import Path

import pytest

import cas
from cas.errors import ConflictError, NotFoundError
from tests.everything import CRITERION, JUDGE, count, exported, fill, keep_even, view
from tests.remotes.inspecting import all_text, data_files, stored_bytes
from tests.support import example_id, plain_id, plain_pile, questions, read_rows, snapshot, write_rows


def noisy(count, seed=0):
    rng = random.Random(seed)
    return [{"question": rng.randbytes(100).hex(), "answer": str(n)} for n in range(count)]


def test_a_clone_is_the_same_store(store, url, small_files):
    fill(store, ".")
    store.add_remote("origin", url)
    store.push()
    clone = cas.clone(url, "clone")
    assert clone.access_log() == store.access_log()
    assert view(clone) == view(store)
    assert clone.compare("small", "large") == store.compare("small", "large")
    assert clone.judge("small", lambda _: 1 / 0, criterion=CRITERION, judge=JUDGE, same_judge=True).failures == []
    assert clone.derive(count, kind="count", inputs={"rows": "filter", "noise": "noise"}, outputs=["count.txt"]).hit
    assert clone.gc(delete=True, grace="0d", purge=True).released == []
    assert view(clone) == view(store)


def test_a_second_exchange_moves_nothing(store, folder, other):
    fill(store, ".")
    store.add_remote("origin", folder)
    store.push()
    (clone := other(folder)).pull()
    before, seen = snapshot(folder), store.describe("count")
    for again in (store.push, clone.push, store.pull, clone.pull):
        result = again()
        assert (result.objects, result.rows, result.sent, result.warnings) == (0, 0, 0, [])
        assert {change.status for change in result.refs} == {"unchanged"}
    assert snapshot(folder) == before
    assert store.describe("count") == seen


def test_only_new_rows_and_assignments_travel(store, folder, other):
    rows = noisy(3000)
    store.add(rows, name="d")
    store.split("d")
    store.add_remote("origin", folder)
    first = store.push()
    (clone := other(folder)).pull()
    edited = [{**row, "answer": "corrected"} if n % 100 == 0 else row for n, row in enumerate(rows)]
    random.Random(1).shuffle(edited)
    store.add(edited, name="d")
    store.split("d")
    pushed, pulled = store.push(), clone.pull()
    assert (first.rows, pushed.rows, pulled.rows) == (3000, 30, 30)
    assert pushed.sent < first.sent / 15 and pulled.received < first.sent / 10
    assert view(clone) == view(store)
    clone.add(edited[::2], name="half")  # a clone knows which of its rows are there, too
    assert clone.push().rows == 0


def test_shared_chunks_travel_once(store, folder):
    data = random.Random(0).randbytes(3 << 20)
    Path("a.bin").write_bytes(data)
    Path("b.bin").write_bytes(data[: 2 << 20] + b"another end")
    store.add_remote("origin", folder)
    store.add("a.bin")
    store.push()
    store.add("b.bin")
    assert store.push().sent < 2000
    assert exported(cas.clone(folder, "clone"), "b") == Path("b.bin").read_bytes()


SECRET = [{"question": f"patient {n} has a secret", "answer": "secret"} for n in range(40)]


def traces_of_secrets(folder):
    text, ids = all_text(folder), [example_id(row["question"], row["answer"]) for row in SECRET]
    ids += [plain_id(["input", row["question"]]) for row in SECRET]
    return b"secret" in text or any(id.encode() in text or bytes.fromhex(id)[:8] in text for id in ids)


@pytest.fixture
def mixed(store, folder):
    store.add([row for pair in zip(SECRET, questions(40), strict=True) for row in pair], name="raw")
    store.split("raw")
    store.add_remote("origin", folder)
    return store


def test_a_filtered_dataset_leaves_no_trace_of_dropped_rows(mixed, folder):
    mixed.add(questions(40), name="clean")
    mixed.push("origin", "clean")
    assert b"What comes after 39" in all_text(folder) and not traces_of_secrets(folder)
    clone = cas.clone(folder, "clone")
    exported(clone, "clean")  # never split itself, yet its test rows are known there for what they are
    assert [entry.action for entry in clone.access_log()] == ["push", "export"]
    mixed.push("origin", "raw")
    assert traces_of_secrets(folder)


def test_a_removed_version_stays_behind(mixed, folder):
    mixed.add(questions(40), name="raw")
    mixed.split("raw")
    mixed.rm("raw@{1}")
    mixed.push()
    assert not traces_of_secrets(folder)
    assert len(cas.clone(folder, "clone").log("raw")) == 1


def drop_secrets(space):
    space.outputs["clean.jsonl"].write_text("".join(space.inputs["rows"].read_text().splitlines(keepends=True)[1::2]))


def test_shallow_sends_the_records_of_inputs_but_not_their_rows(mixed, folder, cli):
    mixed.derive(drop_secrets, kind="clean", inputs={"rows": "raw"}, outputs=["clean.jsonl"])
    assert "--shallow leaves out: raw (dataset" in cli("push clean --dry-run").err
    assert os.listdir(folder) == []
    cli("push --shallow clean")
    assert b"has a secret" not in all_text(folder)
    clone = cas.clone(folder, "clone")
    assert read_rows(exported(clone, "clean")) == questions(40)
    assert [n["id"] for n in clone.describe("clean")["upstream"]] == [
        n["id"] for n in mixed.describe("clean")["upstream"]
    ]
    assert clone.fsck().ok
    with pytest.raises(NotFoundError, match="never pulled"):
        exported(clone, mixed.rev_parse("raw"))
    mixed.push("origin", "clean")
    clone.pull()
    assert exported(clone, mixed.rev_parse("raw")) == exported(mixed, "raw")


def test_a_model_takes_its_training_pile_along_and_no_other(store, folder):
    store.add(questions(60), name="d")
    store.split("d")
    store.derive(count, kind="model", inputs={"rows": "d:train"}, outputs=["count.txt"])
    store.add_remote("origin", folder)
    assert store.push("origin", "model").rows == len(store.dataset("d:train"))
    assert store.access_log() == []
    text = all_text(folder)
    for row in questions(60):
        assert (row["question"].encode() in text) == (plain_pile(plain_id(["input", row["question"]])) == "train")
    clone = cas.clone(folder, "clone")
    clone.add(questions(60), name="d")
    assert exported(clone, "d:test") == exported(store, "d:test") and clone.fsck().ok


def test_a_push_is_logged_once_and_logs_merge(store, folder, other):
    store.add(questions(60), name="d")
    tests = store.split("d").counts["test"]
    store.add_remote("origin", folder)
    store.push()
    store.push()
    assert [(e.action, e.purpose, e.test_rows) for e in store.access_log()] == [
        ("push", "push to origin", {"v1": tests})
    ]
    (clone := other(folder)).pull()
    for side, purpose in ((clone, "theirs"), (store, "ours")):
        side.dataset("d:test", purpose=purpose)
        side.push()
    for side in (clone, store):
        side.pull()
        assert [entry.purpose for entry in side.access_log()] == ["push to origin", "theirs", "ours"]


def test_labels_and_verdicts_of_both_sides_meet(store, folder, other):
    store.add_run([{**row, "out": "1"} for row in questions(6)], run="r", output="out")
    store.add_remote("origin", folder)
    store.push()
    (clone := other(folder)).pull()
    clone.judge("r", lambda trace: trace["output"] == trace["reference"], criterion=CRITERION, judge=JUDGE)
    trace = read_rows(exported(store, "r", records=True))[0]["id"]
    for side, who in ((store, "model a"), (clone, "model b")):
        side.label("r", [{"trace_id": trace, "outcome": "PASS"}], criterion=CRITERION, annotator=who)
        side.push()
    store.pull()
    pairs = store.pairs("r", purpose="a test")
    assert (len(pairs), len(pairs[0]["labels"]), pairs[0]["verdicts"][0]["outcome"]) == (6, 2, "PASS")


CONFLICTS = {
    "salt v1 means": lambda store: store.split("d", ratios=(0.8, 0.1, 0.1)),
    "another pile": lambda store: store.split("d", as_pile="test"),
    "another group": lambda store: store.split(
        store.add([{**r, "group_id": "g"} for r in questions(50)], name="e").ref
    ),
}


@pytest.mark.parametrize("cause", CONFLICTS)
def test_conflicting_splits_refuse_the_whole_exchange(store, folder, other, cause):
    store.add(questions(50), name="theirs")
    store.split("theirs")
    store.add(questions(5, start=900), name="innocent")
    store.add_remote("origin", folder)
    store.push()
    ours = other(folder)
    ours.add(questions(50), name="d")
    CONFLICTS[cause](ours)
    before = view(ours), ours.count_objects()[:4], snapshot(folder)
    for exchange in (ours.pull, ours.push):
        with pytest.raises(ConflictError, match=cause):
            exchange()
    assert (view(ours), ours.count_objects()[:4], snapshot(folder)) == before
    ours.pull("origin", "innocent")


def test_an_input_must_not_come_to_lie_in_two_piles(store, folder, other):
    def lock(side, answer, pile, **options):
        side.add([{"question": "same", "answer": answer}], name=answer)
        side.split(answer, by="example_id", as_pile=pile, **options)

    store.add_remote("origin", folder)
    lock(store, "a", "train")
    store.push()
    (follower := other(folder)).pull()
    lock(rival := other(folder), "b", "test")
    with pytest.raises(ConflictError, match="input"):
        rival.pull()
    lock(store, "c", "test", allow_shared_inputs=True)
    store.push()
    follower.pull()  # its author allowed it
    assert view(follower) == view(store)


def test_derive_takes_a_hit_from_a_remote(store, url, other, cli, monkeypatch):
    line = "derive --in rows=d --out out.txt -- sh -c 'date +%N >out.txt'"
    store.add(write_rows("d.jsonl", questions(9)))
    store.add_remote("origin", url)
    cli(line)
    store.push()
    built = Path("out.txt").read_text()
    monkeypatch.chdir((colleague := other(url)).path.parent)
    colleague.add(questions(9), name="other")
    colleague.add(shutil.copy(store.path.parent / "d.jsonl", "."))
    assert "reused out.txt from origin" in cli(line).err
    assert Path("out.txt").read_text() == built and colleague.fsck().ok
    assert colleague.describe("step")["builds"] == store.describe("step")["builds"]
    monkeypatch.chdir((loner := other(url)).path.parent)
    loner.add(shutil.copy(store.path.parent / "d.jsonl", "."))
    assert "built" in cli(line.replace("derive", "derive --no-remote")).err
    assert Path("out.txt").read_text() != built


def test_an_absent_remote_costs_derive_only_a_rebuild(store, folder, cli):
    store.add_remote("origin", folder)
    folder.rmdir()
    said = cli("derive --out out.txt -- touch out.txt").err
    assert "cannot take a build from origin" in said and "built out.txt" in said


@pytest.mark.parametrize(("label", "is_hit"), [(None, False), ("2027-01-01", True)])
def test_pins_that_merely_have_one_number_give_no_hit(store, folder, other, label, is_hit):
    store.add_remote("origin", folder)
    for side in (store, other(folder)):
        side.bump_source("events", label)
        side.add(questions(4), name="d")
        side.pull()
        hit = side.derive(keep_even, kind="k", inputs={"rows": "d"}, outputs=["even.jsonl"], sources=["events"]).hit
        side.push()
    assert hit == is_hit


def test_pins_move_only_forward(store, folder, other):
    store.add_remote("origin", folder)
    store.bump_source("events", "monday")
    store.push()
    (clone := other(folder)).pull()
    store.bump_source("events", "tuesday")
    store.push()
    clone.bump_source("events", "wednesday")
    clone.pull()
    assert [pin.version for pin in clone.sources("events")] == ["monday", "tuesday", "wednesday"]
    clone.push()
    store.pull()
    assert store.sources() == clone.sources()
    assert clone.bump_source("events").version == clone.sources()[0].version


def test_a_rebuild_replaces_a_build_but_a_rival_does_not(store, folder, other):
    def build(side, **options):
        side.derive(["sh", "-c", "date +%N >o"], kind="k", outputs=["o"], copy_to=None, remote=False, **options)

    store.add_remote("origin", folder)
    build(store)
    store.push()
    (clone := other(folder)).pull()
    build(store, force=True)
    store.push()
    clone.pull()
    assert exported(clone, "k") == exported(store, "k")
    build(rival := other(folder))
    own = exported(rival, "k")
    with pytest.raises(ConflictError, match="k has diverged"):
        rival.pull()
    assert exported(rival, "k") == own
    rival.pull("origin", "k", force=True)
    assert exported(rival, rival.log("k")[-1]) == own
    assert exported(rival, "k") == exported(store, "k")


def test_a_folder_takes_the_permissions_of_its_root(store, folder):
    folder.chmod(0o2770)
    store.add(questions(5), name="d")
    store.add_remote("origin", folder)
    old = os.umask(0o077)
    try:
        store.push()
    finally:
        os.umask(old)
    assert {path.stat().st_mode & 0o777 for path in folder.rglob("*")} == {0o770, 0o660}
    assert stored_bytes(folder) < 3000 and len(data_files(folder)) == 3


def test_a_run_that_was_joined_to_another_run(store, folder):
    store.add(questions(6), name="d")
    for run, against in (("first", "d"), ("second", "first")):
        store.add_run([{**row, "out": run} for row in questions(6)], run=run, output="out", against=against)
    store.add_remote("origin", folder)
    store.push()
    assert view(cas.clone(folder, "clone")) == view(store)


def test_shallow_never_falls_back_on_an_earlier_version(mixed, folder):
    mixed.add(questions(40), name="raw")
    mixed.push("origin", "raw", shallow=True)
    mixed.archive("raw@{0}", remote="origin")
    mixed.push("origin", "raw", shallow=True)
    assert b"has a secret" not in all_text(folder)


@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize("options", [{}, {"by": "example_id"}, {"as_pile": "test"}])
def test_just_the_assignments_of_what_goes_arrive(store, folder, other, others, options):
    rows = [{"input": f"question {number}"} for number in range(60 + others)]
    for name, part in (("d", rows[:60]), ("private", rows[50:])):
        store.add(part, name=name)
        store.split(name, **options)
    store.add_remote("origin", folder)
    store.push(refs="d")
    (clone := other(folder)).pull()
    assert clone.describe("refs/splits/v1")["examples"] == 60
    assert (clone.split("d", dry_run=True).new, clone.fsck().ok) == (0, True)
    assert clone.split("d", dry_run=True).piles == store.split("d", dry_run=True).piles


def test_a_pile_goes_alone_under_the_ref_that_the_hint_gives(store, folder, other, cli):
    store.add(noisy(100), name="d")
    counts = store.split("d").counts
    store.add_remote("origin", folder)
    assert "cas update-ref d-train d:train, and push d-train" in cli("push origin d:train", status=128).err
    cli("update-ref d-train d:train")
    assert store.push(refs="d-train").rows == counts["train"]
    (clone := other(folder)).pull()
    assert list(clone.dataset("d-train")) == list(store.dataset("d:train"))
    assert clone.count_objects().rows == counts["train"]


def test_an_archived_run_takes_its_new_files(store, folder, other):
    store.add_run([{"input": "a", "out": "x"}], run="r", output="out")
    store.add_remote("origin", folder)
    store.push()
    (clone := other(folder)).pull()
    clone.archive("r")
    store.add_run([{"input": "b", "out": "y"}], run="r", output="out")
    store.push()
    clone.pull()
    assert [file["traces"] for file in clone.describe("r")["imports"]] == [1, 1]
