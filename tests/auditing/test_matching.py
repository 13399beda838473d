"""Which changes to a text leave it a copy, a near copy, or neither."""

import base64
import bz2
import gzip
import html
import io
import json
import lzma
import random
import re
import subprocess
import sys
import tarfile
import textwrap
import unicodedata
import zipfile
from pathlib import Path

import pandas
import pytest

from cas.matching.words import words_of
from tests.support import CORPUS, THOROUGH, problems, write, write_rows

TESTS = problems(40)
QUESTIONS = [row["question"] for row in TESTS]


def ways(store, rows, tests=TESTS, **options):
    store.add(tests, name="t", **options)
    store.add(write_rows("train.jsonl", rows))
    audit = store.audit("train", against="t")
    return audit.verdict, {match.against_row: match.by for finding in audit.findings for match in finding.matches}


COPIES = {
    "wrapped": lambda q: textwrap.fill(q, 30).replace("\n", "\r\n"),
    "shouted": str.upper,
    "curly": lambda q: q.replace("'", "\u2019").replace(" ", "\u00a0"),
    "html": lambda q: f"<p class='q'>{html.escape(html.escape(q)).replace(' has ', ' <b>has</b> ')}</p>",
    "latex": lambda q: re.sub(r"\d+", r"$\g<0>$", q),
    "wide": lambda q: "".join(chr(ord(c) + 0xFEE0) if c.isalnum() else c for c in q),
    "accents": lambda q: unicodedata.normalize("NFD", q.replace("e", "é")).replace("o", "ö"),
    "nested": lambda q: json.dumps(json.dumps({"q": q.replace(" of ", "\nof ").replace("a", "à")})),
    "in a page": lambda q: f"{QUESTIONS[0][:30]} " * 300 + q + " and so on" * 300,
}
NEAR = {
    "number": lambda q: re.sub(r"\d+", "1000", q),
    "word": lambda q: " ".join([*q.split()[:5], "other", *q.split()[6:]]),
    "cut": lambda q: q.rsplit(" ", 2)[0],
}


@pytest.mark.parametrize("change", COPIES | NEAR)
def test_changes(store, change):
    rows = [{"page": 1, "text": (COPIES | NEAR)[change](question)} for question in QUESTIONS[1:6]]
    verdict, found = ways(store, rows + [{"page": 2, "text": row["question"]} for row in problems(200, 1)])
    expected = ("SEEN", "text") if change in COPIES else ("NEAR", "near")
    assert (verdict, found) == (expected[0], dict.fromkeys(range(2, 7), expected[1]))
    assert store.audit("train", against="t", exact=True).verdict == ("SEEN" if change in COPIES else "NOT FOUND")


def test_the_words_of_json_are_those_of_its_text():
    chance, alphabet = random.Random(1), "abnrtuX019 \n\t\"'/-.éßжΩ中文한ｶ\u2019😀"
    for _ in range(300):
        text = "".join(chance.choices(alphabet, k=chance.randrange(40)))
        forms = [text, json.dumps(text), json.dumps(text, ensure_ascii=False), json.dumps(json.dumps(text))]
        assert len({words_of(form.encode()).hashes.tobytes() for form in forms}) == 1, text


def test_any_bytes_have_words():
    chance = random.Random(2)
    for _ in range(300):
        data = bytes(chance.choices(b"\\u0a\n&;<\xe4\xb8\xad\xfe\xff\xf0\xc3", k=chance.randrange(30)))
        assert len(words_of(data).ends) <= data.count(b"\n")


TASK = {"instruction": "Rewrite the sentence using a simile.", "input": "The red car goes very fast."}
CELLS = {"a": 17.99, "b": 10.38, "c": 122.8, "d": 0.1184, "e": "benign"}
STEM = {
    "question": "Which of the following statements is true?",
    "choices": [f"It is so that {q}" for q in QUESTIONS[:3]],
}


@pytest.mark.parametrize(
    ("item", "row", "verdict"),
    [
        (STEM, {"input": STEM["question"]}, "NOT FOUND"),
        (STEM, {"input": STEM["choices"][1]}, "NOT FOUND"),
        (STEM, {"input": "\n".join([STEM["question"], *STEM["choices"][::-1]])}, "SEEN"),
        ({"choices": ["a", "b"], "question": QUESTIONS[0]}, {"input": QUESTIONS[0]}, "SEEN"),
        ({"id": "0e3b8f1c-77aa-4c0e", "text": QUESTIONS[0], "label": 1}, {"text": QUESTIONS[0]}, "SEEN"),
        ("What is 712 + 85?", {"input": "Q: what is 712+85?"}, "SEEN"),
        ("What is 712 + 85?", {"input": "What is 712 * 85?"}, "NOT FOUND"),
        ("What is 95 + 66?", {"input": "What is 95.66?"}, "NOT FOUND"),
        ("What is 95 * 66?", {"input": "What is **95** \u00d7 **66**?"}, "SEEN"),
        ("Solve x^2 - 4 = 0", {"input": "solve $x^{2} - 4 = 0$"}, "SEEN"),
        ("not ( True ) and ( True ) is", {"input": "not ( True and True ) is"}, "NOT FOUND"),
        (
            "Name a well-known painter (born abroad) of Paris",
            {"input": "name a well known painter born abroad of paris"},
            "SEEN",
        ),
        (
            "Write one sentence using the word innovative",
            {"input": "Write one sentence using the word innovate"},
            "NEAR",
        ),
        (TASK, {**TASK, "input": "The soup is hot today, friends."}, "NOT FOUND"),
        (TASK, {"input": "\n\n### Input:\n".join(TASK.values())}, "SEEN"),
        (CELLS, {"input": ", ".join(f"{name} is {value}" for name, value in CELLS.items())}, "SEEN"),
        (CELLS, {"input": 0, **CELLS, "d": None}, "NEAR"),
        (CELLS, {"input": 0, **CELLS, "c": 1, "d": 2}, "NOT FOUND"),
        (QUESTIONS[0], {"input": list(QUESTIONS[0].encode())}, "UNKNOWN"),
        (QUESTIONS[0], {"input": base64.b64encode(QUESTIONS[0].encode()).decode()}, "UNKNOWN"),
        (QUESTIONS[0], {"input": QUESTIONS[1], "ids": list(QUESTIONS[1].encode())}, "NOT FOUND"),
        ("Where is order 1234567890123?", {"input": "Where is order 1234567890124?"}, "NOT FOUND"),
        ("今天天气很好，我们去公园散步吧。", {"input": "问：今天 天气 很好,\n我们 去 公园 散步 吧"}, "SEEN"),  # noqa: RUF001
        (100042, {"input": "100042"}, "SEEN"),
        ({"age": 31, "income": 204_037}, {"input": 0, "years": "31", "pay": 204037.0}, "SEEN"),
        ({"age": 31, "income": 204_037}, {"input": 0, "years": 32, "pay": 204037}, "NOT FOUND"),
    ],
)
def test_shapes_of_input(store, item, row, verdict):
    assert ways(store, [row], [{"input": item}])[0] == verdict


def test_items_that_differ_only_in_their_signs(store):
    items = [
        f"Close all the open brackets of this sequence. Input: {signs}" for signs in ("[ [", "< [ ( ) ]", "{ ( < > )")
    ]
    rows = [{"input": f"Task: {items[1]}"}, {"input": items[0].replace("[ [", "{ { { < <")}]
    assert ways(store, rows, [{"input": item} for item in items]) == ("SEEN", {2: "text"})


def _archived(opener, add):
    def pack(data):
        with opener(file := io.BytesIO()) as archive:
            add(archive, data)
        return file.getvalue()

    return pack


def _add_to_tar(archive, data):
    entry = tarfile.TarInfo("d/rows.jsonl.gz")
    entry.size = len(packed := gzip.compress(data))
    archive.addfile(entry, io.BytesIO(packed))


FILES = {
    "a.jsonl.gz": gzip.compress,
    "a.jsonl.bz2": bz2.compress,
    "a.txt.xz": lzma.compress,
    "a.zip": _archived(lambda file: zipfile.ZipFile(file, "w"), lambda z, data: z.writestr("rows.jsonl", data)),
    "a.tar.gz": _archived(lambda file: tarfile.open(fileobj=file, mode="w:gz"), _add_to_tar),  # noqa: SIM115
    "a.parquet": lambda data: pandas.read_json(io.BytesIO(data), lines=True).to_parquet(),
    "a.csv": lambda data: pandas.read_json(io.BytesIO(data), lines=True).to_csv().encode() + b'"torn',
    "a.json": lambda data: json.dumps({"rows": list(map(json.loads, data.splitlines()))}, indent=1).encode(),
    "a.md": lambda data: textwrap.fill(data.decode(), 20).encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_files_in_a_folder(store, name, small_blocks):
    store.add(TESTS, name="t")
    Path("d").mkdir()
    for rows, expected in ((problems(60, 1), ("NOT FOUND", 0)), (problems(900, 1) + TESTS[:3], ("SEEN", 3))):
        Path("d", name).write_bytes(FILES[name](Path(write_rows("rows", rows)).read_bytes()))
        audit = store.audit(store.add("d"), against="t")
        assert (audit.verdict, audit.seen) == expected


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.zip", "a.parquet", "a.txt"])
def test_what_cannot_be_read_is_unknown(store, name):
    store.add(TESTS, name="t")
    Path("d").mkdir()
    Path("d", name).write_bytes(b"\x1f\x8b\xff damaged")
    assert store.audit(store.add("d"), against="t").verdict == "UNKNOWN"


def test_a_table_of_numbers_is_compared_by_its_fields(cli):
    write({"p.csv": "age,kids,y\n" + "".join(f"{20 + n},{n % 3},1\n" for n in range(60))})
    cli("add p.csv --input age --input kids")
    count = cli("split p --json").json["counts"]["test"]
    cli("derive --kind model --in d=p.csv --out m -- touch m")
    assert cli("audit model --against p:test --json", status=1).json["seen"] == count


def test_slices_and_workers_change_nothing(store, small_blocks, monkeypatch):
    rows = [{"input": change(q)} for q, change in zip(QUESTIONS, [*COPIES.values(), *NEAR.values()] * 3, strict=False)]
    whole = ways(store, rows, TESTS + TESTS[:5])
    monkeypatch.setattr("cas.auditing.audit.PASS_ITEMS", 14)
    monkeypatch.setattr("cas.support.parallel.MIN_BYTES_FOR_WORKERS", 1)
    assert ways(store, rows, TESTS + TESTS[:5]) == whole and len(whole[1]) == 36
    assert store.audit("train", against="t").total == 40


@pytest.mark.skipif(not THOROUGH, reason="it takes a minute")
def test_the_planted_cases():
    if not (script := CORPUS.parent / "contamination" / "score.py").exists():
        pytest.skip("the planted cases are absent")
    command = [sys.executable, script]
    said = subprocess.check_output(command, env={"CAS": str(Path(sys.executable).with_name("cas"))}, text=True)
    shares = {line[:36].strip(): float(line.split()[-1][:-1]) for line in said.splitlines()}
    assert shares["all mechanical"] >= 97 and shares["format"] >= 99.5 and shares["cjk"] >= 99
    assert shares["false alarms"] <= 1


def test_paraphrases(store):
    import huggingface_hub

    try:
        huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    except Exception:
        pytest.skip("the model is out of reach")
    item = (
        "A baker sells twelve loaves of bread each morning for three dollars a loaf. How much does he earn in a week?"
    )
    same = "Each morning, twelve loaves of bread are sold by a baker, priced at three dollars per loaf. "
    same += "What is his weekly income?"
    other = "Each morning he walks three miles in a park with twelve dogs. How much does he walk in a week?"
    store.add([{"input": item}, *({"input": question} for question in QUESTIONS)], name="t")
    store.add([{"input": other}, {"input": same}], name="train")
    assert store.audit("train", against="t").verdict == "NOT FOUND"
    [finding] = store.audit("train", against="t", paraphrases=True).findings
    assert [(match.place, match.by) for match in finding.matches] == [("row 2", "paraphrase")]
