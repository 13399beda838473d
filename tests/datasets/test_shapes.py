"""Known shapes need no flags, and none loses a part of its problem."""

import json
import random

import pytest

from cas.datasets.mapping.extract import extract
from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.paths import dotted_name, parse_path
from cas.errors import BadInputError
from tests.support import example_id, plain_id, problems, spawn, write_rows


def turns(*said):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(said)]


# In a value, @ stands for a text of the row's own.
SHAPES = {
    "MMLU": ({"question": "@", "subject": "s", "choices": ["@", "b"], "answer": 1}, "question choices", "answer"),
    "C-Eval": ({"Question": "@", **dict.fromkeys("ABCD", "@"), "Answer": "A"}, "question A B C D", "Answer"),
    "ARC": (
        {"id": "@", "question": "@", "choices": {"text": ["@"]}, "answerKey": "A"},
        "question choices",
        "answerKey",
    ),
    "HellaSwag": ({"ctx_a": "@", "ctx": "@", "endings": ["@"], "split": "val", "label": 0}, "ctx endings", "label"),
    "RACE": (
        {"article": "@", "answer": "A", "question": "Why?", "options": ["a"]},
        "question article options",
        "answer",
    ),
    "PIQA": ({"goal": "@", "sol1": "@", "sol2": "b", "label": 0}, "goal sol1 sol2", "label"),
    "PIQA's test": ({"id": "@", "goal": "@", "sol1": "@", "sol2": "b"}, "goal sol1 sol2", None),
    "WinoGrande": (
        {"sentence": "@", "option1": "a", "option2": "b", "answer": "1"},
        "sentence option1 option2",
        "answer",
    ),
    "COPA": (
        {"premise": "@", "choice1": "a", "choice2": "b", "question": "cause", "label": 0},
        "question premise choice1 choice2",
        "label",
    ),
    "SIQA": (
        {"context": "@", "question": "How?", "answerA": "a", "answerB": "b", "label": "1"},
        "question context answera answerb",
        "label",
    ),
    "MedMCQA": (
        {"question": "@", "opa": "a", "opb": "b", "cop": 0, "choice_type": "single", "exp": "@"},
        "question opa opb",
        "cop",
    ),
    "BoolQ": ({"question": "@", "passage": "@", "answer": True}, "question passage", "answer"),
    "SQuAD": ({"title": "t", "context": "One text", "question": "@", "answers": ["a"]}, "question context", "answers"),
    "VQA": ({"question": "What is it?", "pic": "@.png", "answer": "a"}, "question pic", "answer"),
    "a named answer": (
        {"question": "@", "options": ["a"], "correct_option": "a"},
        "question options",
        "correct_option",
    ),
    "MATH": ({"problem": "@", "level": 1, "solution": "@", "answer": "1"}, "problem", "answer"),
    "SST-2": ({"idx": 0, "sentence": "@", "label": 1}, "sentence", "label"),
    "a titled text": ({"label": 1, "title": "@", "content": "@"}, "content title", "label"),
    "NLI": ({"premise": "The same", "hypothesis": "@", "label": 0}, "premise hypothesis", "label"),
    "QQP": ({"question1": "@", "question2": "b", "is_duplicate": 0}, "question1 question2", "is_duplicate"),
    "a pair": ({"system": "s", "prompt": "@", "chosen": "@", "rejected": "b"}, "prompt system", "chosen"),
    "a pair of chats": ({"chosen": turns("@", "a"), "rejected": turns("@", "b")}, "chosen[:-1]", "chosen[-1]"),
    "a pair of transcripts": (
        {"chosen": "\n\nHuman: @\n\nAssistant: a", "rejected": "\n\nHuman: @\n\nAssistant: b"},
        'chosen[:"Assistant:"]',
        'chosen["Assistant:":]',
    ),
    "a rendered Alpaca": (
        {"instruction": "@", "input": "", "output": "a", "text": "Do this: @ Response: a"},
        "instruction input",
        "output",
    ),
    "Dolly": ({"instruction": "@", "context": "", "response": "@", "category": "c"}, "instruction context", "response"),
    "tools": ({"messages": turns("@", "a"), "tools": [{"name": "f"}]}, "messages[:-1] tools", "messages[-1]"),
    "a long unknown text": ({"question": "@", "yarn": "Once upon a time, " * 9, "answer": "A"}, ".", None),
    "unknown choices": ({"question": "@", "picks": ["@", "b"], "answer": "b"}, "question picks", "answer"),
    "BIG-bench": ({"input": "@", "target_scores": {"b": 1, "a": 0}}, "input target_scores[keys]", "target_scores"),
    "WikiQA": ({"question": "Why?", "answer": "@", "label": 0}, "question answer", "label"),
    "speech": ({"audio": "@.wav", "text": "@"}, "audio", "text"),
    "an unknown passage": ({"question": "Which fits best?", "blurb": "@", "answer": "A"}, ".", None),
    "an answer or a part": ({"prompt": "@", "story": "@"}, ".", None),
}


def rows_like(row, count=40):
    return [json.loads(json.dumps(row).replace("@", each["question"])) for each in problems(count)]


def roles(added):
    mapping = Mapping.from_json(added.mapping)
    names = [dotted_name(path, quote=True) for path in mapping.input]
    return " ".join(names), mapping.reference and dotted_name(mapping.reference)


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape(store, cli, name):
    row, *expected = SHAPES[name]
    added = store.add(write_rows("d.jsonl", rows_like(row)))
    assert (list(roles(added)), added.examples) == (expected, 40)
    if expected[0] != ".":
        assert cli("add d.jsonl --name again", *Mapping.from_json(added.mapping).flags()).out == added.id
        assert sum(store.split("d").counts.values()) == 40
        for line in ("remote add origin remote", "push", "clone remote clone", "-C clone fsck"):
            cli(line)


ODD = [{"context": "one more"}, {"reference": "x"}, {"target": "x"}, {"answer": None}, {"image": None}, {"zzz": "a b"}]


@pytest.mark.parametrize("at", [0, 1500])
@pytest.mark.parametrize("odd", ODD, ids=str)
def test_one_odd_row_changes_no_other(store, small_blocks, odd, at):
    rows = [{"question": f"q {n}", "answer": "a"} for n in range(1600)]
    store.add(write_rows("d.jsonl", [*rows[:at], {"question": "odd", "answer": "a", **odd}, *rows[at:]]))
    records = store.dataset("d", records=True)
    assert records[-1]["id"] == example_id("q 1599", "a")
    assert records[at]["input"] == ({"question": "odd", **odd} if "context" in odd else "odd")


def test_one_odd_chat(store):
    chats = [{"messages": turns(f"q{n}", "a")} for n in range(9)]
    assert roles(store.add([{"messages": turns("q", "a", "thanks")}, *chats], name="d"))[1] == "messages[-1]"


@pytest.mark.parametrize("lack", [{"input": None}, {}])
@pytest.mark.parametrize("start", [0, 1400])
def test_a_null_input_of_alpaca_is_an_empty_one(store, cli, small_blocks, lack, start):
    clean = [{"instruction": f"do {n}", "input": "x" * (n < start or n % 3 == 0), "output": "r"} for n in range(1500)]
    holed = [row if row["input"] else {"instruction": row["instruction"], **lack, "output": "r"} for row in clean]
    first = store.add(write_rows("d.jsonl", clean))
    added = store.add(write_rows("holed.jsonl", holed))
    assert (added.rows, added.new) == (1500, 0)
    assert [cli("cat-file -p", each.id).json[0] for each in (first, added)] == ["dataset-v1", "dataset-v2"]
    assert plain_id(cli("cat-file -p holed").json) == added.id
    flags = cli("add", write_rows("d.jsonl", holed), status=128).hint.partition("give ")[2].partition(";")[0]
    assert cli(f"add d.jsonl {flags}").out == added.id


def test_a_ref_keeps_its_mapping(store):
    rows = rows_like(SHAPES["MMLU"][0])
    store.add(rows, name="d", input="question")
    assert roles(store.add(rows[1:], name="d")) == ("question", None)


def test_a_stream_says_which_flags_its_later_rows_need():
    rows = [{"question": f"q{n} " + "x" * 2000, "choices": ["a"], "answer": 0} for n in range(3000)]
    text = "".join(json.dumps(row) + "\n" for row in [*rows, {"question": "open", "answer": 1}]).encode()
    assert "--input 'choices[?]'" in spawn("add", "-", stdin=text, status=128).hint


@pytest.mark.parametrize("seed", range(5))
def test_both_readings_agree_on_optional_inputs_and_cuts(seed):
    chance = random.Random(seed)
    paths = [parse_path(text) for text in ("a", "b[?]", 'c[?""]', 'd[:"x"][?]')]
    for _ in range(60):
        mapping = Mapping(tuple(chance.sample(paths, chance.randint(1, 4))), parse_path('d["x":]'))
        names = chance.choice(["abcd", "abcd", ["a", "B", " c", "d"]])
        rows = [{n: chance.choice([None, "", "1x2x3", 0]) for n in names if chance.random() < 0.8} for _ in range(6)]
        expected = []
        for row in rows:
            try:
                expected.append(mapping.example(row).canonical)
            except BadInputError:
                continue
        assert extract("".join(json.dumps(row) + "\n" for row in rows).encode(), mapping).canonical == expected


def test_an_integer_that_python_cannot_read_is_a_bad_row(cli):
    with open("d.jsonl", "w") as file:
        file.write('{"input": "a", "m": %s}\n{"input": "b", "m": "%s"}\n' % ("9" * 5000, "9" * 5000))  # noqa: UP031
    assert "line 1: an integer" in cli("add d.jsonl", status=128).err
    cli("add d.jsonl --skip-invalid")
    assert cli("export d --records").json["input"] == "b"
