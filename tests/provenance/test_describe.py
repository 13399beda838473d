from pathlib import Path

from cas.derivations import cache
from cas.graph import refs
from cas.graph.kinds.build import BuildRecord, Consumed
from cas.graph.kinds.derivation import DerivationRecord
from cas.graph.origins import Origin, Use
from tests.support import example_id, questions, write_rows


def test_an_example_names_its_file_line_and_versions(cli, small_blocks):
    rows = questions(300)
    write_rows("d.jsonl", rows)
    Path("d.jsonl").write_text("\n" + Path("d.jsonl").read_text().replace('"100"}\n', '"100"}\n\n\n'))
    cli("add d.jsonl")
    cli("add", write_rows("d.jsonl", rows[:100]))
    cli("add", write_rows("d.jsonl", rows[::-1]))
    cli("add", write_rows("other.jsonl", [{"input": rows[200]["question"], "target": rows[200]["answer"]}]))
    described = cli("describe --json", example_id(*rows[200].values())[:10]).json
    assert (described["kind"], described["input"]) == ("example", rows[200]["question"])
    assert sorted((p["versions"], p["file"], p["line"], p["user"]) for p in described["found_in"]) == [
        (["d"], "d.jsonl", 100, "ada"),
        (["d@{2}"], "d.jsonl", 204, "ada"),
        (["other"], "other.jsonl", 1, "ada"),
    ]
    assert "d@{2}: d.jsonl, line 204, added by ada" in cli("describe", described["id"]).out


def test_the_story_of_a_model(cli):
    cli("add -m 'first cut'", write_rows("d.jsonl", questions(60)))
    counts = cli("split d --json").json["counts"]
    cli("source bump db")
    cli("derive --kind features --source db --in rows=d:train --out f -- sh -c 'wc <{rows} >f'")
    cli("""derive --kind model --name 'e"x]`<b>' --in f=features --set lr=1 --out m -- ln {f} m""")
    model = cli("describe --json", 'e"x]`<b>').json
    assert [(node["name"], node["distance"]) for node in model["upstream"][1:]] == [
        ("features", 1),
        ("d:train", 2),
        ("d", 3),
    ]
    assert (model["status"], model["settings"], model["closure_source_pins"]) == ("built", {"lr": "1"}, {"db": ["v1"]})
    data = cli("describe d --json").json
    assert (data["added"][0]["message"], data["splits"][0]["counts"]) == ("first cut", counts)
    assert model["id"] in [node["id"] for node in data["downstream"]]
    assert cli("describe d:train --json").json["kept_by"]["root"] in ("d", "features")
    for name in ("d", "v1", "d:dev", "features", "features:f", model["id"]):
        assert cli("describe", name).out.splitlines()[0].endswith(cli("rev-parse", name).out)
    diagram = cli("describe --format mermaid", model["id"]).out
    assert diagram.startswith("flowchart TD")
    assert "e#34;x#93;#96;#60;b#62;" in diagram


def make_ladder(store, rungs):
    """Two steps on each rung, each made from both of the rung before."""
    Path("out").write_text("x")
    blob, below = store.hash_object("out", write=True), {}
    with store._opened().write() as txn:
        for rung in range(rungs):
            here = {}
            for side in "ab":
                step = DerivationRecord("step", {"set": {side: rung}}, sorted(step for step, _ in below.values()))
                inputs = {role: Consumed(blob, "output", (Origin(None, id, "out"),)) for role, (_, id) in below.items()}
                record, facts = BuildRecord(step.id, inputs, {"out": blob}), {"ref": "", "runtime": {}, "folder": ""}
                here[side] = step.id, cache.record_build(txn, step, record, step.id, False, seconds=0, **facts)
            below = here
        refs.advance(txn, "refs/roots/top", Use(below["a"][1]))


def test_a_deep_graph_of_diamonds_stays_linear_and_readable(store, cli):
    make_ladder(store, 1500)
    assert len(cli("describe top --json").json["upstream"]) == 2999
    text = cli("describe top").out
    assert len(text.splitlines()) < 60
    assert "more, which --all lists" in text
    assert 2999 < len(cli("describe top --all").out.splitlines()) < 3020
    assert len(cli("describe top --format mermaid").out.splitlines()) < 3 * 3000
    bottom = cli("describe top --json").json["upstream"][-1]["id"]
    assert "downstream: over 100 objects" in cli("describe", bottom).out
    assert "downstream: 2,999 objects" in cli("describe --all", bottom).out
