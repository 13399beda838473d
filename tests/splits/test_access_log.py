import io

import pytest

from cas.errors import ReadOnlyError
from tests.support import example_id, questions, spawn, write_rows


@pytest.fixture
def piles(store, cli):
    cli("add", write_rows("d.jsonl", questions(100)))
    cli("split d")
    train, dev = cli("export d:train").rows, cli("export d:dev").rows
    return {"train": train, "test": [row for row in questions(100) if row not in train + dev]}


def logged(cli):
    return [(entry["action"], entry["purpose"], entry["test_rows"]) for entry in cli("access-log --json").json]


def test_a_test_pile_needs_a_purpose(cli, piles):
    body = cli("describe d:test --json").json["dataset"]
    for line in ("export d:test", "export d:test --purpose ' '", f"export {body}", "diff d:train d:test --rows"):
        refused = cli(line, status=128)
        assert (refused.out, "--purpose" in refused.hint) == ("", True)
    assert logged(cli) == []
    assert cli("export d:test --purpose paper").rows == piles["test"]
    assert logged(cli) == [("export", "paper", {"v1": len(piles["test"])})]
    assert cli("access-log --json").json[0]["user"] == "ada"


def test_every_way_to_test_rows_is_logged_once(cli, piles):
    test, count = piles["test"], len(piles["test"])
    ids = [example_id(*row.values()) for row in test]
    cli(
        "add",
        write_rows("copy.jsonl", [{"input": row["question"], "target": "?"} for row in test[:3] + piles["train"]]),
    )
    cli("add", write_rows("d.jsonl", [row for row in questions(100) if row not in test[:2]]))
    for line in ("diff d@{1} d", f"cat-file -t {ids[0]}", "describe d@{1}:test", "audit copy --against d@{1}:train"):
        cli(line, status=line.startswith("audit"))
    cli("cat-file -p", example_id(*piles["train"][0].values()))
    assert logged(cli) == []

    cli("export d@{1} --records")
    cli("export d")  # a version that is not locked yet
    cli("export copy")  # the same questions under other names
    cli("diff d@{1} d --rows")
    cli("cat-file -p", ids[0])
    spawn("cat-file", "--batch", stdin="\n".join(ids).encode())
    assert [(action, rows["v1"]) for action, _, rows in logged(cli)] == [
        ("export", count),
        ("export", count - 2),
        ("export", 3),
        ("diff", 2),
        ("cat-file", 1),
        ("cat-file", 1),
    ]


def test_the_train_pile_of_another_salt_holds_test_rows(cli, piles):
    cli("split d --salt other")
    rows = cli("export d:train --salt other").rows
    assert logged(cli) == [("export", None, {"v1": sum(row in piles["test"] for row in rows)})]


def test_describe_never_prints_a_test_row(cli, piles):
    for pile, (row, *_) in piles.items():
        id = example_id(*row.values())
        for form in ("text", "json", "mermaid"):
            assert (row["question"] in cli("describe --format", form, id).out) == (
                pile == "train" and form != "mermaid"
            )
        assert [found["pile"] for found in cli("describe --json", id).json["piles"]] == [pile]


def test_no_row_leaves_if_the_log_cannot_be_written(store, piles, monkeypatch):
    monkeypatch.setattr(store._opened().catalogue.lock, "writable", False)
    store.export("d:train", io.BytesIO())
    with pytest.raises(ReadOnlyError, match="access log"):
        store.export("d", file := io.BytesIO())
    assert file.getvalue() == b""
