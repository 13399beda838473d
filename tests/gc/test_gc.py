import io
import os
import random
import subprocess
import tempfile
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import cas
from cas.errors import NotFoundError
from cas.store import stamp
from tests.support import THOROUGH, example_id, flip_byte, questions, segments, snapshot, write_rows

STEP = "derive --kind model --out m --json --in d=d FLAGS -- sh -c 'seq 30000 >m'"


def disk(folder=".cas"):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def gc(cli, flags="--delete --grace 0d"):
    report = cli(f"gc --json {flags}").json
    cli("fsck")
    return report


def names(items):
    return [item["name"] for item in items]


@pytest.fixture
def model(cli):
    cli("add", write_rows("d.jsonl", questions(40)))
    return cli(STEP.replace("FLAGS", "")).json


def test_outputs_go_and_history_stays(cli, model):
    assert gc(cli)["rebuildable"] == []
    assert cli("describe model:m --json").json["kept_by"]["root"] == "model"
    cli("archive model")
    before = snapshot()
    (item,) = gc(cli, "")["rebuildable"]
    assert (item["name"], item["owner"], snapshot()) == ("model:m", "ada", before)

    size = sum(file.stat().st_size for file in segments())
    assert gc(cli, "--delete")["freed_bytes"] >= item["bytes"] == size - sum(file.stat().st_size for file in segments())
    described = cli("describe model --json").json
    assert (described["status"], described["kept_by"], len(described["builds"])) == ("collected", None, 1)
    assert "cas describe" in cli("export model", status=128).hint

    again = cli(STEP.replace("FLAGS", "")).json
    assert (again["id"], again["reasons"]) == (model["id"], ["its outputs were collected"])
    assert gc(cli)["rebuildable"] == []


def test_keep_last_and_unarchive(cli):
    for size in (1, 2, 3):
        cli(f"derive --kind m --out m -- sh -c 'seq {size} >m'")
    cli("archive m --keep-last 1")
    cli("unarchive m@{1}")
    assert names(gc(cli)["rebuildable"]) == ["m@{2}:m"]
    assert cli("export m@{1}").data == b"1\n2\n"


@pytest.mark.parametrize(
    ("flags", "then", "reason"),
    [
        ("--source unpinned", "ls", "no pin"),
        ("--source db", "source bump db", "pin of db has moved"),
        ("", "rm d", "input was removed"),
        ("", "derive --kind model --out m --in d=d --force -- sh -c 'echo $$ >m'", "builds differed"),
    ],
)
def test_what_cannot_be_rebuilt_waits_for_rm(cli, flags, then, reason):
    cli("add", write_rows("d.jsonl", questions(3)))
    cli("source bump db")
    cli(f"derive --kind model --out m --in d=d {flags} -- sh -c 'echo $$ >m'")
    cli(then)
    cli("archive model")
    report = gc(cli)
    assert (report["rebuildable"], reason in report["kept"][-1]["reason"]) == ([], True)
    assert cli("export model").data == Path("m").read_bytes()
    cli("rm model")
    assert gc(cli, "--delete")["released"] == []
    assert "model:m" in names(gc(cli)["released"])


def test_the_inputs_of_a_collected_output_outlive_rm(cli, model):
    cli("archive model")
    gc(cli)
    cli("rm d")
    assert gc(cli)["released"] == []
    cli("rm model")
    assert names(gc(cli)["released"]) == ["d"]


def test_all_upstream_of_the_live_is_live(cli, model):
    cli("derive --kind score --in m=model --out s -- cp {m} s")
    cli("derive --kind other --out o -- touch o")
    cli("prediction add other --in x=d --value 1")
    for name in ("d", "model", "other"):
        cli("rm", name)
    report = gc(cli, "--delete --grace 0d --purge")
    assert report["rebuildable"] == report["released"] == []
    assert cli("describe", model["id"], "--json").json["kept_by"]["root"] == "score"


def test_added_data_goes_only_after_rm_and_the_grace_period(cli, monkeypatch, small_blocks):
    old = cli("add", write_rows("d.jsonl", questions(900))).out
    cli("split d")
    cli("export d")
    cli("add", write_rows("d.jsonl", kept := questions(900)[::2]))
    cli("archive d")
    assert gc(cli)["released"] == []
    cli("rm d@{1}")
    assert gc(cli, "--delete")["released"] == []

    later = stamp.now() + timedelta(days=15)
    monkeypatch.setattr("cas.gc.grace.now", lambda: later)
    assert names(gc(cli, "--delete")["released"]) == ["d@{1}"]
    assert (cli("export d").rows, cli("count-objects --json").json["rows"]) == (kept, 450)
    cli("cat-file -e", example_id(*questions(2)[1].values()), status=1)
    assert cli("describe --json", old).json["status"] == "collected"
    cli("update-ref back", old, status=128)

    gc(cli, "--delete --purge")
    cli("cat-file -e", old, status=1)
    assert (cli("describe v1 --json").json["examples"], len(cli("access-log --json").json)) == (900, 2)
    assert cli("add --json", write_rows("d.jsonl", questions(900))).json["new"] == 450
    assert cli("split d --json").json["new"] == 0


def test_rm_of_the_current_version_falls_back(cli):
    first = cli("add", write_rows("d.jsonl", questions(1))).out
    second = cli("add", write_rows("d.jsonl", questions(2))).out
    undo = cli("rm d@{0}").err.partition("back: ")[2]
    assert cli("rev-parse d").out == first
    cli(undo)
    assert cli("rev-parse d").out == second
    cli("update-ref colleague d")
    assert "colleague" in cli("rm", second, status=128).hint


def test_shared_bytes_are_not_counted_as_freed(cli):
    shared = random.Random(1).randbytes(2 << 20)
    Path("a.bin").write_bytes(shared + random.Random(2).randbytes(1 << 20))
    Path("b.bin").write_bytes(shared)
    cli("add a.bin b.bin")
    cli("rm a")
    assert [item["bytes"] for item in gc(cli)["released"]] == [1 << 20]
    assert cli("export b").data == shared


def test_tiny_segments_are_merged_and_the_catalogue_shrinks(store, cli, monkeypatch):
    monkeypatch.setattr("cas.store.segments.INLINE_BYTES", 0)
    for number in range(70):
        store.add(io.BytesIO(b"%d" % number), blob=True, name=f"b{number}")
    os.mkdir("many")
    for number in range(2000):
        Path("many", str(number)).write_text(f"file {number}")
    cli("add many")
    cli("rm many")
    (catalogue,) = Path(".cas").glob("data.*")
    size = catalogue.stat().st_size
    gc(cli, "--delete --grace 0d --purge")
    assert len(segments()) == 1
    assert [path.stat().st_size < size / 5 for path in Path(".cas").glob("data.*")] == [True]
    assert store.cat_file("b69").read() == b"69"


def test_nothing_is_deleted_while_a_live_object_is_damaged(cli):
    cli("add", write_rows("dead.jsonl", questions(5, 1000)))
    cli("rm dead")
    cli("add", write_rows("d.jsonl", questions(500)))
    Path("big.bin").write_bytes(random.Random(1).randbytes(99_000))
    cli("add big.bin")
    flip_byte(segments()[0], 9)
    files = segments()
    assert "deletes nothing" in cli("gc --delete --grace 0d", status=128).err
    assert segments() == files


def test_a_really_full_disk(cli, project):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", project], capture_output=True).returncode:
        pytest.skip("mounting needs root")
    try:
        os.chdir(project)
        rng = random.Random(1)
        rows = [{"input": rng.randbytes(300).hex()} for _ in range(60_000)]
        cli("add --name d", write_rows("../d.jsonl", rows))
        cli("add --name d", write_rows("../d.jsonl", rows[::2]))
        subprocess.run("cat /dev/zero >filler", shell=True, capture_output=True)
        assert "No space left" in cli("add", write_rows("../e.jsonl", questions(9)), status=128).err
        before = disk()
        cli("rm d@{1}")
        gc(cli)
        assert disk() < 0.6 * before
        assert cli("export d").rows == rows[::2]
    finally:
        os.chdir(project.parent)
        subprocess.run(["umount", "--lazy", project], check=True)


def reverse(space):
    space.outputs["out"].write_bytes(space.inputs["x"].read_bytes()[::-1] + space.config["tag"].encode())


class Model(RuleBasedStateMachine):
    """Each version that was not removed gives its bytes back; if archived and derived, at worst by a rebuild."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.store = cas.init(self.folder.name)
        self.versions = {}  # ref -> id -> {"data", "archived", "recipe"}

    def teardown(self):
        assert self.store.fsck().faults == []
        for ref in self.versions:
            self.store.rm(ref)
        self.store.gc(delete=True, grace="0d", purge=True)
        assert (segments(self.store.path), self.store.count_objects().objects) == ([], 0)
        self.folder.cleanup()

    def note(self, ref, id, data, recipe=None):
        self.versions.setdefault(ref, {})[id] = {"data": data, "archived": False, "recipe": recipe}

    def read(self, id):
        self.store.export(id, file := io.BytesIO())
        return file.getvalue()

    def obtain(self, id, recipe):
        try:
            return self.read(id)
        except NotFoundError:
            parent, parent_recipe, tag = recipe
            self.obtain(parent, parent_recipe)
            rebuilt = self.store.derive(
                reverse, kind="k", name="again", outputs=["out"], inputs={"x": parent}, config={"tag": tag}
            )
            self.store.rm("again")
            assert rebuilt.id == id
            return self.read(id)

    @rule(ref=st.sampled_from("ab"), rows=st.lists(st.integers(0, 12), min_size=1), blob=st.booleans())
    def add(self, ref, rows, blob):
        data = b"".join(b'{"input": %d}\n' % row for row in rows)
        self.note(ref, self.store.add(io.BytesIO(data), name=ref, blob=blob).id, data)

    @precondition(lambda self: self.versions)
    @rule(ref=st.sampled_from("xyz"), tag=st.sampled_from("12"), data=st.data())
    def derive(self, ref, tag, data):
        parent, known = data.draw(st.sampled_from([item for found in self.versions.values() for item in found.items()]))
        self.obtain(parent, known["recipe"])
        derived = self.store.derive(
            reverse, kind="k", name=ref, outputs=["out"], inputs={"x": parent}, config={"tag": tag}
        )
        self.note(ref, derived.id, known["data"][::-1] + tag.encode(), (parent, known["recipe"], tag))

    @precondition(lambda self: self.versions)
    @rule(data=st.data(), action=st.sampled_from(["rm", "archive", "archive"]))
    def release(self, data, action):
        ref = data.draw(st.sampled_from(sorted(self.versions)))
        getattr(self.store, action)(ref)
        for known in self.versions[ref].values():
            known["archived"] = True
        if action == "rm":
            del self.versions[ref]

    @rule(purge=st.booleans())
    def gc(self, purge):
        self.store.gc(delete=True, grace="0d", purge=purge)

    @rule()
    def rebuild_the_archived(self):
        for found in self.versions.values():
            for id, known in found.items():
                assert self.obtain(id, known["recipe"]) == known["data"]

    @invariant()
    def the_rest_is_there(self):
        for found in self.versions.values():
            for id, known in found.items():
                if not known["archived"] or not known["recipe"]:
                    assert self.read(id) == known["data"]


TestModel = Model.TestCase
TestModel.settings = settings(max_examples=60 if THOROUGH else 15, stateful_step_count=25)
