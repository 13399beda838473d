"""A kind is one module, and a link's name decides nothing."""

import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from blake3 import blake3

import cas
from cas.graph import kinds
from cas.graph.kinds.base import REGISTERED
from tests.everything import exported
from tests.support import PROJECT, plain_id, questions, spawn

CARD = re.search(r"(from cas.graph.forms.*?)\nstore = ", (PROJECT / "docs" / "architecture.md").read_text(), re.DOTALL)[
    1
]


@pytest.fixture
def card(store, tmp_path, monkeypatch):
    """The kind of the docs, as a module among the others. Its sample rows and its quote are test rows."""
    (tmp_path / "kinds").mkdir()
    (tmp_path / "kinds" / "card.py").write_text(CARD)
    monkeypatch.setattr(kinds, "__path__", [*kinds.__path__, str(tmp_path / "kinds")])
    store.split(store.add(questions(3), name="bench"), as_pile="test")
    parts = store.hash_object(io.BytesIO(b"text"), write=True), store.add(questions(2), name="samples").id
    record = json.dumps(["card-v1", *parts, questions(3)[2]["question"]]).encode()
    store.update_ref("card", store.hash_object(io.BytesIO(record), kind="card", write=True))
    store.rm("samples")
    yield
    del REGISTERED["card"], sys.modules["cas.graph.kinds.card"]


def test_its_rows_and_its_record_pass_the_gate(store, cli, card, tmp_path):
    assert "comes after" not in cli("describe card --json").out and store.access_log() == []
    cli("derive --in c=card --out n -- sh -c 'cat {c}/* >n'")
    assert store.audit("step", against="bench").seen == 3
    cli("cat-file -p card")
    store.add_remote("origin", tmp_path / "remote")
    store.push("origin", "card")
    assert [entry.action for entry in store.access_log()] == ["derive", "cat-file", "push"]
    assert cli("ls-tree --name-only card").out.split() == ["card.md", "samples.jsonl"]


def test_a_cas_that_lacks_a_kind_carries_and_keeps_it(store, card, tmp_path):
    for line in (f"remote add origin {tmp_path}/remote", "push", f"clone {tmp_path}/remote copy"):
        spawn(*line.split())
    for line in ("gc --delete --grace 0d --purge", "fsck", "describe card"):
        spawn("-C", "copy", *line.split())
    assert b"comes after" not in spawn("describe", "card", "--json").data
    spawn("cat-file", "-p", "card")
    assert [entry.action for entry in store.access_log()] == ["push", "cat-file"]
    assert spawn("audit", "card", "--against", "bench", status=1).out.split()[0] in ("SEEN:", "UNKNOWN")
    assert exported(cas.open("copy"), "card:card.md") == b"text"


def test_one_object_may_be_linked_under_any_names(store):
    Path("t").mkdir()
    for name in ("output 1.txt", "train", "code", "rows"):
        Path("t", name).write_text("same")
    store.add("t")
    assert [holder["name"] for holder in store.describe("t:code")["part_of"]] == ["t"]
    built = store.derive(["sh", "-c", "touch a b"], kind="k", inputs={"code": "t", "traces": "t"}, outputs=["a", "b"])
    assert store.describe(built.outputs["a"])["names"] == ["k:a", "k:b"]
    assert [edge["role"] for edge in store.describe("k")["upstream"][0]["edges"]] == ["code", "traces"]


def test_a_builds_id_follows_its_formula(store):
    data = store.add(questions(20), name="d").id
    pile = store.split("d").piles["dev"]
    first = store.derive(["touch", "o"], kind="a", inputs={"x": "d:dev"}, outputs=["o"])
    second = store.derive(["touch", "p"], kind="b", inputs={"x": "a", "y": "d"}, outputs=["p"])
    notes = b'{"roots":{},"notes":[["program","touch","the system\'s"]]}'
    watched = ["kernel", plain_id(["blob-v1", blake3(notes).hexdigest()]), [], None]
    assert first.build == plain_id(
        ["build-v2", first.id, {"x": [pile, "part", [[data, None, "", False]]]}, first.outputs, [], watched, []]
    )
    inputs = {
        "x": [first.outputs["o"], "output", [[None, first.build, "o", False]]],
        "y": [data, "object", [[None, None, "", False]]],
    }
    assert second.build == plain_id(["build-v2", second.id, inputs, second.outputs, [], watched, []])


def test_a_script_that_keeps_its_modules_alive_ends_quietly():
    script = "import cas, sys; store = cas.open(); store.add([{'input': 1}], name='a'); sys.kept = dict(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr == b""
