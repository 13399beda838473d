import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import save_file

import cas
from tests.support import write, write_rows


def test_one_shards_types_are_not_forced_on_another(store, cli):
    pq.write_table(pa.table({"question": ["a b"], "answer": [1]}), "a.parquet")
    cli("add a.parquet --name ab", write_rows("b.jsonl", [{"question": "e f", "answer": 2.5}]))
    cli("export ab -o ab.parquet")
    assert list(map(float, pq.read_table("ab.parquet")["answer"].to_pylist())) == [1, 2.5]


def test_no_file_of_rows_in_a_folder_is_left_out_in_silence(store, cli):
    write({"t/b.txt": "two\n", "t/c.TXT": "three\n", "j/a.jsonl": '{"text": "a"}\n', "j/b.json": '{"text": "b"}\n'})
    Path("t/a.txt.gz").write_bytes(gzip.compress(b"one\n"))
    assert store.add("t", format="lines").rows == 3
    assert "left out 1 other file(s), such as b.json" in cli("add j --format jsonl").err


def test_a_picture_among_labelled_texts_is_a_question(cli):
    write({f"l/{label}/{number}.txt": f"{label} {number}" for label in ("pos", "neg") for number in range(3)})
    write({"l/pos/chart.png": "a picture"})
    assert "--exclude" in cli("add l --label-folders", status=129).err
    assert cli("add l --label-folders --exclude *.png --json").json["rows"] == 6


def test_a_rows_own_value_wins_over_its_partition(store):
    write({"h/label=a/p.jsonl": '{"text":"x"}\n{"text":"y","label":"own"}\n', "h/label=b/p.jsonl": '{"text":"z"}\n'})
    store.add("h", format="jsonl")
    assert [row["label"] for row in store.dataset("h")] == ["a", "own", "b"]


def test_every_sort_of_media_is_part_of_the_input(store):
    rows = [{"question": "What is said?", "clip": f"{number}.m4a", "answer": "no"} for number in range(60)]
    assert store.add(rows, name="d").examples == 60


def test_a_fingerprint_leaves_out_what_add_ignores(store):
    write({"m/.casignore": "old/\n", "m/old/x": ""})
    for path in ("m/model.safetensors", "m/old/model.safetensors"):
        save_file({"w": np.ones(2)}, path)
    assert store.add("m").model == cas.fingerprint("m")
