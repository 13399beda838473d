"""Workbooks, keyed and nested JSON, folders that are one table, and rows that go out as they came."""

import datetime
import json
import sys
from pathlib import Path

import duckdb
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.formats.test_tables import hugging_face  # noqa: F401
from tests.support import problems, write, write_rows

ROWS = problems(40)


def test_a_workbook(store, cli):
    book, when = openpyxl.Workbook(), datetime.datetime(2026, 6, 10, 1, 2)
    for row in (["My data"], [], [None, "text", "label", "when"], [None, "007", 7, when], [], [None, "b", 0.5, None]):
        book.active.append(row)
    book.create_sheet("empty")
    book.save("d.xlsx")
    assert "--header-line 3" in cli("add d.xlsx", status=128).hint
    cli("add d.xlsx --header-line 3")
    expected = [{"text": "007", "label": 7, "when": when.isoformat()}, {"text": "b", "label": 0.5, "when": None}]
    assert cli("export d").rows == expected
    assert cli("describe --json", store.dataset("d", records=True)[1]["id"]).json["found_in"][0]["line"] == 6
    book["empty"].append(["input"]), book["empty"].append([True])
    book.save("two.xlsx")
    assert "--sheet Sheet or --sheet empty" in cli("add two.xlsx", status=128).hint
    cli("add two.xlsx --sheet empty")
    assert cli("export two").rows == [{"input": True}]
    Path("cut.xlsx").write_bytes(Path("d.xlsx").read_bytes()[:900])
    assert "cannot read the workbook" in cli("add cut.xlsx", status=128).err
    assert "--format excel" in cli("add", Path("d.xlsx").rename("d.csv"), status=128).hint


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "records", "lists"])
def test_each_layout_of_json(cli, orient, indent):
    frame = pd.DataFrame(ROWS)
    text = (
        json.dumps(frame.to_dict("list"), indent=indent)
        if orient == "lists"
        else frame.to_json(orient=orient, indent=indent)
    )
    write({"d.json": text})
    cli("add d.json")
    assert cli("export d").rows == [({"id": str(n)} if orient == "index" else {}) | row for n, row in enumerate(ROWS)]


def test_settings_stay_bytes_and_no_id_is_lost(cli):
    write(
        {
            "grid.json": json.dumps({"lr": [1, 2], "size": [3, 4]}, indent=1),
            "d.json": '{"1": {"input": 1}, "1": {"input": 2}, "2": {"input": 3}}',
        }
    )
    assert cli("add grid.json --json").json["kind"] == "blob"
    assert "occurs twice" in cli("add d.json", status=128).err


@pytest.mark.parametrize("flags", ["", "--rows data[:].paragraphs[:].qas", "--rows data[*].paragraphs[].qas[:]"])
def test_nested_rows_have_the_outer_fields(cli, flags):
    paragraphs = [
        {"id": p, "context": f"c{p}", "qas": [{"id": q, "question": q, "answers": []} for q in "xy"[:p]]}
        for p in range(3)
    ]
    write({"d.json": json.dumps({"version": 1, "data": [{"title": "t", "paragraphs": paragraphs}]})})
    assert "--input question --input context --reference answers" in cli(f"add d.json {flags}").err
    assert cli("export d").rows == [
        {"title": "t", "paragraphs_id": p, "context": f"c{p}", "id": q, "question": q, "answers": []}
        for p, q in ((1, "x"), (2, "x"), (2, "y"))
    ]
    write_rows("e.jsonl", paragraphs)
    assert cli("add e.jsonl --rows [:].qas --json").json["rows"] == 3
    assert "'nope' is no array" in cli("add e.jsonl --rows [:].nope", status=128).err


def test_lines(cli):
    Path("d.txt").write_bytes(b"\xef\xbb\xbfone\r\n\r\n two\xe2\x80\xa8too\nthree")
    cli("add d.txt --format lines")
    assert [record["input"] for record in cli("export d --records").rows] == ["one", " two\u2028too", "three"]


def test_a_long_window_of_zstd(cli):
    line = b'{"input": "a"}\n'
    Path("d.jsonl.zst").write_bytes(b"\x28\xb5\x2f\xfd\0\xa8" + (len(line) << 3 | 1).to_bytes(3, "little") + line)
    assert cli("add d.jsonl.zst --json").json["rows"] == 1


def test_saved_datasets(store, cli, hugging_face):  # noqa: F811
    whole = hugging_face.Dataset.from_list(ROWS).class_encode_column("answer")
    hugging_face.DatasetDict(train=whole.select(range(30)), test=whole.select(range(30, 40))).save_to_disk("both")
    whole.save_to_disk("one", num_shards=3)
    hugging_face.load_from_disk("one").map(lambda row: {"answer": 0})  # leaves a cache there
    cli("add one both")
    assert [list(store.dataset(name)) for name in ("one", "both/test")] == [list(whole), list(whole)[30:]]
    assert store.dataset("one").to_datasets().features == whole.features
    assert "cas add both/train both/test" in cli("add both --name all", status=129).hint
    assert [cli(f"add both --json {flag}").json["kind"] for flag in ("--blob", "")] == ["tree"] * 2


@pytest.mark.parametrize("writer", ["pyarrow", "duckdb", "polars"])
def test_partitions_are_columns(store, cli, writer):
    table = pa.Table.from_pylist(
        [{**row, "y": n % 2, "zip": ["007", "a/b c", None][n % 3]} for n, row in enumerate(ROWS)]
    )
    if writer == "pyarrow":
        pq.write_to_dataset(table, "d", partition_cols=["y", "zip"])
    elif writer == "duckdb":
        duckdb.from_arrow(table).write_parquet("d", partition_by=["y", "zip"])
    else:
        pl.from_arrow(table).write_parquet("d", partition_by=["y", "zip"])
    Path("d/_SUCCESS").touch()
    cli("add d")
    cli("add --name files", *Path("d").glob("*/*/*.parquet"))
    for name in ("d", "files"):
        assert sorted(store.dataset(name), key=lambda row: int(row["answer"])) == table.to_pylist()


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        ("train test", "tree"),
        ("train-00000-of-00001 test-00000-of-00001", "tree"),
        ("fold_1 fold_2", "tree"),
        ("train-00000-of-00002 train-00001-of-00002", "dataset"),
        ("part-0 part-1", "dataset"),
    ],
)
def test_only_the_shards_of_one_table_are_joined(cli, names, kind):
    Path("d").mkdir()
    for name in names.split():
        pq.write_table(pa.Table.from_pylist(ROWS), f"d/{name}.parquet")
    assert cli("add d --json").json["kind"] == kind
    assert cli("add d --format parquet --json").json["rows"] == 80


@pytest.mark.parametrize("name", ["d.csv", "d.tsv", "d.csv.gz"])
def test_cells_come_back_as_they_came(store, cli, name):
    rows = [{"input": text, "n": "007"} for text in ("a,b\tc", 'say "x"', "one\rtwo\nthree", "=1+1", " é ", "")]
    first = store.add(rows, name="d")
    assert "1 cell(s) begin as formulas do" in cli("export d -o", name).err
    assert store.add(name, name="again").id == first.id
    store.add([{"input": 1.5, "a": None}, {"input": [True], "b": "x"}], name="typed")
    assert cli("export typed --format csv").out == "input,a,b\n1.5,,\n[true],,x"


CHATS = [
    {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}], "n": 1, "big": 2**60},
    {"messages": [{"role": "user", "content": [{"text": "c"}]}, {"role": "assistant", "calls": [{"a": {}}]}], "n": 0.5},
]


def test_other_libraries_take_a_dataset(store, hugging_face):  # noqa: F811
    data = store.dataset(added := store.add(CHATS, name="d"))
    table = data.to_arrow()
    assert table["messages"].to_pylist()[1] == [
        {"role": "user", "content": '[{"text": "c"}]', "calls": None},
        {"role": "assistant", "content": None, "calls": [{"a": "{}"}]},
    ]
    assert duckdb.sql("select messages[1].content, n, big from data").fetchall()[0] == ("a", 1.0, 2**60)
    assert pl.DataFrame(data).to_dicts() == list(data.to_datasets()) == table.to_pylist()
    frame = data.to_pandas()
    assert (list(frame["messages"]), frame["big"][0]) == ([row["messages"] for row in CHATS], 2**60)
    assert store.add(data, name="again").id == added.id


COPY = "import shutil, sys; shutil.copy(*sys.argv[1:])"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_step_takes_a_table_and_its_table_can_be_split_and_audited(store, cli, suffix):
    def step(name, source, *more):
        line = f"derive --kind {name} --in x={source} --format x={suffix} --out {name}.{suffix} --json"
        return cli(line, *more, "--", sys.executable, "-c", COPY, "{x}", f"{name}.{suffix}").json

    store.add(ROWS, name="d")
    step("copy", "d")
    assert (
        step("copy", "d")["hit"]
        and getattr(pl, f"read_{suffix}")(f"copy.{suffix}")["question"][0] == ROWS[0]["question"]
    )
    counts = cli("split copy --json").json["counts"]
    assert counts == store.split("d").counts and len(store.dataset(f"copy:copy.{suffix}:dev")) == counts["dev"]
    step("model", "copy:train")
    assert cli("audit model --against copy:test").out.startswith("NOT FOUND")
    assert cli("audit model --against copy --json", status=1).json["seen"] == counts["train"]
    assert store.rev_parse("d") in {node["id"] for node in store.describe("model")["upstream"]}
    before = len(store.access_log())
    assert cli("export copy").data == Path(f"copy.{suffix}").read_bytes() and len(store.access_log()) == before + 1
    store.add(problems(50), name="d")
    step("copy", "d")
    assert len(store.dataset("copy:train")) >= counts["train"]
    for line in (
        "gc --delete --grace 0d",
        "fsck",
        "remote add origin remote",
        "push",
        "clone remote clone",
        "-C clone fsck",
    ):
        cli(line)
    assert len(cli("export copy@{1}:dev").rows) == counts["dev"]


def test_a_pile_and_a_step_get_the_columns_own_types(store, cli):
    table = pa.Table.from_pylist([{**row, "x": 1.5} for row in ROWS]).cast(
        schema := pa.schema({"question": pa.large_string(), "answer": pa.string(), "x": pa.float32()})
    )
    store.split(store.add(table, name="d"))
    cli("derive --in x=d:train --format x=parquet --out o.parquet -- cp {x} o.parquet")
    assert pq.read_schema("o.parquet") == schema == store.dataset("d:dev").to_arrow().schema


def test_an_audit_looks_into_every_sheet_and_arrow_file(store, cli):
    store.add(ROWS, name="bench")
    Path("folder").mkdir()
    with pd.ExcelWriter("folder/a.xlsx") as book:
        for number in range(2):
            pd.DataFrame(ROWS[number * 5 :][:5]).to_excel(book, sheet_name=f"s{number}", header=not number)
    pd.DataFrame(ROWS[20:]).to_feather("folder/b.feather")
    cli("add folder")
    assert cli("audit folder --against bench --json", status=1).json["seen"] == 30


@pytest.mark.parametrize("writer", ["cas", "pandas"])
def test_a_list_in_a_cell_is_still_a_copy(store, cli, writer):
    rows = [{**row, "choices": ["it's one", "two"]} for row in ROWS]
    counts = store.split(store.add(rows, name="d")).counts
    cli("export d -o e.csv") if writer == "cas" else pd.DataFrame(rows).to_csv("e.csv", index=False)
    cli("add e.csv")
    assert cli("split e --join-copies --json").json["counts"] == counts
    assert cli("audit e:train --against d:test").out.startswith("NOT FOUND")


def test_a_steps_folder_of_partitions_is_a_table(store, cli):
    def write_parts(space):
        pq.write_to_dataset(pa.Table.from_pylist([{**row, "y": 1} for row in ROWS]), space.outputs["parts"], ["y"])

    store.derive(write_parts, kind="p", outputs=["parts"])
    assert sum(store.split("p").counts.values()) == 40 and store.dataset("p:dev")[0]["y"] == 1
    cli("export p -o back")
    assert store.access_log()[-1].action == "export" and Path("back/y=1").is_dir()
    cli("derive --in x=p --format x=parquet --out o.parquet -- cp {x} o.parquet")
    cli("export step -o o.csv")
    assert Path("o.csv").read_text().startswith("question,answer,y\n")


def test_a_missing_part_is_refused(cli):
    Path("d").mkdir()
    pq.write_table(pa.Table.from_pylist(ROWS), "d/train-00000-of-00003.parquet")
    assert "lacks 2 of the 3 parts" in cli("add d", status=128).err
