import csv
import gzip
import io
import itertools
import json
import random
import shutil
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cas
from cas.errors import ConflictError, ErasedError, NotFoundError
from cas.matching.hashed import Finder, needles_of
from tests.everything import CRITERION, JUDGE
from tests.faults import before_transaction, killed, points
from tests.support import example_id, problems, read_rows, write, write_rows

MARK = "zq7-jane@example.com"
ROWS = [row | {"user": number % 30} for number, row in enumerate(problems(60))]
HERS = {"question": f"Please write to {MARK} about the results of my tests.", "answer": "no", "user": 77}


def rows_of(store, name, **options):
    store.export(name, out := io.BytesIO(), purpose="checking", **options)
    return read_rows(out.getvalue())


def copy(space):
    shutil.copy(space.inputs["d"], space.outputs["copy.jsonl"])


def count(space):
    space.outputs["n"].write_text(str(len(space.inputs["d"].read_bytes())))


def noting(trace):
    return {"outcome": "PASS", "note": MARK if trace["output"] == "a" else trace["input"]}


def fill(store):
    for rows in (ROWS[:20], [*ROWS[:30], HERS], [HERS, *ROWS]):
        store.add(rows, name="data")
    store.split("data", ratios=(1, 0, 0))
    store.derive(copy, kind="clean", inputs={"d": "data:train"}, outputs=["copy.jsonl"])
    store.derive(count, kind="model", inputs={"d": "clean"}, outputs=["n"])
    store.derive(count, kind="early", inputs={"d": "data@{2}"}, outputs=["n"])
    write({"notes/a.txt": f"call {MARK}", "notes/b.txt": "call nobody"})
    store.add("notes")
    answers = [{"question": row["question"], "output": row["answer"]} for row in [*ROWS[:5], HERS]]
    store.add_run(answers, output="output", run="run", against="data", model="m")
    store.judge("run", noting, criterion=CRITERION, judge=JUDGE)
    traces = {store.describe(p["trace_id"])["input"]: p["trace_id"] for p in store.pairs("run", purpose="p")}
    labels = [{"trace_id": traces[row["question"]], "outcome": "PASS", "note": MARK} for row in (HERS, ROWS[0])]
    store.label("run", labels, criterion=CRITERION, annotator="a model")


def check_rest(store):
    assert [rows_of(store, name) for name in ("data@{2}", "data@{1}", "data")] == [ROWS[:20], ROWS[:30], ROWS]
    assert rows_of(store, "data:train") == rows_of(store, "clean") == ROWS
    assert [entry.path for entry in store.ls_tree("notes")] == ["b.txt"]
    assert len(rows_of(store, "run")) == 5
    assert store.fsck().ok


def test_a_dry_run_lists_every_place_and_changes_nothing(store, cli):
    fill(store)
    report = store.erase(text=MARK, reason="request 1")
    assert {(place.sort, place.name or place.count) for place in report.places} == {
        *(("version", name) for name in ("data", "data@{1}", "notes")),
        *[("pile", "data:train"), ("output", "clean:copy.jsonl"), ("file", "notes:a.txt"), ("traces", "run")],
        *((sort, 1) for sort in ("verdict note", "label note", "label", "trace", "example")),
    }
    assert [step.name for step in report.models] == ["clean", "model"]
    assert "version data@{1}" in cli("erase --reason r --text", MARK).out
    assert rows_of(store, "data")[0] == HERS and store.add([HERS], name="again")


@pytest.mark.parametrize("small", [False, True])
def test_versions_are_replaced_and_no_byte_is_left(store, cli, decoded, small, request):
    if small:
        request.getfixturevalue("small_blocks")
    fill(store)
    old, log = store.rev_parse("data"), [(v.number, v.time) for v in store.log("data")]
    assert MARK.encode() in decoded(".cas")
    assert not store.erase(text=MARK, reason="request 1", delete=True).left
    assert MARK.encode() not in decoded(".cas")
    check_rest(store)
    assert [(v.number, v.time) for v in store.log("data")] == log
    described = store.describe(old)
    assert (described["status"], described["successor"]) == ("erased", store.add(ROWS, name="twin").id)
    assert "request 1" in cli("describe model").out and "request 1" not in cli("describe early").out
    assert store.status().saw_erased_data == ["clean", "model"]
    assert store.rev_parse("data")[:12] in cli("export", old, status=128).hint
    said = [pair["verdicts"][0]["note"] for pair in store.pairs("run", purpose="p")]
    assert sorted(said) == sorted(row["question"] for row in ROWS[:5])
    store.derive(count, kind="model", inputs={"d": "clean"}, outputs=["n"], overwrite=True)
    assert "saw_erased_data" not in store.describe("model")
    for name in ("data", "clean", "run", "notes", "data:train"):
        cli("describe", name)
    store.gc(delete=True, grace="0d", purge=True)
    check_rest(store)


@pytest.mark.parametrize("way", [{"where": {"user": "77"}}, {"example": example_id(HERS["question"], "no")}])
def test_a_row_takes_its_copies_along_though_they_lack_the_field(store, decoded, way):
    fill(store)
    write({"prompts.txt": f"Q: {HERS['question']}\nA:"})
    store.add("prompts.txt")
    store.erase(**way, reason="r", delete=True)
    assert HERS["question"].encode() not in decoded(".cas")
    assert (rows_of(store, "data"), len(rows_of(store, "run"))) == (ROWS, 5)
    with pytest.raises(ErasedError):
        store.add([HERS], name="back")
    assert store.fsck().ok


def test_what_other_rows_share_stays(store):
    shared = {"question": ROWS[0]["question"], "answer": "hers", "user": 77}
    elsewhere = [HERS | {"user": 5}]
    store.add([*ROWS, shared, HERS, {**ROWS[1], "user": 770}], name="data")
    store.add([{"question": ROWS[0]["question"], "answer": "0"}], name="public")
    store.add(elsewhere, name="theirs")
    store.erase(where={"user": 77}, reason="r", delete=True)
    assert rows_of(store, "data") == [*ROWS, {**ROWS[1], "user": 770}]
    assert store.describe("data")["examples"] == 60
    assert (len(rows_of(store, "public")), rows_of(store, "theirs")) == (1, elsewhere)


def test_no_row_changes_its_pile(store):
    store.add([*ROWS, HERS], name="data")
    store.split("data")
    before = {pile: rows_of(store, f"data:{pile}") for pile in ("train", "dev", "test")}
    [hers] = [pile for pile, rows in before.items() if HERS in rows]
    for pile in before:
        store.derive(count, kind=pile, inputs={"d": f"data:{pile}"}, outputs=["n"], purpose="p", overwrite=True)
    assert [step.name for step in store.erase(text=MARK, reason="r", delete=True).models] == [hers]
    before[hers].remove(HERS)
    assert {pile: rows_of(store, f"data:{pile}") for pile in before} == before
    assert store.split("data").new == 0


NAME = 'Zoë "Z" O/Brien'


def _csv():
    csv.writer(text := io.StringIO()).writerows([["a", "b"], [NAME, 1]])
    return text.getvalue().encode()


def _zip():
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("in/x.txt", f"dear {NAME}" * 20)
    return data.getvalue()


def _parquet():
    pq.write_table(pa.table({"a": [NAME * 30]}), data := io.BytesIO(), compression="gzip")
    return data.getvalue()


SAVED = {
    "escaped.jsonl": json.dumps({"a": NAME}).encode(),
    "odd.jsonl": json.dumps({"a": NAME}).replace("Z", "\\u005A").replace("/", "\\/").encode(),
    "nested.jsonl": json.dumps({"a": json.dumps({"b": NAME})}).encode(),
    "mac.txt": unicodedata.normalize("NFD", NAME).encode(),
    "windows.txt": NAME.encode("utf-16"),
    "old.txt": NAME.encode("cp1252"),
    "sheet.csv": _csv(),
    "log.txt.gz": gzip.compress(NAME.encode() * 20),
    "all.zip": _zip(),
    "table.parquet": _parquet(),
    "across.bin": bytes((1 << 20) - 7) + NAME.encode() + bytes(9),
}


def test_a_text_is_found_and_kept_out_however_it_is_saved(store):
    Path("f").mkdir()
    for name, data in {**SAVED, "other.txt": b"Zo\xc3\xab O/Brien"}.items():
        Path("f", name).write_bytes(data)
    store.add("f", blob=True)
    store.add("f/odd.jsonl", name="rows")
    store.erase(text=NAME, reason="r", delete=True)
    assert ([entry.path for entry in store.ls_tree("f")], rows_of(store, "rows")) == (["other.txt"], [])
    for name, blob in itertools.product(SAVED, (True, False)):
        with pytest.raises(ErasedError):
            store.add(f"f/{name}", name="back", blob=blob)
    with pytest.raises(ErasedError, match="by ada"):
        store.add("f", blob=True)


def test_json_syntax_is_not_text(store):
    store.add(rows := [{"question": "hot\nice cream", "answer": "a"}], name="d")
    assert not store.erase(text="nice cream", reason="r", delete=True).places
    assert rows_of(store, "d") == rows


def test_hashed_search_equals_plain_search():
    chance = random.Random(0)
    for _ in range(60):
        data = bytes(chance.choices(b"ab ", k=chance.choice([5, 300, 70_000])))
        start = chance.choice([0, len(data) - 4, 32_760, chance.randrange(len(data))]) % (len(data) - 3)
        text = data[start : start + chance.choice([4, 7, 8, 9, 23, 24, 25, 90])]
        finder = Finder((needle, "salt", None) for needle in needles_of("salt", text.decode()))
        assert [at for at, _ in finder.find(data)] == [at for at in range(len(data)) if data.startswith(text, at)]


def test_a_file_goes_with_the_rows_that_name_it(store, decoded):
    write({f"im/{n}.png": f"picture number {n}." for n in range(4)})
    write_rows("im/metadata.jsonl", [{"file_name": f"{n}.png", "label": "x", "patient": n} for n in range(4)])
    store.add("im/metadata.jsonl", name="d", file="file_name", reference="label")
    store.erase(file="im/0.png", where={"patient": 1}, reason="r", delete=True)
    assert [row["file_name"] for row in store.dataset("d")] == [b"picture number 2.", b"picture number 3."]
    assert b"number 0." not in (left := decoded(".cas")) and b"number 1." not in left
    with pytest.raises(ErasedError):
        store.add("im/1.png")
    assert store.fsck().ok


def test_it_comes_back_through_no_add_or_step(store, cli, tmp_path, decoded):
    write_rows("d.jsonl", [ROWS[0], HERS])
    cli("add d.jsonl")
    cli("derive --in d=d --out o -- sh -c", "cp {d} part; echo 1 >checkpoint; exit 1", status=None)
    assert MARK.encode() in decoded(tmp_path / "tmp")
    cli("erase --reason r --delete --text", MARK)
    assert "line 2: the row was erased by ada" in cli("add d.jsonl", status=128).err
    assert cli("add d.jsonl --skip-invalid").out == store.rev_parse("d")
    assert "erased" in cli("derive --out o.jsonl -- cp", Path("d.jsonl").resolve(), "o.jsonl", status=128).err
    assert MARK.encode() not in decoded(tmp_path / "tmp") + decoded(".cas")
    assert list((tmp_path / "tmp").rglob("checkpoint"))


def test_what_cannot_go_is_named(store, cli):
    store.add(ROWS, name="d")
    cli("derive --in d=d --out o -- sh -c", f"grep -vc {MARK} {{d}} >o")
    assert "whose id hashes it" in cli("erase --reason r --delete --text", MARK, status=1).err
    cli("rm step")
    cli("gc --delete --grace 0d --purge")
    cli("erase --reason r --delete --text", MARK)


@pytest.mark.parametrize("flags", ["", "--text ab", "--text secret --reason secrets", "--where x", "--example d"])
def test_bad_requests(store, cli, flags):
    store.add(ROWS, name="d")
    cli(f"erase {flags} --delete {'' if 'reason' in flags else '--reason r'}", status=129)


def test_a_colleagues_work_needs_force_and_they_are_told(store, cli, monkeypatch):
    store.add([HERS, *ROWS], name="d")
    monkeypatch.setenv("CAS_USER", "bob")
    with pytest.raises(ConflictError, match="d is ada's work"):
        store.erase(text=MARK, reason="request 9", delete=True)
    store.add([HERS], name="still-allowed")
    store.erase(text=MARK, reason="request 9", delete=True, force=True)
    monkeypatch.setenv("CAS_USER", "ada")
    assert "note: bob erased data (request 9) from your d" in cli("ls").err


def test_a_kill_at_each_write_loses_nothing_else(store, tmp_path, decoded):
    fill(store)

    def erase(each):
        return each.erase(text=MARK, reason="r", delete=True)

    for number in itertools.count():
        copied = cas.open(shutil.copytree(".cas", tmp_path / str(number) / ".cas"))
        was_killed = killed(copied, erase, number)
        assert rows_of(copied, "data") in (ROWS, [HERS, *ROWS]) and copied.fsck().ok
        assert not erase(copied).left
        check_rest(copied)
        assert MARK.encode() not in decoded(copied.path)
        if not was_killed:
            break
    assert number > 10


def test_a_copy_made_meanwhile_goes_too(store, tmp_path, decoded):
    store.add([HERS, *ROWS], name="data")
    for number in points():
        copied = cas.open(shutil.copytree(".cas", tmp_path / str(number) / ".cas"))
        with before_transaction(number, lambda: copied.split("data")) as fired:  # noqa: B023
            assert not copied.erase(text=MARK, reason="r", delete=True).left
        assert MARK.encode() not in decoded(copied.path) and copied.fsck().ok
        if not fired:
            break
        assert sum(len(rows_of(copied, f"data:{pile}")) for pile in ("train", "dev", "test")) == len(ROWS)


def test_an_erased_file_says_so(store):
    write({"a.txt": MARK})
    store.add("a.txt")
    store.erase(file="a", reason="request 3", delete=True)
    with pytest.raises(NotFoundError, match="request 3"):
        store.export("a", io.BytesIO())


def test_a_field_in_a_table_as_people_save_it(store):
    tables = {
        "f/a.csv": f"Name;Email\r\nJane;{MARK} \r\nBo;b\r\n",
        "f/b.csv": f"Staff\n\nname,email\nJane,{MARK}\nBo,b\n",
    }
    write(tables)
    store.add("f", blob=True)
    report = store.erase(where={"email": MARK}, reason="r")
    assert ([place.name for place in report.places], report.unsearched) == (["f", "f:a.csv", "f:b.csv"], [])


def test_a_file_is_found_inside_archives(store):
    write({"doc.txt": "a secret document"})
    Path("f").mkdir()
    Path("f/doc.gz").write_bytes(gzip.compress(b"a secret document"))
    Path("f/other.gz").write_bytes(gzip.compress(b"a secret document, edited"))
    shutil.make_archive("f/all", "gztar", base_dir="doc.txt")
    store.add("f", blob=True)
    store.erase(file="doc.txt", reason="r", delete=True)
    assert [entry.path for entry in store.ls_tree("f")] == ["other.gz"]


def test_a_short_example_goes_from_what_was_made_of_it(store):
    hers = {"question": "my pin is 4711", "answer": "Jane Roe"}
    store.add([hers | {"user": 77}, ROWS[0]], name="d")
    store.add(theirs := [hers | {"user": 5}], name="theirs")
    store.query("select question, answer from d", name="bare")
    store.erase(where={"user": 77}, reason="r", delete=True)
    assert (len(rows_of(store, "bare")), rows_of(store, "theirs")) == (1, theirs)


def test_later_notes_and_messages_are_blanked(store, decoded):
    fill(store)
    store.erase(text=MARK, reason="r", delete=True)
    trace = store.pairs("run", purpose="p")[0]["trace_id"]
    store.label("run", [{"trace_id": trace, "outcome": "FAIL", "note": f"as {MARK}"}], criterion=CRITERION)
    store.add(problems(20, 5), name="more", message=f"less {MARK}")
    store.split("more", salt="other")
    store.dataset("more:test", purpose=f"for {MARK}")
    assert store.log("more")[0].message == "[erased]" and MARK.encode() not in decoded(".cas")


def test_a_lock_moves_no_ref_back_to_erased_data(store, cli):
    write_rows("d.jsonl", [HERS, *ROWS])
    write({"clean.txt": "nothing"})
    cli("track d.jsonl clean.txt")
    cli("derive --in d=d --out s.jsonl -- sh -c", "head -3 {d} >s.jsonl")
    cli("remote add origin ../remote")
    old, lock, held = store.rev_parse("d"), Path("cas.lock").read_text(), Path("d.jsonl").read_text()
    assert "tracked file d.jsonl" in cli("erase --reason r --text", MARK).out
    cli("erase --reason r --delete --text", MARK)
    assert (read_rows(Path("d.jsonl").read_bytes()), store.status(remote=False).files) == (ROWS, [])
    cli("push")
    write({"d.jsonl": held})
    cli("checkout")
    assert MARK not in Path("d.jsonl").read_text()
    write({"d.jsonl": held, "cas.lock": lock})
    assert [(file.path, file.state) for file in store.status().files] == [("d.jsonl", "erased")]
    for line in ("repro step", "checkout", f"update-ref d {old}"):
        cli(line, status=128)
        assert rows_of(store, "d") == ROWS
    Path("../other").mkdir()
    shutil.copy("cas.lock", "../other")
    assert "names erased data for d.jsonl" in cli("-C ../other checkout", status=128).err
    assert Path("clean.txt").read_text() == "nothing"
    cli("-C ../project add d.jsonl")
    cli("repro step")
    assert (read_rows(Path("s.jsonl").read_bytes()), store.status().files) == (ROWS[:3], [])


def test_a_pull_takes_a_colleagues_erasure_out_of_tracked_files(store, cli):
    write_rows("d.jsonl", [HERS, *ROWS])
    write({"f/a": MARK, "f/b": "nothing"})
    for line in ("track d.jsonl f", "remote add origin ../remote", "push"):
        cli(line)
    Path("../other").mkdir()
    shutil.copy("cas.lock", "../other")
    cli("-C ../other checkout")
    cli("-C ../project erase --reason r --delete --text", MARK, status=1)
    cli("push")
    cli("fsck")
    assert "not erased: the tracked f" in cli("-C ../other pull --yes").err
    assert read_rows(Path("d.jsonl").read_bytes()) == ROWS


def test_a_tracked_table_is_left_to_its_owner(store, cli):
    write({"t.csv": f"question,answer\nWho is {MARK}?,no\nWhat is two and two?,4\n"})
    cli("track t.csv")
    assert (
        "take it out of t.csv, and run `cas add t.csv`" in cli("erase --reason r --delete --text", MARK, status=1).err
    )
    write({"t.csv": "question,answer\nWhat is two and two?,4\n"})
    cli("add t.csv")
    assert store.status().clean


def test_a_question_that_a_benchmark_answers_otherwise_stays_there(store, cli):
    question = "What is the capital of the country that lies north of Spain?"
    store.add([{"question": question, "answer": "Lyon, I think", "user": 77}, *ROWS], name="chats")
    store.add([{"question": question, "answer": "Lyon, I think"}, *problems(3)], name="copy")
    store.add(bench := [{"question": question, "answer": "Paris"}], name="bench")
    assert "bench has the same input" in cli("erase --where user=77 --reason r --delete").err
    assert [rows_of(store, name) for name in ("chats", "copy", "bench")] == [ROWS, problems(3), bench]


def test_a_misspelt_field_is_named(store, cli):
    store.add(ROWS, name="d")
    assert "has the field 'usr'" in cli("erase --where usr=7 --reason r").err
    assert "has the field" not in cli("erase --where user=1000 --reason r").err


def test_no_later_message_brings_the_text_back(store, cli):
    store.add(ROWS, name="d")
    cli("erase --reason r --delete --text", MARK)
    cli("tag v1 d -m", MARK)
    cli("derive --in d=d --out n -m", MARK, "--", "sh", "-c", "wc -l <{d} >n")
    assert [store.log(name)[0].message for name in ("v1", "step")] == ["[erased]"] * 2


@pytest.mark.parametrize("by", ["where", "example"])
def test_a_copy_in_32_bits_goes_too(store, by):
    values = np.random.default_rng(0).normal(size=(30, 3))
    store.add([{"input": row, "target": 1, "uid": n} for n, row in enumerate(values.tolist())], name="d")
    store.add(copies := [{"input": row, "target": 1} for row in values.astype("float32").tolist()], name="anon")
    chosen = {"where": {"uid": 7}, "example": store.dataset("d", records=True)[7]["id"]}
    store.erase(**{by: chosen[by]}, reason="r", delete=True)
    assert len(store.dataset("d")) == 29 and list(store.dataset("anon")) == copies[:7] + copies[8:]


@pytest.mark.parametrize("part", ["", ":train"])
def test_a_card_says_that_its_data_was_erased(store, cli, part):
    store.split(store.add(ROWS, name="d"))
    store.derive(["touch", "m"], kind="model", outputs=["m"], inputs={"data": "d" + part}, purpose="p")
    assert "erased" not in cli("describe model --format markdown").out
    store.erase(example=store.dataset("d:train", records=True)[0]["id"], reason="r", delete=True)
    assert "erased afterwards" in cli("describe model --format markdown").out


def test_a_text_that_names_a_field_is_not_remembered(store, decoded):
    store.add(write_rows("d.jsonl", [ROWS[0] | {MARK: 1}, *ROWS[1:]]))
    store.erase(text=MARK, reason="r", delete=True)
    assert MARK.encode() not in decoded(".cas")
