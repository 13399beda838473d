import datetime
import decimal
import json
import uuid
from pathlib import Path

import numpy as np
import pytest

from cas.errors import BadInputError
from cas.graph.kinds import all_kinds, parse_record
from cas.graph.kinds.derivation import DerivationRecord
from cas.graph.kinds.judge import JudgeRecord
from cas.graph.kinds.label import LabelRecord
from cas.graph.kinds.run import RunRecord
from cas.graph.kinds.split_set import SplitSetRecord
from cas.graph.kinds.trace import TraceRecord
from cas.graph.kinds.tree import TreeRecord
from cas.identity.bulk import draw_piles
from cas.identity.canonical import content_id
from cas.identity.config import config_json
from cas.identity.piles import PILES
from cas.identity.text import clean_group, normalize_value
from tests.support import plain_id

VECTORS = [
    vector for group in json.loads(Path(__file__).with_name("vectors.json").read_text()).values() for vector in group
]
A, B = "a" * 64, "b" * 64


def kind_of(value):
    if isinstance(value, dict):
        return "derivation" if "parents" in value else None
    return next((kind for kind in all_kinds() if value[0] == f"{kind}-v1"), None)


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["id"][:8])
def test_vectors(vector):
    assert content_id(vector["value"]) == vector["id"]
    if kind := kind_of(vector["value"]):
        record = parse_record(kind, json.dumps(vector["value"], indent=1).encode())
        assert record.id == vector["id"]
        assert "logical_id" not in vector or record.logical_id([]) == vector["logical_id"]
    if "pile" in vector:
        assert (
            PILES[draw_piles(np.frombuffer(bytes.fromhex(vector["id"]), "S32"), "v1", (0.2, 0.4, 0.4))[0]]
            == vector["pile"]
        )


@pytest.mark.parametrize(
    "value",
    [
        ["pile-v1", A, B, "dev"],
        ["stream-v1", {"x": "float"}, {"seed": 1}],
        ["tree-v1", {"a/b": [A, True]}],
        ["judge-v1", "api", "m", "Is it?\n", "1", {"temperature": 0.0}, [A]],
        ["judge-wrapper-v1", A, "majority", {"of": 3}],
    ],
)
def test_kinds_without_a_published_vector(value):
    assert parse_record(kind_of(value), json.dumps(value).encode()).id == plain_id(value)


def test_defaults_are_filled_in_before_hashing():
    label = LabelRecord.of(trace=A, criterion=B, annotator="h", outcome="PASS", inclusion_probability=1)
    assert label.id == plain_id(["label-v1", A, B, "h", "PASS", None, 1.0])
    assert TraceRecord.of(example=A, run=B, repeat_index=0, output="x", contexts=[]).id == plain_id(
        ["trace-v1", A, B, 0, "x", None]
    )
    assert SplitSetRecord.of(ratios=(1, 0, -0.0)).id == plain_id(["split-set-v1", "v1", [1.0, 0.0, 0.0], "input"])
    run = RunRecord.of(target_version="v1", time="2026-10-11T02:00:00+02:00")
    assert run.id == plain_id(["run-v1", "v1", {}, "2026-10-11T00:00:00+00:00"])
    judges = [JudgeRecord.of(adapter="a", model="m", template=t, template_version=1) for t in ("x\r\ny", "x\ny")]
    assert judges[0].id == judges[1].id


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize("value", [float("nan"), [float("inf")], {1: 2}, "\ud800", nested(101), b"x", {1}])
def test_refused_values(value):
    with pytest.raises(BadInputError):
        content_id(value)


def test_types_stay_apart():
    assert len({content_id(value) for value in (1, 1.0, True, "1", nested(100))}) == 5


def test_keys_are_not_normalised():
    assert normalize_value({"e\u0301\r": ["e\u0301\r\n"]}) == {"e\u0301\r": ["\u00e9\n"]}


@pytest.mark.parametrize("group", ["", " a", "a\n", "a\0b", 1.0, True, ["a"]])
def test_refused_groups(group):
    with pytest.raises(BadInputError):
        clean_group(group)


def test_config_scalars():
    config = [
        datetime.date(2026, 6, 10),
        datetime.datetime(2026, 6, 10, 1, 2),
        datetime.timedelta(days=1),
        decimal.Decimal("1.50"),
        uuid.UUID(int=1),
        (1, {10, 9}),
    ]
    assert config_json(config) == [
        "date:2026-06-10",
        "datetime:2026-06-10T01:02:00",
        "timedelta:86400.0",
        "decimal:1.50",
        "uuid:00000000-0000-0000-0000-000000000001",
        [1, [10, 9]],
    ]
    with pytest.raises(BadInputError, match="object"):
        DerivationRecord.of(kind="k", config={"x": object()})


@pytest.mark.parametrize("paths", [["../x"], ["/x"], ["a//b"], ["a/./b"], [""], ["a", "a/b/c"]])
def test_a_tree_stays_inside_its_folder(paths):
    with pytest.raises(BadInputError):
        TreeRecord.of(files=dict.fromkeys(paths, (A, False)))


def test_a_record_is_validated_again_when_written():
    record = TreeRecord.of(files={})
    record.files["../x"] = (A, False)
    with pytest.raises(BadInputError):
        record.canonical()
