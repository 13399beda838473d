"""Every public file of rows, against counts and ids that are worked out here with other readers."""

import csv
import gzip
import json
from pathlib import Path

import pyarrow.parquet
import pytest
from blake3 import blake3

from tests.support import corpus, example_id, plain_id, read_rows


def load(name):
    path = corpus(name)
    if name.endswith(".gz"):
        return read_rows(gzip.decompress(path.read_bytes()))
    if name.endswith(".jsonl"):
        return read_rows(path)
    if name.endswith(".json"):
        document = json.loads(path.read_bytes())
        return document if isinstance(document, list) else document.get("examples") or document["samples"]
    if name.endswith(".parquet"):
        return pyarrow.parquet.read_table(path).to_pylist()
    if name.endswith(".tsv"):
        return [
            dict(zip(["input", "reference"], line.split("\t"), strict=True)) for line in path.read_text().splitlines()
        ]
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def fields(input, reference=None):
    return lambda row: (row[input], row.get(reference))


def whole(row):
    return row, None


def alpaca(row):
    return {"instruction": row["instruction"], "input": row["input"]}, row["output"]


FILES = {
    "gsm8k/train.jsonl": (7473, fields("question", "answer")),
    "gsm8k/test.jsonl": (1319, fields("question", "answer")),
    "gsm8k/example_model_solutions.jsonl": (1319, fields("question", "ground_truth")),
    "humaneval/HumanEval.jsonl.gz": (164, fields("prompt", "canonical_solution")),
    "mbpp/mbpp.jsonl": (974, whole),
    "truthfulqa/TruthfulQA.csv": (817, fields("Question", "Best Answer")),
    "openai-evals/first-letters.jsonl": (100, fields("input", "ideal")),
    "openai-cookbook/toy_chat_fine_tuning.jsonl": (5, lambda row: (row["messages"][:-1], row["messages"][-1])),
    "alpaca-style/instruction-data.json": (1100, alpaca),
    "alpaca-style/instruction-data-with-response.json": (110, alpaca),
    "bbh/sports_understanding.json": (250, fields("input", "target")),
    "mgsm/mgsm_bn.tsv": (250, fields("input", "reference")),
    "tata/dev.json": (None, whole),
    "azure-rag/baseline_eval_results.jsonl": (200, fields("question", "truth")),
    "azure-rag/baseline2_eval_results.jsonl": (200, fields("question", "truth")),
    "lm-eval/samples_math_perturbed.jsonl": (10, whole),
    "inspect-ai/popularity_log.json": (None, fields("input", "target")),
    "autorag/qa.parquet": (None, whole),
}
SUGGESTED = {"mgsm/mgsm_bn.tsv": "--columns input,reference", "inspect-ai/popularity_log.json": "--rows samples"}


@pytest.mark.parametrize("name", FILES)
def test_a_public_file(cli, name):
    (count, example), rows = FILES[name], load(name)
    if flags := SUGGESTED.get(name, ""):
        assert flags in cli("add", corpus(name), status=128).hint
    added = cli(f"add --name d --json {flags}", corpus(name)).json
    ids = [example_id(*example(row)) for row in rows]
    assert (added["rows"], added["examples"]) == (count or len(rows), len(set(ids)))
    assert [record["id"] for record in cli("export d --records").rows] == ids
    assert cli("export d").rows == rows
    if ".jsonl" not in name:
        text = "".join(json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows)
        assert added["id"] == plain_id(["dataset-v1", blake3(text.encode()).hexdigest(), added["mapping"]])

    cli("export d -o d.parquet")
    cli("add d.parquet --name d")
    assert [record["id"] for record in cli("export d --records").rows] == ids


def test_every_value_that_a_json_parser_must_accept(cli):
    texts = [path.read_bytes() for path in sorted(corpus("conformance/JSONTestSuite/test_parsing").glob("y_*"))]
    expected = [example_id([json.loads(text)]) for text in texts]
    rows = [b'{"input": [%s]}' % text for text in texts]
    Path("a.json").write_bytes(b"[%s]" % b",".join(rows))
    Path("b.jsonl").write_bytes(b"\n".join(row.replace(b"\n", b" ") for row in rows))
    cli("add a.json b.jsonl")
    assert len(texts) > 90
    for name in "ab":
        assert [record["id"] for record in cli("export --records", name).rows] == expected
