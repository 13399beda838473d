"""The Python peers, each doing its job in a process of its own: `python peers.py NAME FILE`."""

import hashlib
import json
import os
import sys


def duckdb(path):
    import duckdb

    database = duckdb.connect("rows.duckdb", config={"autoinstall_known_extensions": False})
    database.execute("SET preserve_insertion_order = false")
    database.execute("CREATE TABLE rows (key BLOB PRIMARY KEY, id BIGINT, question TEXT, answer TEXT)")
    database.execute(
        "INSERT INTO rows SELECT unhex(sha256(json_array('example-v1', question, answer)::TEXT)), "
        "id, question, answer FROM read_json(?)",
        [path],
    )
    database.execute("CHECKPOINT")
    database.close()


def _with_ids(batch):
    rows = zip(*batch.values(), strict=True)
    texts = (json.dumps(row, sort_keys=True, separators=(",", ":"), ensure_ascii=False) for row in rows)
    return {"example_id": [hashlib.sha256(text.encode()).hexdigest() for text in texts]}


def datasets(path):
    import datasets

    datasets.disable_progress_bars()
    rows = datasets.Dataset.from_json(path, cache_dir="cache")
    rows.map(_with_ids, batched=True, num_proc=len(os.sched_getaffinity(0)))


def oxen(path):
    import oxen

    repository = oxen.Repo(".")
    repository.init()
    repository.add(path)
    repository.commit("add")


if __name__ == "__main__":
    {"duckdb": duckdb, "datasets": datasets, "oxen": oxen}[sys.argv[1]](sys.argv[2])
