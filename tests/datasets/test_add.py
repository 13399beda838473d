import io
import json
import os
import random
import signal
import subprocess
from pathlib import Path

import pytest
from blake3 import blake3

import cas
from cas.datasets.ingest import pipeline as ingest
from cas.errors import BadInputError, CasError
from tests.support import CAS, corpus, example_id, plain_id, questions, read_rows, segments, spawn, write_rows

GOOD = b'{"question": "q", "answer": "a"}\n'


def exported(store, name, **options):
    store.export(name, file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "flags", "input", "reference", "normalized"),
    [
        ("gsm8k/train.jsonl", "", "question", "answer", 0),
        ("mbpp/mbpp.jsonl", "--input text --reference code", "text", "code", 972),
    ],
)
def test_real_files(cli, name, flags, input, reference, normalized):
    path = corpus(name)
    added = cli(f"add --json --name data {flags}", path).json
    mapping = {"input": [[input]], "reference": [reference], "group": None, "tags": [], "raw": False, "traces": None}
    ids = [example_id(row[input], row[reference]) for row in read_rows(path)]
    assert added["id"] == plain_id(["dataset-v1", blake3(path.read_bytes()).hexdigest(), mapping])
    assert (added["rows"], added["examples"], added["new"]) == (len(ids), len(set(ids)), len(set(ids)))
    assert added["normalized"] == normalized
    assert cli("export data").data == path.read_bytes()
    assert [record["id"] for record in cli("export data --records").rows] == ids
    assert sum(file.stat().st_size for file in segments()) < path.stat().st_size / 2

    before = segments()
    for again in (
        cli("add --json --name data", path),
        spawn("add", "-", "--json", "--name", "data", stdin=path.read_bytes()),
    ):
        assert [again.json[key] for key in ("id", "new", "new_rows", "normalized")] == [added["id"], 0, 0, normalized]
    assert segments() == before
    assert len(cli("log data --json").json) == 1


CHAT = [{"role": "user", "content": "u"}, {"role": "assistant", "content": "a"}]


@pytest.mark.parametrize(
    ("row", "input", "reference"),
    [
        ({"input": "i", "id": 3}, "i", None),
        ({"input": "i", "ideal": "r"}, "i", "r"),
        ({"input": "i", "target": "r"}, "i", "r"),
        ({"question": "i", "truth": "r", "answer": "model", "context": "c"}, "i", "r"),
        ({"Question ": "i", "ANSWER": "r"}, "i", "r"),
        ({"prompt": "i", "chosen": "c"}, "i", None),
        ({"prompt": "i", "canonical_solution": "r", "test": "t"}, "i", "r"),
        ({"instruction": "i", "input": "", "output": "r"}, {"instruction": "i", "input": ""}, "r"),
        ({"Instruction": "i", "Input": "", "Output": "r"}, {"instruction": "i", "input": ""}, "r"),
        ({"messages": CHAT}, CHAT[:1], CHAT[1]),
        ({"conversations": [{"from": "human"}, {"from": "gpt"}]}, [{"from": "human"}], {"from": "gpt"}),
        ({"messages": CHAT[::-1]}, ..., None),
        ({"question": "i", "answer": "model", "reference": "r"}, ..., None),
        ({"text": "t", "code": "c"}, ..., None),
    ],
)
def test_recognised_mappings(cli, row, input, reference):
    added = cli("add", write_rows("d.jsonl", [row]))
    assert ("whole row" in added.err) == (input is ...)
    assert cli("export d --records").json["id"] == example_id(row if input is ... else input, reference)


def test_flags_and_records(cli):
    row = {
        "doc": {"q": "e\u0301", "n": 1},
        "a.b": [1e-5],
        "who": 7,
        "topic": "x",
        "more": ["y", "x"],
        "m": float("nan"),
    }
    write_rows("d.jsonl", [row])
    cli("add d.jsonl --input doc.q --reference a.b --group who --tags topic --tags more")
    record = cli("export d --records").json
    assert json.dumps(record.pop("metadata")) == '{"doc": {"n": 1}, "m": NaN}'
    assert record == {
        "id": example_id("é", [1e-5]),
        "input": "é",
        "reference": [1e-5],
        "group_id": "7",
        "tags": ["x", "y"],
    }
    cli("add d.jsonl --raw")
    assert cli("export d --records").json["id"] == plain_id(["example-v1", "e\u0301", [1e-5]])


def test_a_misspelled_flag_is_refused(cli):
    result = cli("add --reference anwser", write_rows("d.jsonl", questions(2)), status=128)
    assert "no row has the reference field 'anwser'" in result.err
    assert "question, answer" in result.hint


def test_shards_that_spell_the_reference_differently_are_refused(cli):
    write_rows("a.jsonl", questions(2500))
    write_rows("b.jsonl", [{"question": "q", "Answer": "a"}])
    assert "b.jsonl: some rows have 'Answer'" in cli("add a.jsonl b.jsonl --name d", status=128).err
    cli("add", write_rows("both.jsonl", [{"question": "q", "answer": "a", "Answer": "metadata"}]))


def test_a_group_that_first_occurs_late_is_taken(cli, small_blocks):
    write_rows("d.jsonl", [*questions(2500), {"question": "q", "answer": "a", "group_id": "g"}])
    added = cli("add d.jsonl --json").json
    assert (added["mapping"]["group"], added["new"]) == (["group_id"], 2501)
    refused = spawn("add", "-", stdin=Path("d.jsonl").read_bytes(), status=128)
    assert "--group group_id" in refused.hint


@pytest.mark.parametrize(
    "change",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\n" + text.replace(b"\n", b"\n \n"),
        lambda text: text[:-1],
    ],
)
def test_ordinary_variation_gives_the_same_dataset(store, small_blocks, change):
    clean = Path(write_rows("a.jsonl", questions(200))).read_bytes()
    Path("b.jsonl").write_bytes(change(clean))
    assert store.add("b.jsonl").id == store.add("b.jsonl").id == store.add("a.jsonl").id
    assert exported(store, "b") == clean


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"question": "q", ', "broken JSON"),
        (b"[1, 2]", "an array, not an object"),
        (b'{"answer": "a"}', "'question' is missing"),
        (b'{"question": null}', "'question' is null"),
        (b'{"question": [NaN]}', "input field 'question': NaN"),
        (b'{"question": "q", "answer": -Infinity}', "reference field 'answer': -Infinity"),
        (b'{"question": "\\ud800"}', "lone surrogate"),
        (b'{"question": "q", "note": "caf\xe9"}', "invalid UTF-8"),
        (b'{"question": "q", "group_id": 1.5}', "group id"),
    ],
)
def test_a_bad_row_is_named_and_changes_nothing(cli, small_blocks, line, cause):
    before = cli("add", write_rows("d.jsonl", [{**row, "group_id": "g"} for row in questions(3)])).out
    files = segments()
    Path("d.jsonl").write_bytes(b'{"question": "q", "answer": "a", "group_id": "g"}\n\n' * 100 + line + b"\n" + GOOD)
    refused = cli("add d.jsonl", status=128)
    assert "d.jsonl, line 201: " in refused.err
    assert cause in refused.err
    assert (cli("rev-parse d").out, segments()) == (before, files)

    skipping = cli("add d.jsonl --skip-invalid --json")
    assert (skipping.json["rows"], [row["line"] for row in skipping.json["skipped"]]) == (101, [201])
    assert "line 201" in skipping.err
    assert cli("describe --json", example_id("q", "a")).json["found_in"][0]["rows"] == 101


@pytest.mark.parametrize("text", [b"", b"\n \n", b"\xef\xbb\xbf"])
def test_an_empty_file(cli, text):
    Path("d.jsonl").write_bytes(text)
    assert "d.jsonl, line 1: the file is empty" in cli("add d.jsonl", status=128).err


def test_the_row_limit(store):
    row = b'{"input": "%s"}' % (b"x" * ((64 << 20) - 13))
    assert len(row) == 64 << 20
    assert store.add(io.BytesIO(b'{"input": 1}\n' + row + b"\r\n"), name="big").rows == 2
    with pytest.raises(BadInputError, match=r"line 2: .* 64 MiB"):
        store.add(io.BytesIO(GOOD + row + b" \n"), name="bigger", skip_invalid=True)


def test_several_files_are_all_or_nothing(cli):
    write_rows("a.jsonl", questions(3))
    Path("b.jsonl").write_text("oops\n")
    cli("add a.jsonl b.jsonl", status=128)
    assert cli("ls --json").json == []
    write_rows("b.jsonl", questions(3, start=2))
    assert [added["new"] for added in cli("add a.jsonl b.jsonl --json").rows] == [3, 2]
    cli("add a.jsonl b.jsonl --name both")
    assert cli("export both").rows == questions(3) + questions(3, start=2)


def test_a_file_that_changes_while_it_is_read(store, monkeypatch):
    def identify_and_meddle(*arguments):
        with open("d.jsonl", "r+b") as file:
            file.write(b" ")
        os.utime("d.jsonl", ns=(1, 1))
        return identify(*arguments)

    identify = ingest.identify
    monkeypatch.setattr(ingest, "identify", identify_and_meddle)
    with pytest.raises(BadInputError, match=r"d\.jsonl changed while"):
        store.add(write_rows("d.jsonl", questions(5)))
    assert (store.ls(), segments()) == ([], [])


def test_an_edit_that_keeps_size_time_and_first_bytes_is_noticed(store):
    first = store.add(write_rows("d.jsonl", questions(3000)))
    times = os.stat("d.jsonl")
    Path("d.jsonl").write_bytes(Path("d.jsonl").read_bytes().replace(b'"3000"', b'"3001"'))
    os.utime("d.jsonl", ns=(times.st_atime_ns, times.st_mtime_ns))
    second = store.add("d.jsonl")
    assert (second.id != first.id, second.new) == (True, 1)


def test_ctrl_c_changes_nothing(store):
    process = subprocess.Popen([*CAS, "add", "-"], stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    for start in range(0, 320, 40):  # enough for the workers to start
        process.stdin.write("".join(f'{{"input": "{n} {"x" * 100_000}"}}\n' for n in range(start, start + 40)).encode())
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=30)[1], process.returncode) == (b"", 130)
    assert (store.ls(), segments()) == ([], [])


def test_default_names(cli, project):
    cli("add", write_rows("gsm8k/train.v2.jsonl", questions(1)))
    cli("add", write_rows(project.parent / "elsewhere" / "test.jsonl", questions(2)))
    assert [ref["name"] for ref in cli("ls --json").json] == ["gsm8k/train.v2", "test"]
    refused = cli("add", write_rows("test.jsonl", questions(3)), status=128)
    cli(refused.hint.partition(" moves it")[0])
    cli("add", write_rows("test.jsonl", questions(4)))
    assert [version["rows"] for version in cli("log test --json").json] == [4, 3, 2]


@pytest.mark.parametrize("workers", [False, True])
def test_edits_filters_repeats_and_shuffles_come_back_and_cost_only_new_rows(store, small_blocks, monkeypatch, workers):
    if workers:
        monkeypatch.setattr("cas.support.parallel.MIN_BYTES_FOR_WORKERS", 10_000)
    rng, lines, examples = random.Random(5), set(), set()
    rows = [{**row, "pad": "x" * rng.choice([0, 0, 30, 900])} for row in questions(1500)]
    for round in range(6):
        text = Path(write_rows("d.jsonl", rows)).read_bytes()
        added = store.add("d.jsonl")
        ids = {(row["question"], row["answer"]) for row in rows}
        assert (added.new_rows, added.new, added.examples) == (
            len(set(text.splitlines()) - lines),
            len(ids - examples),
            len(ids),
        )
        assert exported(store, "d") == text
        lines, examples = lines | set(text.splitlines()), examples | ids
        rows = rng.choices(rows, k=1400) if round % 2 else rows[round::1] + rows[:50]
        rows = [{**row, rng.choice(["answer", "pad"]): str(round)} if rng.random() < 0.1 else row for row in rows]
    assert store.count_objects().rows == len(lines)


def test_a_python_with_other_unicode_tables_names_that_cause(store, monkeypatch):
    monkeypatch.setattr("cas.store.rows.row_writer.UNICODE_VERSION", "99.0.0")
    store.add(write_rows("d.jsonl", [{"input": "e\u0301"}, {"input": "plain"}]))
    monkeypatch.setattr("unicodedata.normalize", lambda _, text: text)
    assert store.cat_file(plain_id(["example-v1", "plain", None])).kind == "example"
    for action in (lambda: store.cat_file(plain_id(["example-v1", "é", None])), lambda: store.split("d")):
        with pytest.raises(CasError, match=r"Unicode 99\.0\.0"):
            action()


def test_the_first_add_creates_the_store(project):
    with pytest.raises(CasError, match="no store"):
        cas.open().ls()
    cas.open().add(write_rows("d.jsonl", questions(1)))
    (project / "sub").mkdir()
    assert [version.name for version in cas.open("sub").ls()] == ["d"]
    assert (project / ".cas" / ".gitignore").read_text() == "*\n"
