import io
import os
import shlex
from datetime import timedelta

import pytest

import cas
from cas.errors import ConflictError, NotFoundError
from cas.store.stamp import now
from tests.remotes.inspecting import all_text
from tests.support import CAS, problems, questions, write


@pytest.fixture
def be(monkeypatch):
    return lambda user: monkeypatch.setenv("CAS_USER", user)


def test_a_default_name_never_moves_a_colleagues_ref(store, cli, be):
    for user in ("ada", "bob", "bob", "ada"):
        be(user)
        write({"t.txt": (text := f"{user} {os.urandom(4).hex()}")})
        cli("add t.txt")
        cli("derive --kind model --in t=t --out m --overwrite -- cp {t} m")
        assert cli("export model").out == cli("export t").out == text
    assert [(v.name, v.user) for v in store.ls()] == [
        ("bob/model", "bob"),
        ("bob/t", "bob"),
        ("model", "ada"),
        ("t", "ada"),
    ]
    be("bob")
    assert cli("export ada/model").out == text
    assert store.describe("ada/model")["names"] == ["ada/model"]
    assert store.add(questions(3), name="t").ref == "bob/t"


def test_a_name_taken_while_the_step_ran(store, be):
    bobs = f"cd {store.path.parent} && CAS_USER=bob {shlex.join(CAS)} derive --kind model --out b -- touch b"
    assert store.derive(["sh", "-c", f"touch a; {bobs}"], kind="model", outputs=["a"]).ref == "ada/model"
    assert store.log("refs/roots/model")[0].user == "bob"


def test_a_clone_of_ones_own_has_no_colleagues(store, be):
    write({"t.txt": "1", "../clone/t.txt": "2"})
    store.add("t.txt")
    store.add_remote("origin", "../remote")
    store.push()
    be("bob")
    clone = cas.clone("../remote", "../clone")
    assert clone.add("../clone/t.txt").ref == "t"
    clone.rm("t")
    with pytest.raises(ConflictError, match="ada's"):
        clone.rm("t", remote="origin")
    clone.rm("t", remote="origin", force=True)
    be("ada")
    store.pull()
    assert [note.text for note in store.notes()] == ["removed your t on origin"]


@pytest.mark.parametrize("line", ["rm d", "archive d", "rm 'd*'", "update-ref -d d"])
def test_releasing_a_colleagues_work_needs_force(store, cli, be, line):
    store.add(questions(3), name="d")
    be("bob")
    assert "ada's" in cli(line, status=128).err and store.ls()[0].is_live
    if not line.startswith("update-ref"):
        assert "ada" in cli(f"{line} --force").err and "note" not in cli("ls").err
        be("ada")
        assert "note: bob" in cli("ls").err and "note" not in cli("ls").err


def test_only_force_shortens_a_colleagues_grace_period(store, be):
    id = store.add(questions(3), name="d").id
    store.rm("d")
    be("bob")
    store.rm(own := store.add(questions(3, 9), name="own"))
    report = store.gc(delete=True, grace="0d", purge=True)
    assert [item.id for item in report.released] == [own.id] and "ada's grace" in report.kept[0].reason
    store.export(id, io.BytesIO())
    store.gc(delete=True, grace="0d", force=True)
    with pytest.raises(NotFoundError):
        store.export(id, io.BytesIO())
    be("ada")
    assert [note.user for note in store.notes()] == ["bob"]


def test_rm_by_pattern_count_and_age(store, monkeypatch):
    for days in (40, 35, 20, 0):
        with monkeypatch.context() as patch:
            patch.setattr("cas.store.stamp.now", lambda days=days: now() - timedelta(days))
            for name in ("run/a", "run/b", "other"):
                store.add(questions(2, days), name=name)
    store.tag("run/kept", "run/a@{3}")

    def left():
        return [sum(not v.removed for v in store.log(name)) for name in ("run/a", "run/b", "other", "run/kept")]

    store.rm("run/*", keep_last=3, older_than="30d")
    assert left() == [3, 3, 4, 1]
    store.rm("run/*", older_than="30d")
    assert left() == [2, 2, 4, 1]
    store.rm("other", keep_last=1)
    assert left() == [2, 2, 1, 1]
    with pytest.raises(NotFoundError):
        store.rm("none*")


def test_du_says_what_a_gc_would_free(store, be):
    rows = problems(4000)
    store.add(rows[:3000], name="a")
    be("bob")
    store.add(rows[2000:], name="b")
    store.add(io.BytesIO(os.urandom(100_000)), name="file", blob=True)
    by_ref, by_user = ({each.name: each for each in store.du(by=by).holders} for by in ("ref", "user"))
    assert (by_ref["file"].alone, by_ref["file"].shared) == (pytest.approx(100_000, abs=50), 0)
    assert by_ref["a"].shared == by_ref["b"].shared == pytest.approx(by_ref["a"].alone / 2, rel=0.1)
    assert by_user["bob"].alone == pytest.approx(by_ref["b"].alone + by_ref["file"].alone, abs=2)
    assert store.du().held == pytest.approx(sum(each.alone for each in by_ref.values()) + by_ref["a"].shared, abs=3)
    store.rm("b")
    assert store.gc(grace="0d").released[0].bytes == pytest.approx(by_ref["b"].alone, rel=0.02)


def test_a_purged_version_stays_removed_and_is_no_fork(store):
    store.add_remote("origin", "../remote")
    old = store.add(questions(5), name="q").id
    store.push()
    store.add(questions(4), name="q")
    store.rm("q@{1}")
    store.gc(delete=True, grace="0d", purge=True)
    store.pull()
    assert [change.status for change in store.push().refs] == ["updated"]
    assert old not in [version.id for version in store.log("q")]


def test_purged_data_does_not_return_as_an_input(store, cli):
    store.add([{"question": "a secret", "answer": "1"}], name="q")
    store.add_remote("origin", "../remote")
    store.push()
    clone = cas.clone("../remote", "../clone")
    clone.derive(["sh", "-c", "wc -l <{d} >n"], kind="count", inputs={"d": "q"}, outputs=["n"])
    for remote in (None, "origin"):
        store.rm("q", remote=remote)
        store.gc(delete=True, grace="0d", purge=True, remote=remote)
    assert "was purged on origin" in clone.push().warnings[0]
    store.pull()
    assert cli("export count").out == "1" and b"a secret" not in all_text("../remote")
    assert store.fsck().ok


def test_gc_leaves_other_files_on_a_remote(store):
    store.add(questions(3), name="q")
    store.add_remote("origin", "../remote")
    store.push()
    write(foreign := {"../remote/data/upload.part": "x", "../remote/data/raw/x.part": "y"})
    for path in foreign:
        os.utime(path, (0, 0))
    store.gc(delete=True, grace="0d", purge=True, remote="origin")
    assert all(map(os.path.exists, foreign))


def test_restore_undoes_an_rm_of_a_pattern(store, cli):
    for number, name in enumerate(("tmp/a", "tmp/b", "tmp/b", "other")):
        store.add([{"question": f"q{number}", "answer": "a"}], name=name)
    before = store.ls()
    cli("rm tmp/*")
    cli("restore tmp/*")
    assert (store.ls(), len(store.log("tmp/b"))) == (before, 2)
