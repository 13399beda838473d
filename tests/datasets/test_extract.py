"""The fast reading of rows equals the reference reading, which equals the plain formula."""

import json
import random
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cas.datasets.mapping import extract as extract_module
from cas.datasets.mapping.extract import extract
from cas.datasets.mapping.fields import Mapping, clean_tags
from cas.datasets.mapping.paths import dotted_name, parse_path
from cas.errors import BadInputError, UsageError
from cas.formats.jsonl import parse_row, tidy
from cas.identity import bulk
from tests.support import example_id, plain_json

TRICKY = (
    'ae\r\n\\r"/ \u0301\u0323\u0307\u00e9\u212b\u1100\u1161\u11a8\u0338=\u09c7\u09be\u65e5\x00\x1f\x7f\u2028\U0001f600'
)
texts = st.text(TRICKY, max_size=6) | st.text(max_size=4)
numbers = st.floats(allow_nan=False, allow_infinity=False) | st.integers() | st.integers(2**62, 2**80)
values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
MAPPINGS = [
    Mapping((("q",),), ("a",), ("g",), (("t",),)),
    Mapping((("q",), ("a",)), raw=True),
    Mapping((("q", (None, -1)),), ("q", -1)),
    Mapping((("q", "a"),), ("a", 0), tags=(("t",), ("g",))),
    Mapping(),
]


def lines_of(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows).encode()


@given(st.lists(st.tuples(values.filter(lambda value: value is not None), values), max_size=5), st.booleans())
@settings(max_examples=400)
def test_ids_equal_the_plain_formula(pairs, only_ascii):
    text = lines_of([{"q": q, "a": a} for q, a in pairs], ensure_ascii=only_ascii)
    assert extract(text, MAPPINGS[0]).ids().hex() == "".join(example_id(q, a) for q, a in pairs)


spellings = st.lists(
    st.sampled_from(["a", "é", "\\u00e9", "\\u0301", "\u0301", "\\/", "\\\\", "u", "r", "\\n", "\\r", '\\"'])
)
literals = spellings.map(lambda parts: f'"{"".join(parts)}"') | st.sampled_from(
    ["1.50", '[ "a" ]', '{"b": 1, "a": "x"}']
)


@given(st.lists(st.tuples(literals, literals | st.just("null")), max_size=4))
@settings(max_examples=400)
def test_strings_that_are_copied_as_spelled(pairs):
    """The first row turns that path on."""
    pairs = [('"x"', '"y"'), *pairs]
    text = "".join(f'{{"q":  {q} , "a":\t{a} }}\n' for q, a in pairs).encode()
    assert extract(text, MAPPINGS[0]).ids().hex() == "".join(example_id(*map(json.loads, pair)) for pair in pairs)


def test_floats_of_every_magnitude():
    rng = random.Random(1)
    floats = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(20_000)]
    floats += [rng.random() * 10.0**power for power in range(-12, 25) for _ in range(200)]
    floats += [0.0, -0.0, 1e-4, 9.999999999999999e-5, 1e15, 1e16, 9999999999999998.0, 5e-324, 1e22, 1e23]
    floats = [number for number in floats if number - number == 0]
    for spelling in (repr, "{:.17e}".format):
        assert bulk.encode(bulk.decode(f"[{','.join(map(spelling, floats))}]")) == plain_json(floats)


@given(st.lists(st.tuples(st.lists(numbers | st.booleans()) | values, values), max_size=4))
@settings(max_examples=300)
def test_blocks_that_begin_with_a_vector(pairs):
    pairs = [([0.5] * 9 + [1e-7, 1e16, 0.0], 1e-5), *(pair for pair in pairs if pair[0] is not None)]
    examples = extract(lines_of([{"q": q, "a": a} for q, a in pairs]), MAPPINGS[0])
    assert examples.ids().hex() == "".join(example_id(q, a) for q, a in pairs)
    assert bulk.encode(examples.inputs[0]) == plain_json(pairs[0][0])


fields = values | st.sampled_from([float("nan"), "\ud800", "x", 7, ["x", "y"], {"a": "x"}])
rows = st.dictionaries(st.sampled_from("qQagtm"), fields).map(lambda row: json.dumps(row).encode())
odd_lines = st.sampled_from(
    [b"", b" ", b"[1]", b'{"q":1', b'{"q":1}{"q":2}', b'{"q":1,"m":"\xff"}', b'{"q":1e999}', b'{"q":1,"q":-0}']
    + [b'\xef\xbb\xbf{"q":"b"}\r', b'{"q":1,"m":1e999}', b'{"q":%s}' % (b"9" * 5000)]
    + [b'{"q":%s1%s}' % (b"[" * depth, b"]" * depth) for depth in (98, 99, 100, 3000)]
)


@given(st.lists(rows | odd_lines, max_size=6), st.sampled_from(MAPPINGS))
@settings(max_examples=600)
def test_any_block_reads_as_the_reference_reads_it(lines, mapping):
    expected, causes = [], {}
    for number, line in enumerate(map(tidy, lines)):
        try:
            expected += [(line + b"\n", mapping.example(parse_row(line)))] if line else []
        except BadInputError as error:
            causes[number] = error.message
    found = extract(b"".join(line + b"\n" for line in lines), mapping)
    assert {problem.line: problem.cause for problem in found.problems} == causes
    assert list(zip(found.lines, found.canonical, found.groups, map(clean_tags, found.tags), strict=True)) == [
        (line, example.canonical, example.group_id, example.tags) for line, example in expected
    ]
    assert len(found.normalized) == sum(example.normalized for _, example in expected)
    assert (found.total, len(found.kept)) == (len(lines), len(expected))


def test_chats_and_foreign_text_stay_on_the_fast_path(monkeypatch):
    monkeypatch.setattr(extract_module, "parse_row", None)
    turns = [{"role": "user", "content": "日本語 e\u0301\r\n"}, {"role": "assistant", "content": "ñ", "p": 1e-7}]
    found = extract(lines_of([{"q": turns}] * 3, ensure_ascii=False), MAPPINGS[2])
    assert found.ids().hex() == example_id(turns[:-1], turns[-1]) * 3


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("doc.question", ("doc", "question")),
        ("messages[:-1]", ("messages", (None, -1))),
        ("a[0].b c", ("a", 0, "b c")),
        ('["a.b"][1:2]', ("a.b", (1, 2))),
        (".", ()),
    ],
)
def test_paths(text, path):
    assert parse_path(text) == path
    assert dotted_name(path, quote=True) == text


@pytest.mark.parametrize("text", ["", "a..b", "a[", "[0]", ".a", "a[x]"])
def test_bad_paths(text):
    with pytest.raises(UsageError):
        parse_path(text)


def test_metadata_is_what_no_path_leads_to():
    row = {"q": {"a": 1, "b": None}, "a": [5, 6], "m": {}, "t": "x"}
    assert MAPPINGS[3].metadata_reader()(row) == {"q": {"b": None}, "a": [6], "m": {}}
    assert MAPPINGS[2].metadata_reader()({"q": [1, 2, 3], "id": 4}) == {"id": 4}
