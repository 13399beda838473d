import hashlib
import json
import subprocess
from pathlib import Path

from tests.support import CAS, example_id, plain_json, questions, spawn, write_rows

HELLO = "08580b1ac3c720c7c5a1b26458a6498ae302670e8429ad5dd2397a0af9f3604b"


def test_hash_object_needs_no_store_unless_it_writes(cli):
    Path("hello").write_bytes(b"hello\n")
    assert cli("hash-object hello").out == spawn("hash-object", "--stdin", stdin=b"hello\n").out == HELLO
    assert not Path(".cas").exists()
    cli("hash-object -w hello")
    assert [cli(f"cat-file {flag} 0858").data for flag in ("-t", "-s", "-p")] == [b"blob\n", b"6\n", b"hello\n"]


def test_a_record_hashes_to_its_id_and_back(cli):
    dataset = cli("add", write_rows("d.jsonl", questions(30))).out
    for id in (dataset, example_id(*questions(1)[0].values()), cli("split d").out, cli("rev-parse d:dev").out):
        Path("record").write_bytes(text := cli("cat-file -p", id[:9]).data)
        assert hashlib.sha256(text).hexdigest() == id
        assert cli("hash-object record -t", cli("cat-file -t", id).out).out == id
    assert "dataset-v1" in cli("hash-object record -t dataset", status=128).err


def test_batch(cli):
    rows = questions(3000)
    dataset = cli("add", write_rows("d.jsonl", rows)).out
    ids = [example_id(*row.values()) for row in rows]
    shared = next(id[:4] for id in ids if sum(other.startswith(id[:4]) for other in ids) > 1)
    answer = spawn("cat-file", "--batch", stdin="\n".join([*ids, "nope", "f" * 64, shared]).encode())
    texts = [plain_json(["example-v1", *row.values()]) for row in rows]
    expected = b"".join(b"%s example %d\n%s\n" % (id.encode(), len(t), t) for id, t in zip(ids, texts, strict=True))
    assert answer.data == expected + f"nope missing\n{'f' * 64} missing\n{shared} ambiguous\n".encode()
    assert "more than one id" in cli("rev-parse", shared, status=128).err
    assert len(cli("rev-parse --short --digits 4", next(id for id in ids if id.startswith(shared))).out) > 4

    with subprocess.Popen([*CAS, "cat-file", "--batch-check"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        for _ in range(2):  # each answer comes before the next question
            server.stdin.write(b"d\n")
            server.stdin.flush()
            assert server.stdout.readline().split()[:2] == [dataset.encode(), b"dataset"]


def test_refs(cli):
    first = cli("add -m first", write_rows("a/d.jsonl", questions(1))).out
    second = cli("add", write_rows("a/d.jsonl", questions(2))).out
    assert cli("rev-parse a/d refs/roots/a/d a/d@{1}", first[:6].upper()).out.split() == [second, second, first, first]
    assert cli("rev-parse --short a/d").out == second[:7]
    assert cli("rev-parse --short=9 a/d").out == second[:9]
    cli("rev-parse a/d@{2}", status=128)
    assert cli("rev-parse --verify -q nope", status=1).err == ""
    cli("cat-file -e a/d")
    cli("cat-file -e", "0" * 64, status=1)
    assert [(v["id"], v["user"], v["message"]) for v in cli("log a/d --json").json] == [
        (second, "ada", None),
        (first, "ada", "first"),
    ]

    cli("update-ref best", first, "")
    assert first in cli("update-ref best", second, second, status=128).err
    cli("update-ref best", second, first)
    assert cli("show-ref").out == f"{second} refs/roots/a/d\n{second} refs/roots/best"
    assert cli("show-ref d -s").out == second
    cli("update-ref -d best", first, status=1)
    cli("update-ref -d best", second)
    cli("show-ref best", status=1)
    assert cli("count-objects --json").json["rows"] == 2
    assert json.loads(cli("ls --json").out)[0]["size"] == Path("a/d.jsonl").stat().st_size
