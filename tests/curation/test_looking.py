"""`show`, `grep` and model cards."""

import gzip
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
from rich.cells import cell_len

from cas.curation.patterns import Pattern
from tests.support import problems, write


def test_show_has_fields_and_turns_within_80_columns(store, cli):
    turns = [{"role": "user", "content": "漢字 " * 400 + "\x1b[2J"}, {"role": "assistant", "content": "b"}]
    store.add(
        [{"messages": turns, "a long name " * 9: n % 2 or None, "tags": ["x"], "n": n} for n in range(9)], name="d"
    )
    out = cli("show d -n 1").out
    assert max(map(cell_len, out.splitlines())) <= 80 and "\x1b" not in out
    assert "\n    assistant: b" in out and re.search(r"integer +5 +1 \(4\)", out) and "row 2" not in out
    assert [field["types"] for field in store.show("d")["fields"]] == [["chat"], ["integer"], ["list"], ["integer"]]
    assert len(cli("show d --sample 7 --json").json["shown"]) == 7
    assert "assistant: b" in cli("show", store.dataset("d", records=True)[0]["id"][:9]).out
    write({"t/a/b.txt": "one\ntwo\n"})
    cli("add t")
    assert "8 B  a/b.txt" in cli("show t").out and cli("show t:a/b.txt -n 1").out.endswith("B\none")


def test_a_large_dataset_is_surveyed_all_over(store, cli, monkeypatch):
    monkeypatch.setattr("cas.curation.show._SURVEY_ROWS", 400)
    store.add([{"input": n, "label": n < 1000} for n in range(2000)], name="d")
    assert dict(store.show("d")["fields"][1]["common"]) == {True: 200, False: 200}
    assert "counts are of 400 rows" in cli("show d").out


TEXTS = ["café", "a/b", 'say "hi"', "two\nlines", "<b>", "Kelvin \u212a", "back\\slash", "12.5", "key", "AB ab"]
PATTERNS = [
    "café",
    "a/b",
    '"hi"',
    "^lines",
    "o.l",
    "<b>",
    "kelvin k",
    r"k\\s",
    "key",
    r"\d\.\d",
    "ab|hi",
    "(?i)AB A",
    "x?",
    "nl",
    "e$",
]


@pytest.mark.parametrize("seed", range(6))
def test_a_row_matches_if_a_value_does(seed):
    chance = random.Random(seed)
    rows = [{"key": chance.choice(TEXTS), "in": [{"x": chance.choice(TEXTS)}]} for _ in range(40)]
    lines = [json.dumps(row, ensure_ascii=chance.random() < 0.5) for row in rows]
    lines = [line.replace("/", "\\/").replace("<", "\\u003c") if chance.random() < 0.5 else line for line in lines]
    for text in PATTERNS:
        regex = re.compile(text, re.MULTILINE | re.IGNORECASE * (seed % 2))
        expected = [at for at, row in enumerate(rows) if regex.search(row["key"]) or regex.search(row["in"][0]["x"])]
        assert Pattern(text, bool(seed % 2), False).rows_in("\n".join([*lines, ""]).encode()) == expected, text


def test_grep(store, cli):
    store.add([{"input": "old needle"}], name="d"), store.add([{"input": "x"}, {"input": "a.Needle"}], name="d")
    write({"t/a.txt": "one\r\nneedle\r\n", "t/b.bin": "\0needle", "t/c.jsonl": '{"a": "n\\u0065edle"}\n'})
    Path("t/d.txt.gz").write_bytes(gzip.compress(b"\nneedle"))
    cli("add t")
    assert cli("grep -i needle").out == 'd:2:{"input":"a.Needle"}'
    assert (cli("grep needle", status=1).out, cli("grep -c -F . d").out, cli("grep -e - d", status=1).out) == (
        "",
        "d:1",
        "",
    )
    assert cli("grep --all -l 'needle$'").out.split() == ["d@{1}", "t:a.txt", "t:b.bin", "t:c.jsonl", "t:d.txt.gz"]
    assert cli("grep needle t").out.splitlines()[:2] == ["t:a.txt:2:needle", "Binary file t:b.bin matches"]
    assert cli("grep '[[:upper:]]' d --json").json == [
        {"name": "d", "count": 1, "lines": [{"number": 2, "text": '{"input":"a.Needle"}'}]}
    ]
    cli("grep '(' d", status=129), cli("grep x nope", status=128)


def test_a_model_card(store, cli):
    store.split(store.add(problems(90), name="a|b", message="from <the> web"))
    store.add(problems(5), name="bench"), store.add_model({"w": np.ones(2)}, name="base")
    kept = store.filter("a|b:train", name="clean", without="bench", sample=7).rows
    write({"train.sh": "cksum <$1 >w.bin"})
    cli("derive --kind model --in d=clean --in m=base --set lr=1 --out w.bin -- sh train.sh {d}")
    card, taken = cli("describe model --format markdown").out, len(store.dataset("a|b:train"))
    assert re.search(
        rf"\| a\\\|b:train \| {store.rev_parse('a|b')[:12]} \| .*from \\<the\\> web \| {taken} \| {kept} \|", card
    )
    sources, filters, base, code = card.split("###")[1:]
    assert "bench" not in sources and "without bench: dropped" in filters and store.rev_parse("base") in base
    assert all(text in code for text in ("lr=1", "train.sh (", "sh train.sh"))
