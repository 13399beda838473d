import csv
import gzip
import io
import json
from pathlib import Path

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from cas.formats import detect
from cas.formats.input import Input
from cas.formats.options import ReadOptions
from tests.support import example_id, read_rows, spawn

ROWS = [
    {"question": 'Où, "exactly"; là?', "answer": "007"},
    {"question": "two\nlines", "answer": "2,125"},
    {"question": "plain", "answer": " Yes"},
    {"question": "1.0", "answer": "9007199254740993"},
]
IDS = [example_id(*row.values()) for row in ROWS]


def table(rows=ROWS, header=("question", "answer"), pad=(), **dialect):
    writer = csv.writer(text := io.StringIO(), **dialect)
    writer.writerows([*cells, *pad] for cells in [header, *(row.values() for row in rows)] if cells)
    return text.getvalue()


LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
SAME = {
    "a.JSONL": (LINES, ""),
    "lines.json": (LINES, ""),
    "mac.jsonl": (LINES.replace("\n", "\r"), ""),
    "pretty.json": ("\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"), ""),
    "wrapped.json": (json.dumps({"tags": ["[", 1], "data": {"rows": ROWS}, "n": 4}), ""),
    "two.json": (json.dumps({"authors": [{"a": 1}], "rows": ROWS}, indent=1), "--rows rows"),
    "array.txt": (json.dumps(ROWS), "--format json"),
    "a.csv": (table(), ""),
    "excel.CSV": ("\ufeff" + table(delimiter=";", pad=("", "")) + ";;;\r\n", ""),
    "sep.csv": ("sep=|\r\n" + table(delimiter="|"), ""),
    "names.csv": ("\n" + table(header=(" Question", "ANSWER "), quoting=csv.QUOTE_ALL).rstrip(), ""),
    "mac.csv": (table(lineterminator="\r", quoting=csv.QUOTE_ALL), ""),
    "a.tsv": (table(delimiter="\t"), ""),
    "bare.tsv": (table(header=(), delimiter="\t"), "--columns question,answer"),
    "title.csv": ("My data\n\n" + table(), "--header-line 3"),
    "pandas.csv": (table([{"": n, **row} for n, row in enumerate(ROWS)], ("", "question", "answer")), ""),
    "a.jsonl.gz": (gzip.compress(LINES[:40].encode()) + gzip.compress(LINES[40:].encode()), ""),
    "a.json.zst": (zstandard.compress(json.dumps({"rows": ROWS}).encode()), ""),
    "a.csv.GZ": (gzip.compress(table().encode("cp1252")), "--encoding cp1252"),
    "wide.csv": (table().encode("utf-16"), "--encoding utf-16"),
}


def save(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize("name", SAME)
def test_the_same_examples_however_they_are_saved(cli, name):
    content, flags = SAME[name]
    cli(f"add --name d {flags}", save(name, content))
    assert [record["id"] for record in cli("export d --records").rows] == IDS


REFUSED = {
    "spaced.csv": ("a, b\nx, y\n", "a space follows", "--delimiter ', '"),
    "title.csv": ("My data\n\n" + table(), "line 1: this line names 1", "--header-line 3"),
    "padded.csv": ("My data,\r\n" + table(), "looks like a title", "--header-line 2"),
    "latin.csv": (table().encode("cp1252"), "line 2: invalid UTF-8", "--encoding"),
    "wide.csv": (table().encode("utf-16"), "invalid UTF-8", "--encoding utf-16"),
    "wide.json": (json.dumps(ROWS).encode("utf-16"), "UTF-8", "--encoding utf-16"),
    "wide.jsonl": (LINES.encode("utf-16-le"), "line 1", "--encoding utf-16"),
    "twice.csv": ("a,b,a\n1,2,3\n", "two columns are named 'a'", "--columns a,b,a3 --header-line 1"),
    "either.csv": ("a;b, net\nx;1,5\n", "could be separated", "--delimiter ';'"),
    "ragged.csv": (table() + "x,y,z\r\n", "line 7: the row has 3 cell(s)", "--skip-invalid"),
    "joined.csv": (table() * 2, "line 7: the row repeats the header", "--skip-invalid"),
    "quote.tsv": ('a\tb\nx\ty\n"Hi" she said\tz\n', "line 3: a quoted cell", "--no-quotes"),
    "cut.csv": ('a,b\nx,"y\n', "line 2: a quoted cell", ""),
    "empty.csv": ("a,b\n", "no rows", ""),
    "empty.json": ("[]", "no rows", ""),
    "cut.json": (json.dumps(ROWS)[:-9], "row 4: broken JSON", ""),
    "comma.json": (json.dumps(ROWS)[:-1] + ",]", "row 5: broken JSON", ""),
    "more.json": (json.dumps(ROWS) * 2, "more text follows", ""),
    "numbers.json": ("[1, 2]", "row 1: the row is a number", ""),
    "two.json": (json.dumps({"a": [{}], "rows": ROWS}), "several arrays", "--rows rows or --rows a"),
    "array.jsonl": (json.dumps(ROWS, indent=1), "line 1", "--format json"),
    "cut.jsonl.gz": (gzip.compress(LINES.encode())[:-9], "cut short", ""),
    "cut.jsonl.zst": (zstandard.compress(LINES.encode())[:-4], "cut short", ""),
    "fake.parquet": ("PAR1", "cannot read the table", ""),
}


@pytest.mark.parametrize("name", REFUSED)
def test_doubt_gets_a_message_that_names_cause_and_flag(cli, name):
    content, cause, flag = REFUSED[name]
    refused = cli("add", save(name, content), status=128)
    assert name in refused.err
    assert cause in refused.err
    assert flag in refused.hint
    assert cli("ls").out == ""


def test_a_space_after_each_delimiter(cli):
    cli("add --delimiter ', '", save("d.csv", 'a, b\nx, "y, z"\n'))
    assert cli("export d").rows == [{"a": "x", "b": "y, z"}]


def test_places_are_the_files_own(cli):
    cli("add --name d", save("a.csv", "\n" + table()), save("b.json", json.dumps([{"question": "q", "answer": "a"}])))
    places = [cli("describe --json", id).json["found_in"][0] for id in (IDS[2], example_id("q", "a"))]
    assert [(p["file"], p["unit"], p["line"]) for p in places] == [("a.csv", "line", 6), ("b.json", "row", 1)]


def test_a_document_without_rows_is_a_blob(cli):
    assert cli("add --json", save("config.json", json.dumps({"lr": [0.1]}, indent=1))).json["kind"] == "blob"


def test_other_formats_on_stdin():
    for flags, text in (("--format json", json.dumps({"rows": ROWS})), ("--format csv", table())):
        spawn("add", "-", "--name", "d", *flags.split(), stdin=text.encode())
        assert spawn("export", "d").rows == ROWS


@pytest.mark.parametrize(
    ("name", "unit", "cause"),
    [
        ("d.jsonl.zst", b'{"input": 1}\n', "expands past the limit"),
        ("d.csv.zst", b"a\n", "expands past the limit"),
        ("d.json.zst", b" ", "expands past the limit"),
    ],
)
def test_a_bomb_is_refused(cli, name, unit, cause):
    frame = zstandard.compress(unit * (1 << 20))
    assert cause in cli("add", save(name, frame * 2000), status=128).err


@pytest.mark.parametrize(("name", "start"), [("d.jsonl", b'{"a": "'), ("d.csv", b"a\n"), ("d.json", b'[{"a": "')])
def test_an_endless_line_is_refused(cli, name, start):
    assert "64 MiB" in cli("add", save(f"{name}.gz", gzip.compress(start + b"x" * (70 << 20), 1)), status=128).err


def read(name):
    blocks = detect.row_source(Input(name), ReadOptions(), True).blocks()
    return b"".join(block.to_lines()[0] for block in blocks)


texts = st.text('a\\"[]{},: \n\r;é', max_size=5)
values = st.recursive(
    texts | st.floats(allow_nan=False) | st.integers(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=5,
)


@given(st.lists(st.dictionaries(texts, values, max_size=2), min_size=1, max_size=5), st.integers(1, 40), st.booleans())
@settings(max_examples=300)
def test_json_is_cut_between_rows_wherever_the_blocks_end(monkeypatch, rows, block_bytes, wrapped):
    monkeypatch.setattr("cas.formats.blocks.BLOCK_BYTES", block_bytes)
    save(
        "d.json", json.dumps({"x": ["]"], "rows": rows, "y": "["} if wrapped else rows, indent=block_bytes % 2 or None)
    )
    assert read("d.json").decode() == "".join(
        json.dumps(r, ensure_ascii=False, separators=(",", ":")) + "\n" for r in rows
    )


@given(st.lists(st.tuples(texts.map("x{}".format), texts), min_size=1, max_size=90), st.sampled_from(",;\t"))
def test_csv_cells_stay_what_they_are(monkeypatch, cells, delimiter):
    monkeypatch.setattr("cas.formats.blocks.BLOCK_BYTES", 50)
    rows = [{"question": question, "answer": answer} for question, answer in cells]
    assert read_rows(read(save("d.csv", table(rows, delimiter=delimiter)))) == rows
