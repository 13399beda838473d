"""Paths in folders, times, tags, the undoing of rm, and results as names."""

import inspect
from datetime import UTC, datetime
from pathlib import Path

import pytest

import cas
from cas.errors import ConflictError
from tests.everything import exported
from tests.support import questions, snapshot, write_rows

FILES = {"a.txt": "a", "sub/b:c.txt": "b", "sub/deep/train": "t", "sub.txt": "s", "x" * 200 + "/" + "y" * 200: "long"}


@pytest.fixture
def tree(store):
    for path, text in FILES.items():
        Path("t", path).parent.mkdir(parents=True, exist_ok=True)
        Path("t", path).write_text(text)
    Path("t/a.txt").chmod(0o755)
    store.add("t")
    store.derive(["cp", "-r", "{t}", "out"], kind="copy", inputs={"t": "t"}, outputs=["out"])


@pytest.mark.parametrize("whole", ["t:", "t@{0}:./", "copy:out/", "copy:out:", "copy:"])
def test_any_file_or_subfolder_has_a_name(cli, tree, whole):
    before = snapshot()
    assert cli("rev-parse", f"{whole}sub/").out == cli("hash-object -t tree t/sub").out
    assert cli("ls-tree -r --name-only", f"{whole}sub").out.split() == ["b:c.txt", "deep/train"]
    assert cli("cat-file -t", f"{whole}sub/deep").out == "tree" and "b:c.txt" in cli("describe", f"{whole}sub").out
    assert snapshot() == before
    for path, text in FILES.items():
        assert cli("export", whole + path).out == cli("cat-file -p", whole + path).out == text
    cli("export -o got", f"{whole}sub")
    assert cli("hash-object -t tree got").out == cli("hash-object -t tree t/sub").out
    assert cli("diff t --json", f"{whole}sub").json["renamed"] == 2
    for wrong in ("su", "../a.txt", "a.txt/x", "sub/b"):
        assert "has no" in cli("rev-parse", whole + wrong, status=128).err


def test_ls_tree(cli, tree):
    ids = {path: cli("rev-parse", f"t:{path}").out for path in ("a.txt", "sub", "sub.txt")}
    assert cli("ls-tree -l t").out.splitlines()[:3] == [
        f"100755 blob {ids['a.txt']}       1\ta.txt",
        f"100644 blob {ids['sub.txt']}       1\tsub.txt",
        f"040000 tree {ids['sub']}       2\tsub",
    ]
    assert [entry["path"] for entry in cli("ls-tree -r copy --json").json] == sorted(f"out/{path}" for path in FILES)
    assert "not a folder" in cli("ls-tree t:a.txt", status=128).err


def test_a_part_of_a_folder_goes_alone(store, tree, tmp_path):
    store.update_ref("part", "t:sub")
    store.derive(["cp", "{f}", "o.txt"], kind="one", inputs={"f": "t:a.txt"}, outputs=["o.txt"])
    assert store.describe("one")["config"]["inputs"]["f"]["suffix"] == ".txt"
    store.add_remote("origin", tmp_path / "remote")
    store.push("origin", ["part", "one"])
    clone = cas.clone(tmp_path / "remote", "clone")
    assert (exported(clone, "part:deep/train"), clone.fsck().ok) == (b"t", True)
    assert clone.describe(store.rev_parse("t:sub.txt"))["status"] == "collected"


def test_times(store, cli, monkeypatch):
    def on(day):
        for module in ("cas.store.stamp", "cas.operations.release", "cas.graph.dates"):
            monkeypatch.setattr(f"{module}.now", lambda: datetime(2026, 3, day, 12, tzinfo=UTC))

    ids = {}
    for day in (2, 6, 10):
        on(day)
        ids[day] = store.add(questions(day), name="d").id
    on(14)
    store.rm("d@{0}")
    on(18)
    expected = {"2026-03-04": 2, "2026-03-06T12:00:00Z": 6, "2026-03-06 11:59 UTC": 2, "2026-03-12": 10, "now": 6}
    expected |= {"2026-03-06T13:30+02:00": 2, "1 week ago": 10, "yesterday": 6, "15.days.ago": 2}
    assert {time: store.rev_parse(f"d@{{{time}}}") for time in expected} == {t: ids[day] for t, day in expected.items()}
    assert "no version @{2026-02-01}" in cli("rev-parse d@{2026-02-01}", status=128).err
    assert "neither a number nor a time" in cli("rev-parse d@{03/04/2026}", status=129).err
    store.split("d@{2026-03-06T12:00:00Z}")
    assert store.rev_parse("d@{2026-03-06T12:00:00Z}:dev") == store.rev_parse("d:dev")
    assert [cli(f"log d -n {n} --json").json for n in (0, 2)] == [[], cli("log d --json").json[:2]]


def test_a_forced_pull_does_not_change_what_was_current_before(store, tmp_path, monkeypatch):
    def on(day):
        monkeypatch.setattr("cas.store.stamp.now", lambda: datetime(2026, 3, day, 12, tzinfo=UTC))

    ids = []
    for day, side in ((2, cas.init("bob")), (6, store)):
        on(day)
        side.add_remote("origin", tmp_path / "remote")
        ids.append(side.add(questions(day), name="d").id)
    cas.open("bob").push()
    on(10)
    store.pull(force=True)
    assert [store.rev_parse(f"d@{{2026-03-{day}}}") for day in ("12", "08")] == ids


def test_a_tag_of_the_same_bytes_with_another_history_is_refused(store, tmp_path):
    for count, side in enumerate((other := cas.init("other"), store), 1):
        side.add_remote("origin", tmp_path / "remote")
        inputs = {"x": side.add(questions(count), name=f"d{count}")}
        made = side.derive(["touch", "o"], kind=f"k{count}", inputs=inputs, outputs=["o"], copy_to=None)
        side.tag("v1", f"{made.ref}:o")
    other.push()
    with pytest.raises(ConflictError, match="never moves"):
        store.pull()


def test_a_tag_never_moves(store, cli, tmp_path):
    first, second = (store.add(questions(count), name="d") for count in (1, 2))
    assert cli("tag v1 d@{1}").out == cli("tag v1", first.id).out == first.id
    write_rows("v1.jsonl", questions(3))
    for line in ("tag v1 d", "update-ref v1 d", "add v1.jsonl", "derive --name v1 --out o -- touch o", "tag d v1"):
        cli(line, status=128)
    assert (cli("tag").out, cli("show-ref v1").out) == ("v1", f"{first.id} refs/tags/v1") and not Path("o").exists()
    store.rm("d")
    store.gc(delete=True, grace="0d", purge=False)
    assert len(store.dataset("v1")) == 1
    store.add_remote("origin", tmp_path / "remote")
    store.push()
    assert cas.clone(tmp_path / "remote", "clone").log("v1") == store.log("v1")
    rival = cas.init("rival")
    rival.add_remote("origin", tmp_path / "remote")
    rival.tag("v1", rival.add(questions(2), name="other"))
    for exchange in (rival.push, rival.pull):
        with pytest.raises(ConflictError, match="never moves"):
            exchange(force=True)
    assert (rival.rev_parse("v1"), store.log("v1", remote="origin")[0].id) == (second.id, first.id)
    cli("rm v1")
    cli("tag v1", store.add(questions(4), name="e").id, status=128)


@pytest.mark.parametrize("name", ["d", "d@{0}", "d@{1}"])
@pytest.mark.parametrize("where", ["", "--remote"])
def test_the_printed_undo_restores_the_log_exactly(store, cli, tmp_path, name, where):
    for count in range(1, 5):
        store.add(questions(count), name="d")
    store.add_remote("origin", tmp_path / "remote")
    store.push()
    cli(f"rm d@{{3}} {where}")
    before = cli(f"log d --json {where}").json
    cli(cli(f"rm {name} {where}").err.partition("back: ")[2])
    assert cli(f"log d --json {where}").json == before
    assert len(cli(f"gc --delete --grace 0d --json {where}").json["released"]) == 1
    assert "gc has taken" in cli(f"restore d {where}", status=128).err


def test_an_undo_does_not_displace_a_newer_version(store):
    ids = [store.add(questions(count), name="d").id for count in (1, 2)]
    store.rm("d@{0}")
    newest = store.add(questions(3), name="d").id
    store.restore("d")
    assert store.rev_parse("d") == newest and {v.id for v in store.log("d") if v.is_live} == {*ids, newest}


@pytest.mark.parametrize("line", ["cat-file -e d:train", "cat-file -p d:test", "rev-parse d:dev", "describe d:train"])
def test_only_a_read_of_its_rows_locks_a_pile(store, cli, line):
    store.split(store.add(questions(30), name="d"))
    store.add(questions(60), name="d")
    before, said = snapshot(), cli(line).out
    assert snapshot() == before
    cli("export d:test", status=128)
    cli("split d:train --dry-run", status=128)
    assert store.describe("refs/splits/v1")["examples"] == 30
    cli("export d:train")
    assert store.describe("refs/splits/v1")["examples"] == 60 and cli(line).out[:69] == said[:69]


def test_a_result_stands_for_its_own_version(store):
    first = store.add(questions(30), name="d")
    report, _ = store.split(first), store.add(questions(2), name="d")
    derived = store.derive(["cp", "{x}", "o.jsonl"], kind="k", inputs={"x": first}, outputs=["o.jsonl"])
    assert isinstance(first, cas.Added) and isinstance(derived, cas.Derived) and isinstance(store.ls()[0], cas.Version)
    assert len(store.dataset(first)) == len(store.dataset(derived)) == len(store.dataset(store.log("d")[1])) == 30
    assert (store.describe(report)["salt"], store.rev_parse(store.dataset("d"))) == ("v1", store.rev_parse("d"))
    assert store.audit(derived, against=first).verdict == "SEEN"
    assert [version.id for version in store.rm(first)] == [first.id] and len(store.dataset("d")) == 2
    with pytest.raises(TypeError, match="NAME"):
        store.describe(7)


def test_every_method_refuses_an_unknown_keyword(store):
    for name, method in inspect.getmembers(store, inspect.ismethod):
        wanted = [
            p for p in inspect.signature(method).parameters.values() if p.default is p.empty and p.kind != p.VAR_KEYWORD
        ]
        if not name.startswith("_"):
            with pytest.raises(TypeError, match="unexpected keyword argument 'mistyped'"):
                method(**dict.fromkeys((parameter.name for parameter in wanted), "x"), mistyped=1)
    with pytest.raises(TypeError, match="inputs"):
        store.derive(["true"], kind="k", outputs=["o"], fields={"inputs": "q"})
