"""Evaluators' logs give runs with the evaluators' own scores."""

import json
import random
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.evaluation.real_logs import ARCHIVE, FOLDERS, differences
from tests.support import corpus, questions, read_rows, write_rows


@pytest.fixture
def logs():
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")


def one(pattern):
    [path] = Path().glob(pattern)
    return path


def values(cli, name):
    return {key: score["value"] for key, score in cli("scores --json", name).json[0]["scores"].items()}


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_score_is_the_tools_own(logs, cli, folder):
    cli("add --run r", folder)
    assert differences(folder, cli("scores r --json").json[0]["scores"]) == []
    assert cli("add --run r --json", folder).json["changed"] is False
    cli("fsck")


def test_tasks_may_come_one_by_one_and_travel(logs, cli, small_blocks):
    cli("add lm-eval/strong --run whole")
    for path in Path("lm-eval/strong").glob("samples_*"):
        cli("add --run parts", path)
    cli("add --run results", one("lm-eval/strong/results_*"))
    whole = values(cli, "whole")
    assert values(cli, "results") == whole
    assert values(cli, "parts") == {key: value for key, value in whole.items() if not key.startswith("choosing")}
    for line in ("remote add origin remote", "push", "clone remote clone"):
        cli(line)
    assert cli("-C clone scores whole --json").json == cli("-C .. scores whole --json").json


def test_samples_alone_have_their_means_and_no_other_scores(logs, cli):
    cli("add lm-eval/strong --run whole")
    assert "f1" in cli("add --run alone", shutil.copy(one("lm-eval/strong/samples_pairs*"), ".")).err
    assert values(cli, "alone") == {"pairs/acc,none": values(cli, "whole")["pairs/acc,none"]}


def test_a_choice_is_one_output_and_filters_are_never_blended(logs, cli):
    picks, sums = one("lm-eval/weak/samples_picks*"), one("lm-eval/weak/samples_sums*")
    cli("add --run picks", picks)
    for row in cli("export picks").rows:
        assert (row["cas_output"] == row["doc"]["choices"][row["doc"]["label"]]) == row["acc"]
    assert {trace["repeat_index"] for trace in cli("export picks --records").rows} == {0}
    assert "blend" in cli("add --run s --input doc.question --output filtered_resps", sums, status=129).err
    cli("add --run s --repeat doc_id", sums, status=129)


def test_logs_of_two_models_or_a_task_twice_are_refused(logs, cli):
    assert "2 models" in cli("add lm-eval --run r", status=128).err
    assert "two logs" in cli("add inspect/strong-eval inspect/strong-json --run r", status=128).err
    cli("add --run r", one("inspect/strong-eval/*chats*"))
    assert "logs of mockllm/strong" in cli("add --run r", one("inspect/weak-eval/*best*"), status=128).err


def test_chats_are_the_same_examples_in_every_log(logs, cli):
    for folder in ("strong-eval", "strong-json", "weak-eval"):
        cli("add --run", folder, one(f"inspect/{folder}/*chats*"))
    assert cli("diff strong-eval strong-json").out.split()[1:6:2] == ["0", "0", "0"]
    row = cli("compare strong-eval weak-eval --score chats/closeness --json").json[0]
    means = [values(cli, name)["chats/closeness"] for name in ("strong-eval", "weak-eval")]
    assert (row["examples"], row["unpaired"], row["difference"]) == (14, 0, pytest.approx(means[0] - means[1]))
    assert all(trace["output"].startswith("It is") for trace in cli("export weak-eval --records").rows)


def test_logs_of_both_tools_join_one_dataset(logs, cli):
    cli("add sums.jsonl")
    examples = {row["id"] for row in cli("export sums --records").rows}
    for name, log in enumerate(("lm-eval/weak/samples_sums*", "inspect/weak-eval/*chats*", "inspect/weak-eval/*best*")):
        assert cli(f"add --run r{name} --against sums --json", one(log)).json["unmatched"] == []
        assert {trace["example_id"] for trace in cli(f"export r{name} --records").rows} == examples


def test_a_damaged_log_is_refused(logs, cli):
    path = one("inspect/weak-eval/*best*")
    path.write_bytes(path.read_bytes()[:-4000])
    assert "damaged" in cli("add --run r", path, status=128).err
    assert "--output" in cli("add sums.jsonl --run r", status=129).hint
    assert cli("ls").out == ""


def test_the_flags_of_other_rows_still_read_public_logs(cli):
    path = corpus("lm-eval/samples_math_perturbed.jsonl")
    cli("add --run lm --input doc.problem --reference target --output filtered_resps", path)
    rows = read_rows(path)
    assert [trace["output"] for trace in cli("export lm --records").rows] == [row["filtered_resps"][0] for row in rows]
    right = sum(row["exact_match"] for row in rows)
    assert cli("judge lm --score exact_match --json").json["outcomes"]["PASS"] == right
    cli("add --run own", path)
    assert list(values(cli, "own").values()) == [pytest.approx(right / len(rows))]

    path = corpus("inspect-ai/popularity_log.json")
    samples = [sample for sample in json.loads(path.read_text())["samples"] if sample["output"]["choices"]]
    flags = "--rows samples --output output.choices[0].message.content --repeat epoch"
    assert cli(f"add --run i --json --skip-invalid {flags}", path).json["traces"] == len(samples)


def batch(count):
    def request(n, row):
        body = {"model": "gpt", "temperature": 0, "messages": [{"role": "user", "content": row["question"]}]}
        return {"custom_id": f"c{n}", "method": "POST", "url": "/v1/chat/completions", "body": body}

    def response(n, row):
        body = {"choices": [{"index": 0, "message": {"role": "assistant", "content": row["answer"]}}]}
        return {"id": f"b{n}", "custom_id": f"c{n}", "response": {"status_code": 200, "body": body}, "error": None}

    responses = [response(*each) for each in enumerate(questions(count))]
    random.Random(1).shuffle(responses)
    return [request(*each) for each in enumerate(questions(count))], responses


def test_a_batch_is_joined_to_its_requests(cli):
    requests, responses = batch(30)
    responses[0] |= {"response": None, "error": {"code": "x", "message": "too long"}}
    write_rows("b/in.jsonl", requests), write_rows("b/out.jsonl", responses[:-1])
    cli("add", write_rows("d.jsonl", [{**row, "custom_id": f"c{n}"} for n, row in enumerate(questions(30))]))
    pasted = cli("add b/out.jsonl --run r", status=129).hint.partition("cas ")[2]
    for name, line in (("NAME", pasted), ("f", "add b --run f"), ("s", "add b/out.jsonl --run s --against d")):
        err = cli(line + " --against d" * (name != "s")).err
        assert "too long" in err and "1 of the 30 requests" in err
        traces = cli("export --records", name).rows
        assert len(traces) == 28 and all(trace["output"] == trace["reference"] for trace in traces)
    assert cli("scores f --json").json[0]["settings"] == {"model": "gpt", "temperature": 0}
    assert "no request" in cli("add b/out.jsonl --run x", write_rows("few.jsonl", requests[:5]), status=128).err


def test_requests_that_ask_the_same_are_repeats(cli):
    requests, responses = batch(2)
    requests[1]["body"] = requests[0]["body"]
    cli("add --run r", write_rows("in.jsonl", requests), write_rows("out.jsonl", responses))
    assert sorted((t["repeat_index"], t["output"]) for t in cli("export r --records").rows) == [(0, "1"), (1, "2")]
