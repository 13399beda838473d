"""Every type that pyarrow, pandas and Polars write, against the values that the library itself gives."""

import base64
import datetime
import decimal
import json
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

WHEN, FAR = datetime.datetime(2026, 6, 10, 1, 2, 3, 4000), datetime.datetime(9999, 12, 31)
SPAN, PRICE = datetime.timedelta(seconds=-1.5), decimal.Decimal("1.50")
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
UNITS = ("s", "ms", "us", "ns")


def spelled(value):
    """As the docs say."""
    match value:
        case _ if value is None or value is pd.NA or value is pd.NaT:
            return None
        case dict():
            return {key: spelled(item) for key, item in value.items()}
        case list() | tuple() | np.ndarray():
            return list(map(spelled, value))
        case datetime.datetime() if value.tzinfo:
            return value.astimezone(datetime.UTC).isoformat()
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            seconds = abs(value.total_seconds())
            return "-" * (value.total_seconds() < 0) + f"PT{seconds:f}S".replace(".000000", "")
        case decimal.Decimal() | uuid.UUID() | pd.Period():
            return str(value)
        case pd.Interval():
            return spelled({"left": value.left, "right": value.right})
        case bytes():
            return base64.b64encode(value).decode()
        case np.generic():
            return value.item()
    return value


def assert_read(store, source, expected):
    added = store.add(source, name="d", input="n")
    assert json.dumps([row["x"] for row in store.dataset(added)]) == json.dumps(spelled(expected)), type(source)


def assert_comes_back(store):
    store.export("d", "back.parquet")
    ours, theirs = pq.read_table("back.parquet"), pq.read_table("d.parquet")
    assert ours.schema.field("x").type == theirs.schema.field("x").type
    assert ours["x"].to_pylist() == theirs["x"].to_pylist()


LEAVES = {
    **{name: (getattr(pa, name)(), 7) for name in INTEGERS},
    "largest": (pa.uint64(), 2**64 - 1),
    "null": (pa.null(), None),
    "bool": (pa.bool_(), True),
    **{name: (getattr(pa, name)(), 0.5) for name in ("float16", "float32", "float64")},
    **{name: (getattr(pa, name)(), "é") for name in ("string", "large_string", "string_view")},
    **{name: (getattr(pa, name)(), b"\xff\0") for name in ("binary", "large_binary", "binary_view")},
    "fixed": (pa.binary(2), b"\xff\0"),
    **{f"decimal{bits}": (getattr(pa, f"decimal{bits}")(5, 2), PRICE) for bits in (32, 64, 128, 256)},
    **{name: (getattr(pa, name)(), FAR.date()) for name in ("date32", "date64")},
    **{
        f"time {unit}": ((pa.time32, pa.time64)[at // 2](unit), datetime.time(1, 2, 3)) for at, unit in enumerate(UNITS)
    },
    **{f"timestamp {unit}": (pa.timestamp(unit), WHEN.replace(microsecond=0)) for unit in UNITS},
    "far": (pa.timestamp("us"), FAR),
    "early": (pa.timestamp("ms"), WHEN.replace(year=1500)),
    "zoned": (pa.timestamp("us", "Asia/Tokyo"), WHEN),
    **{f"duration {unit}": (pa.duration(unit), SPAN * 2 if unit == "s" else SPAN) for unit in UNITS},
    "dictionary": (pa.dictionary(pa.int8(), pa.string()), "a"),
}
NESTINGS = {
    "alone": lambda type, value: (type, value),
    **{
        name: lambda type, value, name=name: (getattr(pa, name)(type), [value, None, value])
        for name in ("list_", "large_list", "list_view", "large_list_view")
    },
    "fixed list": lambda type, value: (pa.list_(type, 2), [value, value]),
    "struct": lambda type, value: (pa.struct({"a": pa.list_(type), "b": type}), {"a": [value], "b": value}),
    "map": lambda type, value: (pa.map_(pa.int8(), type), [(1, value), (2, None)]),
}
OTHERS = {
    "views": pa.DictionaryArray.from_arrays([0, None, 1], pa.array(["a", "b"], pa.string_view())),
    "many views": pa.DictionaryArray.from_arrays([90], pa.array(map(str, range(99)), pa.string_view())),
    "ordered": pa.DictionaryArray.from_arrays([2, 0], ["low", "middle", "high"], ordered=True),
    "times": pa.array([WHEN, None, WHEN]).dictionary_encode(),
    "runs": pa.RunEndEncodedArray.from_arrays([2, 3], pa.array([WHEN, None])),
    "union": pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array([WHEN, WHEN])]),
    "interval": pa.array([(1, 2, 3), None], pa.month_day_nano_interval()),
    "uuid": pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()),
    "bool8": pa.array([1, 0, None], pa.bool8()),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 2))),
    "empty lists": pa.array([[], None], pa.list_(pa.timestamp("us"))),
}


def check_arrow(store, array):
    table = pa.table({"n": range(len(array)), "x": array})
    with pa.ipc.new_file("d.arrow", table.schema) as file:
        file.write_table(table)
    for source in (table, "d.arrow"):
        assert_read(store, source, array.to_pylist())
    assert_read(store, table.slice(1) or table, array.to_pylist()[1:] or array.to_pylist())
    try:
        pq.write_table(table, "d.parquet")
        theirs = pq.read_table("d.parquet")["x"].to_pylist()
    except (pa.ArrowException, OSError):  # Parquet lacks the type
        return
    assert_read(store, "d.parquet", theirs)
    assert_comes_back(store)


@pytest.mark.parametrize("leaf", LEAVES)
def test_pyarrow(store, leaf):
    for nest in NESTINGS.values():
        type, value = nest(*LEAVES[leaf])
        check_arrow(store, pa.array([value, None, value], type))


@pytest.mark.parametrize("name", OTHERS)
def test_pyarrows_other_types(store, name):
    check_arrow(store, OTHERS[name])


SERIES = {
    **{name: pd.Series([1, 7], dtype=name) for name in (*INTEGERS, "float32", "bool")},
    **{name: pd.Series([1, None], dtype=name) for name in ("Int8", "UInt64", "Float32", "float64", "boolean")},
    "large": pd.Series([2**53 + 1, None], dtype="Int64"),
    **{name: pd.Series(["é", None], dtype=name) for name in ("object", "str", "string", "category")},
    **{f"time {unit}": pd.Series([WHEN.replace(microsecond=0), None], dtype=f"M8[{unit}]") for unit in UNITS},
    "far": pd.Series([FAR, None], dtype="M8[us]"),
    "zoned": pd.Series([WHEN, None]).dt.tz_localize("Asia/Tokyo"),
    "span": pd.Series([SPAN, None]),
    "numbered categories": pd.Series(pd.Categorical([1, None])),
    "period": pd.Series([pd.Period("2026-06"), None]),
    "interval": pd.Series([pd.Interval(0.0, 1.5), None]),
    **{
        type(value).__name__: pd.Series([value, None])
        for value in (PRICE, b"\0", WHEN.date(), WHEN.time(), [1], {"a": 1})
    },
    "arrays": pd.Series([np.arange(2), None]),
    "arrow struct": pd.Series([{"a": 1}, {"a": None}], dtype=pd.ArrowDtype(pa.struct({"a": pa.int64()}))),
    "arrow time": pd.Series([WHEN, None], dtype=pd.ArrowDtype(pa.timestamp("us"))),
}


@pytest.mark.parametrize("name", SERIES)
def test_pandas(store, name):
    frame = pd.DataFrame({"n": [0, 1], "x": SERIES[name]})
    expected = [None if missing else value for value, missing in zip(frame["x"].array, frame["x"].isna(), strict=True)]
    frame.to_parquet("d.parquet"), frame.to_feather("d.feather")
    for source in (frame, "d.feather", "d.parquet"):
        assert_read(store, source, expected)
    if name != "period":
        assert_comes_back(store)


@pytest.mark.parametrize("index", [[10, 11, 12], [5, 1, 9], ["a", "b", "c"]], ids=str)
@pytest.mark.parametrize("name", [None, "id"])
def test_a_frame_and_its_files_agree_on_the_index(store, index, name):
    frame = pd.DataFrame({"id": index, "input": list("xyz")}).set_index("id").rename_axis(name)
    frame.to_parquet("d.parquet", row_group_size=2), frame.to_feather("d.feather")
    expected = frame.reset_index(drop=not name).to_dict("records")
    for source in (frame, "d.parquet", "d.feather", pa.Table.from_pandas(frame)):
        assert list(store.dataset(store.add(source, name="d"))) == expected


POLARS = {
    **{str(type): (type, 7) for type in (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt32, pl.UInt64)},
    **{str(type): (type, 0.5) for type in (pl.Float32, pl.Float64)},
    **{str(type): (type, "a") for type in (pl.String, pl.Categorical, pl.Enum(["b", "a"]))},
    "bool": (pl.Boolean, True),
    "binary": (pl.Binary, b"\0"),
    "null": (pl.Null, None),
    "decimal": (pl.Decimal(5, 2), PRICE),
    "date": (pl.Date, WHEN.date()),
    "time": (pl.Time, WHEN.time()),
    **{f"datetime {unit}": (pl.Datetime(unit, "Asia/Tokyo"), WHEN) for unit in UNITS[1:]},
    **{f"duration {unit}": (pl.Duration(unit), SPAN) for unit in UNITS[1:]},
    "list": (pl.List(pl.Categorical), ["a", None]),
    "array": (pl.Array(pl.Datetime("us"), 2), [WHEN, WHEN]),
    "struct": (pl.Struct({"a": pl.String, "t": pl.Duration("us")}), {"a": "x", "t": SPAN}),
}


@pytest.mark.parametrize("name", POLARS)
def test_polars(store, name):
    type, value = POLARS[name]
    frame = pl.DataFrame({"n": [0, 1, 2], "x": pl.Series([value, None, value], dtype=type)})
    frame.write_parquet("d.parquet"), frame.write_ipc("d.arrow"), frame.write_ipc_stream("d.arrows")
    for source in (frame, "d.arrow", "d.arrows", "d.parquet"):
        assert_read(store, source, frame["x"].to_list())
    assert_comes_back(store)


def test_far_dates_do_not_wrap_around(store):
    table = pa.table({"n": [0, 1], "x": [[WHEN], [FAR]]})
    pq.write_table(table, "d.parquet", use_deprecated_int96_timestamps=True)
    assert_read(store, "d.parquet", [[WHEN], [FAR]])
    given = [np.datetime64("9999-12-31"), np.datetime64("1500-01-01T00:00:00.5"), np.timedelta64(200_000, "D")]
    assert_read(
        store,
        [{"n": 0, "x": given}],
        [[FAR, datetime.datetime(1500, 1, 1, 0, 0, 0, 500000), datetime.timedelta(200_000)]],
    )
