"""Parquet, and rows to and from the libraries that people use."""

import datetime
import decimal
import io
import json
import multiprocessing
import pickle
import uuid
from operator import itemgetter

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cas.datasets.read.normalised import parse_lines
from cas.errors import BadInputError, CasError
from cas.formats.arrow import rows_of
from cas.formats.parquet import write_parquet
from tests.support import example_id, questions, write_rows

WHEN = datetime.datetime(2026, 6, 10, 1, 2, 3)
FROZEN = [
    (pa.uint64(), 2**64 - 1, 2**64 - 1),
    (pa.float32(), 0.1, 0.10000000149011612),
    (pa.float64(), 1e-7, 1e-7),
    (pa.decimal128(5, 2), decimal.Decimal("1.50"), "1.50"),
    (pa.date32(), WHEN.date(), "2026-06-10"),
    (pa.time64("ns"), 1001, "00:00:00.000001001"),
    (pa.time32("ms"), 1500, "00:00:01.500000"),
    (pa.timestamp("ms"), WHEN, "2026-06-10T01:02:03"),
    (pa.timestamp("ns", "Asia/Tokyo"), 1_500_000_000, "1970-01-01T00:00:01.500000+00:00"),
    (pa.duration("ms"), -1500, "-PT1.500000S"),
    (pa.binary(), b"\xff\x00", "/wA="),
    (pa.uuid(), uuid.UUID(int=1).bytes, "00000000-0000-0000-0000-000000000001"),
    (pa.json_(), '{"a": [1.0]}', {"a": [1.0]}),
    (pa.dictionary(pa.int8(), pa.string()), "x", "x"),
    (pa.map_(pa.string(), pa.int8()), [("a", 1)], {"a": 1}),
    (pa.map_(pa.int8(), pa.timestamp("ms")), [(1, WHEN)], [[1, "2026-06-10T01:02:03"]]),
    (
        pa.list_(pa.struct({"t": pa.timestamp("us"), "n": pa.int8()})),
        [{"t": WHEN}],
        [{"t": WHEN.isoformat(), "n": None}],
    ),
]


def test_how_parquet_types_become_json(store):
    columns = {f"c{index}": pa.array([value, None], type) for index, (type, value, _) in enumerate(FROZEN)}
    pq.write_table(pa.table(columns), "d.parquet")
    store.add("d.parquet")
    first, second = store.dataset("d")
    assert json.dumps(list(first.values())) == json.dumps([expected for *_, expected in FROZEN])
    assert set(second.values()) == {None}


values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers(-(2**64), 2**64) | st.sampled_from(["", "é", "1", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=4,
)


@given(st.lists(st.fixed_dictionaries({"a": values}, optional={"b": values}), min_size=1, max_size=4))
@settings(max_examples=300)
def test_no_value_is_lost_in_parquet(rows):
    write_parquet(lambda: (json.dumps(row).encode() + b"\n" for row in rows), parse_lines, file := io.BytesIO())
    assert json.dumps(list(rows_of([pq.read_table(file)])), sort_keys=True) == json.dumps(rows, sort_keys=True)


@pytest.fixture
def hugging_face(monkeypatch, project):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(project / "hf"))
    import datasets

    return datasets


ROWS = [
    {"input": [{"role": "user", "content": "é"}], "target": 2**53 + 1, "score": 1.0, "note": "007"},
    {"input": [{"role": "user", "content": "b"}], "target": 0, "score": 1e-5, "note": None},
]


def test_round_trips_through_the_real_libraries(store, cli, hugging_face):
    id = store.add(ROWS, name="d").id
    cli("export d -o d.parquet")
    frame, dataset = pd.read_parquet("d.parquet"), hugging_face.Dataset.from_parquet("d.parquet", cache_dir="cache")
    relation = duckdb.connect(config={"autoinstall_known_extensions": False}).sql("FROM 'd.parquet'")
    assert relation.fetchall() == [tuple(row.values()) for row in ROWS]
    assert list(dataset) == store.dataset("d").to_arrow().to_pylist() == ROWS
    relation.write_parquet("duck.parquet")
    frame.to_parquet("pandas.parquet")
    dataset.to_parquet("hf.parquet")
    sources = [frame, dataset, dataset.select([1, 0]).select([1, 0]), relation, pq.read_table("d.parquet"), iter(ROWS)]
    for source in (*sources, "duck.parquet", "hf.parquet"):
        assert store.add(source, name="again").id == id, source
    # An older pyarrow sorts the keys of the dicts that pandas hands it, which changes the rows but not the examples.
    added, keeps_order = store.add("pandas.parquet"), pa.array([{"b": 1, "a": 1}]).type.names == ["b", "a"]
    assert (added.new, list(store.dataset("pandas")), added.id == id) == (0, ROWS, keeps_order)


def test_mixed_columns_and_parquet_on_stdout(store, cli):
    store.add([{"input": value} for value in (1, 1.0, "1", [1])], name="d")
    table = pq.read_table(io.BytesIO(cli("export d --format parquet").data))
    assert table["input"].to_pylist() == ["1", "1.0", '"1"', "[1]"]


def test_python_values(store):
    row = {"input": (np.int64(1), np.float32(0.5), np.arange(2), WHEN, datetime.timedelta(seconds=90), b"\0")}
    store.add([row], name="d")
    assert store.dataset("d")[0] == {"input": [1, 0.5, [0, 1], WHEN.isoformat(), "PT90S", "AA=="]}
    for bad, cause in (({"input": {1: 2}}, "key 1"), ({"input": object()}, "object"), (3, "a number")):
        with pytest.raises(BadInputError, match=f"row 2: .*{cause}"):
            store.add([{"input": 1}, bad], name="d")


def test_a_dataset_is_a_sequence(store, small_blocks):
    store.add(write_rows("d.jsonl", rows := questions(900)))
    data = store.dataset("d")
    assert (len(data), list(data), data[-1], data[np.int64(3)], data[700:5:-90]) == (
        900,
        rows,
        rows[-1],
        rows[3],
        rows[700:5:-90],
    )
    with pytest.raises(IndexError):
        data[900]
    assert store.dataset("d", records=True)[5]["id"] == example_id(*rows[5].values())
    store.rm("d")
    store.gc(delete=True, grace="0d")
    assert data[450] == rows[450]
    del data
    assert [item.name for item in store.gc(delete=True, grace="0d").released] == ["d"]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_read_a_test_pile_that_is_logged_once(store, start):
    store.add(questions(100), name="d")
    store.split("d")
    with pytest.raises(CasError, match="purpose"):
        store.dataset("d:test")
    data = store.dataset("d:test", purpose="final")
    with multiprocessing.get_context(start).Pool(1) as pool:
        assert pool.map(itemgetter(3), [data]) == [data[3]]
    assert pickle.loads(pickle.dumps(data)).to_arrow().num_rows == len(data)
    assert [(entry.action, entry.purpose) for entry in store.access_log()] == [("read", "final")]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_pytorch_data_loader(store, start):
    torch = pytest.importorskip("torch")
    store.add(rows := questions(200), name="d")
    loader = torch.utils.data.DataLoader(
        store.dataset("d"), 16, shuffle=True, num_workers=2, multiprocessing_context=start
    )
    assert sorted(answer for batch in loader for answer in batch["answer"]) == sorted(row["answer"] for row in rows)


def test_workers_agree_on_the_columns_of_a_parquet_export(cli, small_blocks, monkeypatch):
    rows = [{"input": f"q{n}", "late": {"x": [] if n < 900 else [n]}, "odd": n if n < 900 else "n"} for n in range(999)]
    cli("add", write_rows("d.jsonl", rows))
    monkeypatch.setattr("cas.support.parallel.MIN_BYTES_FOR_WORKERS", 5000)
    cli("export d -o out.parquet")
    table = pq.read_table("out.parquet")
    assert (table.schema.field("late").type.field("x").type.value_type, list(rows_of([table]))) == (pa.int64(), rows)
