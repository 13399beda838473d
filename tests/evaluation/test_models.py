"""A run leads to the model that gave it."""

from pathlib import Path

import pytest

from tests.support import problems, write_rows

ANSWER = """sed 's/}$/, "out": "4"}/' {q} >answers.jsonl"""


@pytest.fixture
def trained(cli):
    rows = problems(60)
    cli("add", *(write_rows(f"{name}.jsonl", rows[n::3]) for n, name in enumerate(("train", "ask", "other"))))
    train(cli, "train")
    write_rows("outputs.jsonl", [{**row, "out": "4"} for row in rows[1::3]])


def train(cli, data):
    cli(f"derive --kind model --set lr=1 --in t={data} --out w.bin -- sh -c 'cksum <{{t}} >w.bin'")


def verdicts(cli, name, *flags):
    return [
        cli.unchecked(f"audit {name} --against {data}", *flags).out.split(":")[0].split("\n")[0]
        for data in ("train", "other")
    ]


def test_a_link_is_to_one_build(cli, trained):
    cli("add outputs.jsonl --run r --output out --model model")
    train(cli, "other")
    assert verdicts(cli, "r") == ["SEEN", "NOT FOUND"]
    assert cli("rev-parse train").out in {node["id"] for node in cli("describe r --json").json["upstream"]}
    assert cli("scores r --json").json[0]["settings"]["model.lr"] == "1"
    assert "not what it was" in cli("add outputs.jsonl --run r --output out --model model", status=128).err
    for line in ("remote add origin remote", "push", "clone remote clone", "-C clone fsck"):
        cli(line)
    assert verdicts(cli, "r") == ["SEEN", "NOT FOUND"]


def test_a_run_keeps_its_models_records_and_not_its_weights(cli, trained):
    cli("add outputs.jsonl --run r --output out --model model")
    weights = cli("rev-parse model:w.bin").out
    for line in ("rm model", "gc --delete --grace 0d --purge", "fsck"):
        cli(line)
    cli("cat-file -p", weights, status=128)
    assert verdicts(cli, "r")[0] == "SEEN"


@pytest.mark.parametrize("source", ["predict", "predict:answers.jsonl", "answers.jsonl"])
def test_a_steps_output_is_a_run(cli, trained, source):
    cli("derive --kind predict --in m=model --in q=ask --out answers.jsonl -- sh -c", ANSWER)
    assert Path("answers.jsonl").exists()
    assert cli("add --run r --output out --json", source).json["traces"] == 20
    assert verdicts(cli, "r") == ["SEEN", "NOT FOUND"]


def test_of_a_label_nothing_is_known(cli, trained):
    assert "only a label" in cli("add outputs.jsonl --run r --output out --model gpt").err
    assert verdicts(cli, "r") == ["UNKNOWN"] * 2
    assert verdicts(cli, "r", "--trust", "gpt") == ["NOT FOUND"] * 2


def test_steps_of_one_model_make_one_run_with_all_their_settings(cli, trained):
    def predict(data, status=0):
        cli(f"derive --kind p --set part={data} --in m=model --in q={data} --out answers.jsonl -- sh -c", ANSWER)
        return cli("add p --run r --output out", status=status)

    predict("ask"), predict("other")
    assert cli("scores r --json").json[0]["settings"]["part"] == ["ask", "other"]
    train(cli, "other")
    assert "another model" in predict("train", 128).err
