"""What a version exports, what is upstream of it and what audit says of it never change."""

import io
import json
import os
import struct
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import cas
from cas.errors import ConflictError
from tests.everything import exported
from tests.support import THOROUGH, questions, read_rows, write_rows

BENCH, CLEAN = questions(8, start=900), questions(40)


def backwards(path):
    return [{**row, "question": row["question"][::-1]} for row in read_rows(path)]


def unchanged(space):
    space.outputs["out.jsonl"].write_bytes(space.inputs["x"].read_bytes())


def counted(space):
    space.outputs["out.jsonl"].write_text(json.dumps({"input": len(space.inputs["x"].read_bytes()) % 3}) + "\n")


def noisy(space):
    space.outputs["out.jsonl"].write_text(json.dumps({"input": os.urandom(8).hex()}) + "\n")


def step(store, work, name, **options):
    return store.derive(work, kind="k", name=name, outputs=["out.jsonl"], **options)


def upstream(store, name):
    nodes = store.describe(name)["upstream"]
    return [(n["id"], n.get("build"), [(e["role"], e["id"], e.get("build")) for e in n["edges"]]) for n in nodes]


def builds_above(store, name):
    return {build for _, build, _ in upstream(store, name) if build}


def verdict(store, name):
    return store.audit(name, against="bench").verdict


@pytest.fixture
def bench(store):
    store.add(BENCH, name="bench")
    return store


class Team(RuleBasedStateMachine):
    """Two stores and a remote. Each version is held to what it was like when it was first seen."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.stores = [cas.init(Path(self.folder.name, name)) for name in "ab"]
        self.facts = {}
        for store in self.stores:
            store.add_remote("origin", Path(self.folder.name, "remote"))
            store.add(BENCH, name="bench")

    def teardown(self):
        assert [store.fsck().faults for store in self.stores] == [[], []]
        self.folder.cleanup()

    def versions(self, store):
        current = (version for version in store.ls() if version.kind != "split-set")
        return [version for each in current for version in store.log(each) if not version.removed]

    def pick(self, data):
        store = data.draw(st.sampled_from(self.stores))
        return store, data.draw(st.sampled_from(self.versions(store)))

    @rule(
        side=st.sampled_from([0, 1]),
        ref=st.sampled_from("ab"),
        rows=st.sampled_from([CLEAN[:2], CLEAN[:3], BENCH[:2], [{"input": 0}]]),
    )
    def add(self, side, ref, rows):
        added = self.stores[side].add(
            io.BytesIO(b"".join(json.dumps(row).encode() + b"\n" for row in rows)), name=ref, input=next(iter(rows[0]))
        )
        assert read_rows(exported(self.stores[side], added)) == rows

    @rule(
        data=st.data(),
        work=st.sampled_from([unchanged, counted, noisy]),
        ref=st.sampled_from("xyz"),
        mode=st.sampled_from([{}, {"force": True}, {"sources": ["unpinned"]}]),
        by_path=st.booleans(),
        reads_bench=st.booleans(),
    )
    def derive(self, data, work, ref, mode, by_path, reads_bench):
        store, version = self.pick(data)
        if by_path:
            store.export(version, path := Path(self.folder.name, "out.jsonl"), overwrite=True)
        inputs = {"x": path if by_path else version, **({"b": "bench"} if reads_bench else {})}
        derived = step(store, work, ref, inputs=inputs, **mode)
        assert store.log(ref)[0].build == derived.build
        if not derived.hit and not by_path:
            assert version.subject in {build or id for id, build, _ in upstream(store, derived)}
            is_given = (reads_bench and work is not unchanged) or verdict(store, version) == "SEEN"
            assert verdict(store, derived) in ({"SEEN", "UNKNOWN"} if is_given else {"NOT FOUND", "UNKNOWN"})

    @rule(data=st.data(), ref=st.sampled_from(["prod", "x"]))
    def release(self, data, ref):
        store, version = self.pick(data)
        store.update_ref(ref, version)
        assert (exported(store, ref), upstream(store, ref)) == (exported(store, version), upstream(store, version))

    @rule(data=st.data())
    def predict(self, data):
        store, version = self.pick(data)
        store.add_prediction(version, inputs={"x": data.draw(st.sampled_from(self.versions(store)))}, value=1)

    @precondition(lambda self: all(len(self.versions(store)) > 1 for store in self.stores))
    @rule(data=st.data(), purge=st.booleans())
    def remove_and_collect(self, data, purge):
        store, version = self.pick(data)
        if version.name != "bench":
            store.rm(version)
        store.gc(delete=True, grace="0d", purge=purge)

    @rule(side=st.sampled_from([0, 1]), verb=st.sampled_from(["push", "pull"]), force=st.booleans())
    def exchange(self, side, verb, force):
        try:
            getattr(self.stores[side], verb)(force=force)
        except ConflictError as error:
            assert not force and "diverged" in error.message

    @invariant()
    def no_version_has_changed(self):
        for store in self.stores:
            for version in self.versions(store):
                key = version.id, version.build, version.origins
                if version.origins and not version.build:
                    key += (store.path,)  # an added copy of an output travels without the rows above it
                now = exported(store, version), upstream(store, version), verdict(store, version)
                assert self.facts.setdefault(key, now) == now


TestTeam = Team.TestCase
TestTeam.settings = settings(
    max_examples=30 if THOROUGH else 8, stateful_step_count=18, phases=[Phase.generate]
)  # shrinking takes minutes


def test_a_step_that_returns_its_input_hides_nothing_and_enters_no_history(bench):
    write_rows("corpus/part.jsonl", BENCH)
    mix = bench.add(write_rows("mix.jsonl", CLEAN))
    bench.add("corpus")
    model = step(bench, counted, "model", inputs={"x": "mix"})
    before = upstream(bench, "model")
    check = step(bench, unchanged, "check", inputs={"x": "mix", "b": "bench"})
    bench.derive(["cp", "-r", "{d}", "out"], kind="copy", inputs={"d": "corpus"}, outputs=["out"])
    assert upstream(bench, "model") == before and verdict(bench, model) == "NOT FOUND"
    assert (verdict(bench, "corpus"), verdict(bench, "corpus:part.jsonl")) == ("SEEN",) * 2
    for name in ("mix", mix.id):
        described = bench.describe(name)
        assert (len(described["upstream"]), [n["build"] for n in described["also_made_by"]]) == (1, [check.build])
    assert model.build not in [node.get("build") for node in bench.describe("check")["downstream"]]


def test_a_path_takes_the_history_that_its_bytes_have(bench):
    bench.add(write_rows("mix.jsonl", CLEAN))
    check = step(bench, unchanged, "check", inputs={"x": "mix", "b": "bench"}, copy_to=".")
    own = step(bench, noisy, "own", inputs={"x": Path("mix.jsonl")})
    checked = step(bench, counted, "checked", inputs={"x": Path("out.jsonl")})
    assert (builds_above(bench, own), builds_above(bench, checked)) == ({own.build}, {checked.build, check.build})


@pytest.mark.parametrize("options", [{}, {"blob": True}, {"input": "answer"}])
def test_adding_an_output_does_not_hide_what_went_into_it(bench, options):
    def reword(space):
        write_rows(space.outputs["out.jsonl"], backwards(space.inputs["x"]))

    made = step(bench, reword, "reworded", inputs={"x": "bench"}, copy_to=".")
    bench.add("out.jsonl", name="again", **options)
    assert (builds_above(bench, "again"), verdict(bench, "again")) == ({made.build}, "UNKNOWN")
    bench.rm("reworded")
    bench.gc(delete=True, grace="0d", purge=True)
    assert "it read 8 of the inputs" in bench.audit("again", against="bench").unknown[0].cause


def reworded_folder(space):
    write_rows(space.outputs["out"] / "rows.jsonl", backwards(space.inputs["x"]))
    (space.outputs["out"] / "weights.bin").write_bytes(b"\x80\x00")
    (space.outputs["out"] / "log.txt").write_text("done")
    (space.outputs["out"] / "empty.txt").touch()


def test_a_folder_or_code_that_holds_outputs_has_their_history(bench):
    made = bench.derive(reworded_folder, kind="gen", inputs={"x": "bench"}, outputs=["out"], copy_to=".")
    os.remove("out/log.txt")
    Path("release/sub").mkdir(parents=True)
    Path("release/sub/renamed.jsonl").write_bytes(Path("out/rows.jsonl").read_bytes())
    Path("release/empty.txt").touch()
    pruned, _ = bench.add_each(["out", "release"])
    step(bench, noisy, "by-path", inputs={"x": Path("release")})
    bench.derive(["cp", "out/weights.bin", "p"], kind="by-word", outputs=["p"])
    for name in ("out", pruned.id, "release", "release:sub", "release:sub/renamed.jsonl", "by-path", "by-word"):
        audit = bench.audit(name, against="bench")
        has_weights = name in ("out", pruned.id, "by-word")
        assert (audit.verdict, made.build in builds_above(bench, name)) == ("SEEN" if has_weights else "UNKNOWN", True)
        assert {gap.id for gap in audit.unknown} <= {made.build}, name
    assert (verdict(bench, "release:empty.txt"), bench.fsck().ok) == ("NOT FOUND", True)


def test_a_script_owes_nothing_to_a_step_that_copied_it(bench):
    Path("train.sh").write_text("mkdir out; cp train.sh $1 out # a copy of the script goes beside the model\n")
    bench.add(CLEAN, name="clean")
    for data in ("bench", "clean"):
        made = bench.derive(
            ["sh", "train.sh", "{x}"], kind=f"on-{data}", inputs={"x": data}, outputs=["out"], copy_to=None
        )
    assert (builds_above(bench, made), verdict(bench, made)) == ({made.build}, "NOT FOUND")


def test_an_exported_pile_has_the_history_of_the_pile(bench, tmp_path):
    def reword(space):
        write_rows(space.outputs["out.jsonl"], backwards(space.inputs["y"]))

    bench.split(step(bench, reword, "para", inputs={"x": "bench", "y": bench.add(CLEAN, name="raw")}))
    bench.export("para:train", "train.jsonl")
    step(bench, counted, "model", inputs={"x": Path("train.jsonl")})
    bench.add("train.jsonl")
    assert (verdict(bench, "model"), verdict(bench, "train")) == ("UNKNOWN", "UNKNOWN")
    assert bench.audit("model", against="para:test").verdict == "NOT FOUND"
    bench.add_remote("origin", tmp_path / "remote")
    assert bench.push("origin", "model").rows == len(bench.dataset("train")) + 1


def test_a_pile_comes_from_the_version_that_it_was_cut_from(bench):
    first = bench.add(CLEAN, name="d")
    bench.split("d")
    model = step(bench, counted, "model", inputs={"x": "d:train"})
    before, tests = upstream(bench, model), bench.dataset("d:test", purpose="a test")[:]
    bench.add([{**row, "answer": "new"} if row in tests else row for row in CLEAN], name="d")
    assert bench.split("d").piles["train"] == before[1][0]
    step(bench, unchanged, "check", inputs={"x": first, "b": "bench"})
    assert (upstream(bench, model), before[2][0], verdict(bench, model)) == (before, first.id, "NOT FOUND")


def test_a_rebuild_is_a_version_of_its_own_ref_alone(store):
    first = step(store, noisy, "m")
    store.update_ref("prod", "m")
    child = step(store, unchanged, "child", inputs={"x": "prod"})
    old, second = exported(store, "m"), step(store, noisy, "other", force=True)
    assert second.id == first.id and second.build != first.build
    assert [exported(store, name) for name in ("m", "prod", first.build)] == [old] * 3
    assert exported(store, first.id) == exported(store, "other") != old
    assert (step(store, noisy, "m").build, step(store, noisy, "new").build) == (first.build, second.build)
    assert not step(store, unchanged, "child", inputs={"x": "other"}).hit
    assert step(store, unchanged, "child", inputs={"x": "prod"}).build == child.build
    assert [change["name"] for change in store.diff("m", "other").changes] == ["output out.jsonl"]
    assert store.diff("m", "other").differs and not store.diff("m", "prod").differs
    with pytest.raises(ConflictError):
        store.update_ref("prod", "other", old=second.build)


@pytest.mark.parametrize("remote", [None, "origin"])
def test_a_step_is_known_to_differ_when_its_other_builds_are_gone(store, tmp_path, remote):
    step(store, noisy, "m")
    step(store, noisy, "m", force=True)
    store.rm("m@{1}")
    store.gc(delete=True, grace="0d", purge=True)
    store.add_remote("origin", tmp_path / "remote")
    store.push()
    store.archive("m", remote=remote)
    report = store.gc(delete=True, remote=remote)
    assert report.rebuildable == [] and "builds differed" in report.kept[0].reason


def test_a_prediction_belongs_to_its_build(bench):
    first = step(bench, noisy, "m")
    bench.add_prediction("m", inputs={"x": "bench"}, value=1)
    step(bench, noisy, "m", force=True)
    bench.add_prediction("m", inputs={"x": "bench"}, value=2)
    assert [[made.value for made in bench.predictions(name)] for name in ("m@{1}", "m", first.id)] == [[1], [2], [1, 2]]
    bench.rm("m")
    assert bench.gc(delete=True, grace="0d", purge=True).released == []


def checkpoints(space):
    for folder, value in (("", 1.0), ("checkpoint-2", 2.0)):
        (space.outputs["out"] / folder).mkdir(exist_ok=True)
        for name in "ab":
            header = json.dumps({name: {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
            data = struct.pack("<Q", len(header)) + header + struct.pack("<f", value)
            (space.outputs["out"] / folder / f"{name}.safetensors").write_bytes(data)


def test_whatever_lies_in_an_output_has_its_build_as_maker(bench):
    made = bench.derive(checkpoints, kind="model", inputs={"x": "bench"}, outputs=["out"], copy_to=".")
    fingerprint, file = cas.fingerprint("out/checkpoint-2"), bench.hash_object("out/checkpoint-2/a.safetensors")
    assert bench.describe("model:out/checkpoint-2")["fingerprint"] == fingerprint
    assert bench.tensor("model:checkpoint-2", "b").numpy().tolist() == [2.0]
    for number, base in enumerate(["model:out/checkpoint-2", Path("out/checkpoint-2"), fingerprint, file]):
        step(bench, noisy, f"tuned{number}", inputs={"base": base})
    bench.add("out/checkpoint-2", name="copy")
    bench.tag("best", "model:out/checkpoint-2")
    for name in (fingerprint, file, "model:out/checkpoint-2", "copy", "best", *(f"tuned{n}" for n in range(4))):
        assert made.build in builds_above(bench, name) and verdict(bench, name) == "SEEN", name
    assert bench.describe("best")["fingerprint"] == fingerprint and bench.fsck().ok


def test_a_version_of_a_run_keeps_the_files_that_it_had(store, tmp_path):
    def add(side, start):
        side.add_run([{**row, "out": "x"} for row in questions(5, start)], run="r", output="out")

    def count(name):
        return len(read_rows(exported(store, step(store, unchanged, "copy", inputs={"x": name}))))

    add(store, 0)
    store.add_remote("origin", tmp_path / "remote")
    store.tag("paper", "r")
    store.push()
    add(store, 10)
    add(colleague := cas.clone(tmp_path / "remote", "colleague"), 20)
    colleague.push()
    assert count("r") == 10
    store.pull()
    store.push()
    colleague.pull()
    assert (count("paper"), count("r"), exported(colleague, "r")) == (5, 15, exported(store, "r"))
