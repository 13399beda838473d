import os
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard

from cas.store.catalogue.tables import Table
from cas.store.chunks.extents import read_chunk
from tests.support import CAS, plain_id, questions, snapshot, write, write_rows

PYTHON = sys.executable
STEP = "derive --kind model --out out.txt --json"
PROLOGUE = "import os, sys, pathlib\ndef put(x): pathlib.Path('out.txt').write_text(str(x))\n"
READ = PROLOGUE + "put(open(sys.argv[1].split('=')[-1]).read())"


def output():
    return Path("out.txt").read_text()


# files, the rest of the command line, the edit that must turn the output from "old" to "new", the reason given
STALENESS = {
    "script": ({"s.py": PROLOGUE + "put('old')"}, "-- PY s.py", "s.py", "code s.py"),
    "helper": (
        {"s.py": PROLOGUE + "def f():\n import a\n return a.V\nput(f())", "a.py": "from b import V", "b.py": "V='old'"},
        "-- PY s.py",
        "b.py",
        "code b.py",
    ),
    "helper beside a script in a folder": (
        {
            "src/s.py": PROLOGUE + "from lib.a import V\nput(V)",
            "src/lib/a.py": "from .b import V",
            "src/lib/b.py": "V='old'",
        },
        "-- PY -u src/s.py",
        "src/lib/b.py",
        "code src/lib/b.py",
    ),
    "-m package": (
        {"p/__init__.py": "", "p/__main__.py": PROLOGUE + "from . import v\nput(v.V)", "p/v.py": "V='old'"},
        "-- PY -m p",
        "p/v.py",
        "code p/v.py",
    ),
    "script with no extension": ({"s": PROLOGUE + "import a\nput(a.V)", "a.py": "V='old'"}, "-- PY s", "a.py", "a.py"),
    "-c": ({"a.py": "V='old'"}, "-- PY -c \"import a; open('out.txt', 'w').write(a.V)\"", "a.py", "code a.py"),
    "--flag=file": ({"s.py": READ, "c.yaml": "old"}, "-- PY s.py --config=c.yaml", "c.yaml", "code c.yaml"),
    "absolute path": ({"s.py": READ, "c": "old"}, "-- PY HERE/s.py HERE/c", "c", "code c"),
    "file in a setting": ({"s.py": READ, "c": "old"}, "--set f=c -- PY s.py {f}", "c", "code c"),
    "folder": ({"s.py": PROLOGUE + "put(open('d/e/f').read())", "d/e/f": "old"}, "-- PY s.py d", "d/e/f", "code d/e/f"),
    "--code": ({"s.py": PROLOGUE + "put(open('c').read())", "c": "old"}, "--code c -- PY s.py", "c", "code c"),
    "--code elsewhere": ({"s.py": READ, "../c": "old"}, "--code ../c -- PY s.py ../c", "../c", "code _outside"),
    "--in path": ({"s.py": READ, "../c": "old"}, "--in x=../c -- PY s.py ../c", "../c", "input x"),
    "shell": ({"c": "old"}, "-- sh -c 'cat c >out.txt'", "c", "code c"),
    "program elsewhere": ({"../tool": "#!/bin/sh\nprintf old >out.txt"}, "-- HERE/../tool", "../tool", "program"),
    "own program": ({"tool": "#!/bin/sh\nprintf old >out.txt"}, "-- ./tool", "tool", "code tool"),
    "PYTHONPATH": (
        {
            "s.py": PROLOGUE + "import far\nput(far.V)",
            "../lib/far/__init__.py": "V=open(__path__[0]+'/v').read()",
            "../lib/far/v": "old",
        },
        "-- PY s.py",
        "../lib/far/v",
        "far/v",
    ),
}


@pytest.mark.parametrize("case", STALENESS)
def test_an_edit_misses(cli, project, monkeypatch, case):
    files, line, edited, reason = STALENESS[case]
    monkeypatch.setenv("PYTHONPATH", str(project.parent / "lib"))
    write(files)
    os.chmod(edited, 0o755)
    line = f"{STEP} {line}".replace("PY", PYTHON).replace("HERE", str(project))
    first = cli(line).json
    os.remove("out.txt")
    write({"unrelated.py": ""})
    again = cli(line).json
    assert (first["hit"], again["hit"], again["id"], output()) == (False, True, first["id"], "old")
    write({edited: files[edited].replace("old", "new")})
    third = cli(line).json
    assert (third["hit"], output()) == (False, "new")
    assert [reason in text for text in third["reasons"]] == [True]


def test_the_environment(cli, monkeypatch):
    write({"s.py": PROLOGUE + "put(os.environ.get('MODE'))"})
    monkeypatch.setenv("MODE", "old")
    cli(f"{STEP} -- {PYTHON} s.py")
    assert output() == "None"
    cli(f"{STEP} --env MODE -- {PYTHON} s.py")
    monkeypatch.setenv("MODE", "new")
    assert cli(f"{STEP} --env MODE -- {PYTHON} s.py").json["reasons"] == ["variable MODE changed"]
    assert output() == "new"


def test_the_id_follows_the_formula_and_roles_count(cli):
    a, b = (cli("add", write_rows(f"{name}.jsonl", questions(count))).out for name, count in (("a", 1), ("b", 2)))
    first = cli(f"{STEP} --in train=a --in test=b --set n=1 -- cp {{train}} out.txt").json
    record = cli("cat-file -p model").json
    assert (plain_id(record), record["parents"]) == (first["id"], sorted([a, b]))
    del record["engine_versions"]
    assert plain_id(record) == first["logical_id"]
    assert not cli(f"{STEP} --in train=b --in test=a --set n=1 -- cp {{train}} out.txt").json["hit"]
    assert output().count("\n") == 2


def test_a_forced_parent_whose_output_changed(cli):
    write({"s.py": "import os; open('n', 'w').write(os.urandom(9).hex())"})
    parent = f"derive --kind noise --out n --json FLAGS -- {PYTHON} s.py"
    child = f"{STEP} --in n=noise -- cp {{n}} out.txt"
    cli(parent.replace("FLAGS", ""))
    first = cli(child).json
    assert cli(parent.replace("FLAGS", "--force")).json["reasons"] == ["--force was given"]
    second = cli(child).json
    assert (second["id"], second["hit"], output()) == (first["id"], False, Path("n").read_text())
    assert "came out different" in second["reasons"][0]
    assert len(cli("describe model --json").json["builds"]) == 2


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("true", 128, "did not write its output out.txt"),
        ("false", 128, "exited with 1"),
        ("no-such-program", 128, "no program"),
        (f"{PYTHON} s.py", 128, "FileNotFoundError"),
        ("cp ../elsewhere out.txt", 129, "--untracked ../elsewhere"),
        ("sh -c 'cat ../elsewhere >out.txt'", 129, "not declared"),
    ],
)
def test_loud_failures_record_nothing(cli, line, status, cause):
    write(
        {"s.py": PROLOGUE + "put(open('undeclared').read())", "undeclared": "x", "../elsewhere": "x", "out.txt": "left"}
    )
    cli("add out.txt")  # so that the leftover is not refused for being unknown
    assert cause in cli(f"{STEP} -- {line}", status=status).err
    assert [ref["name"] for ref in cli("ls --json").json] == ["out"]


def test_untracked_paths_are_there_and_unhashed(cli):
    write({"scratch/x": "one", "../far": "two"})
    line = f"{STEP} --untracked scratch --untracked ../far -- sh -c 'cat $0 $1 >out.txt' scratch/x ../far"
    cli(line)
    write({"scratch/x": "three"})
    assert (cli(line).json["hit"], output()) == (True, "onetwo")


def test_an_unknown_file_is_never_overwritten(cli):
    line = "derive --out out.txt FLAGS -- sh -c 'printf built >out.txt'"
    for _ in ("a miss", "a hit"):
        write({"out.txt": "my only copy"})
        assert "--overwrite" in cli(line.replace("FLAGS", ""), status=128).hint
        assert output() == "my only copy"
        cli(line.replace("FLAGS", "--overwrite"))
        assert output() == "built"


@pytest.mark.parametrize(("out", "first", "second"), [("w", "w", "w"), ("d", "d/a", "d/a"), ("d", "d/a", "d/b")])
def test_the_last_copy_of_a_collected_output_stays(cli, out, first, second):
    def line(path, text, flags=""):
        return f"derive --kind k --out {out} {flags} -- sh -c 'mkdir -p d; printf {text} >{path}'"

    cli(line(first, "old"))
    cli("archive k")
    cli("gc --delete")
    assert not cli(line(first, "old", "--json")).json["hit"]  # the same bytes are in nobody's way
    cli("archive k")
    cli("gc --delete")
    assert first in cli(line(second, "new"), status=128).err
    assert Path(first).read_text() == "old"
    assert cli(line(second, "new", "--overwrite --json")).json["hit"]
    assert Path(second).read_text() == "new" and Path(first).exists() == (first == second)


def test_a_users_copy_of_an_output_file_is_not_a_leftover(cli):
    cli("derive --out d -- sh -c 'mkdir d; printf old >d/w'")
    write({"d/best": "old"})
    cli("derive --out d -- sh -c 'mkdir d; printf new >d/w'")
    assert [Path("d", name).read_text() for name in ("best", "w")] == ["old", "new"]


def test_folder_and_dataset_outputs(cli):
    write({"s.sh": "mkdir d; printf $1 >d/$1; cp $2 r/rows.jsonl"})
    cli("add", write_rows("q.jsonl", questions(60)))
    for name in ("first", "second"):
        cli(f"derive --kind prep --in q=q --out d --out r/rows.jsonl -- sh s.sh {name} {{q}}")
        write({"d/mine": "mine"})
    assert sorted(os.listdir("d")) == ["mine", "second"]
    counts = cli("split prep:r/rows.jsonl --json").json["counts"]
    assert len(cli("export prep:r/rows.jsonl:train").rows) == counts["train"]
    cli("export prep -o all")
    assert Path("all/d/second").read_text() == "second"
    assert "changed command" in cli("diff prep@{1} prep").out


def test_a_secret_is_passed_and_never_stored(store, cli, monkeypatch):
    monkeypatch.setenv("TOKEN", secret := "hunter2-swordfish")
    write({"s.py": PROLOGUE + "put(os.environ['TOKEN'][:int(sys.argv[1])])", "dotenv": secret})
    cli(f"{STEP} --secret TOKEN -- {PYTHON} s.py 3")
    assert output() == "hun"
    for rest in ("99", f"3 {secret}", "3 dotenv"):
        refused = cli(f"{STEP} --secret TOKEN -- {PYTHON} s.py {rest}", status=128)
        assert "value of the secret TOKEN" in refused.err
        assert secret not in refused.err
    assert "the input dotenv" in cli(f"{STEP} --secret TOKEN --in e=dotenv -- touch out.txt", status=128).err
    with store._opened().read() as txn:
        stored = [key + value for table in Table for key, value in txn.items(table)]
        stored += [read_chunk(store._opened(), key.hex()) for key in txn.keys(Table.CHUNKS)]
    assert not any(secret.encode() in data for data in [*stored, *snapshot().values()])
    monkeypatch.setenv("TOKEN", "rotated")
    assert cli(f"{STEP} --secret TOKEN -- {PYTHON} s.py 3").json["hit"]


def test_sources(cli):
    parent = "derive --kind raw --source db --out r --json FLAGS -- touch r"
    child = f"{STEP} --in r=raw -- touch out.txt"

    def hits(flags=""):
        return [cli(parent.replace("FLAGS", flags)).json["hit"], cli(child).json["hit"]]

    assert "cas source bump db" in cli(parent.replace("FLAGS", "")).err
    assert hits() == hits() == [False, False]
    assert cli("source bump db --fingerprint rows=10").out == "v1"
    assert (hits(), hits("--fingerprint db:rows=10")) == ([False, False], [True, True])
    moved = cli(parent.replace("FLAGS", "--fingerprint db:rows=11"))
    assert moved.json["hit"]
    assert "rows was 10, is 11" in moved.err
    cli("source bump db 2027-01")
    assert cli(parent.replace("FLAGS", "")).json["reasons"] == ["source db changed from v1 to 2027-01"]
    cli("source bump db v1", status=128)
    cli("source bump db __volatile__", status=129)
    assert [pin["version"] for pin in cli("source list --json").json] == ["2027-01"]
    assert cli("describe model --json").json["closure_source_pins"] == {"db": ["v1"]}


def install(site, version, editable_from=None):
    for old in site.glob("*.dist-info/*"):
        old.unlink()
    for old in site.glob("*.dist-info"):
        old.rmdir()
    info = site / f"fake_learn-{version}.dist-info"
    write({info / "METADATA": f"Name: fake-learn\nVersion: {version}\n"})
    if editable_from:
        write({info / "direct_url.json": f'{{"url": "file://{editable_from}", "dir_info": {{"editable": true}}}}'})
        write({site / "fake.pth": str(editable_from)})
    else:
        write({info / "RECORD": "fklearn/__init__.py,,\n", site / "fklearn/__init__.py": f"V = {version!r}"})


@pytest.fixture
def other_python(project):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", ".venv"], check=True)
    write({"s.py": PROLOGUE + "import fklearn\nput(fklearn.V)"})
    return next(project.glob(".venv/lib/*/site-packages"))


def test_engines_come_from_the_commands_interpreter(cli, other_python, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    line = f"{STEP} FLAGS -- .venv/bin/python s.py"
    install(other_python, "1.0")
    first = cli(line.replace("FLAGS", "")).json
    assert cli("describe model --json").json["engines"] == {"fake-learn": "1.0"}
    assert cli(line.replace("FLAGS", "--engine fklearn --engine Fake_Learn")).json["hit"]
    assert "not installed" in cli(line.replace("FLAGS", "--engine pytest"), status=128).err

    install(other_python, "2.0")
    reused = cli(line.replace("FLAGS", "--policy logical"))
    assert (reused.json["hit"], reused.json["id"], output()) == (True, first["id"], "1.0")
    assert all(text in reused.err for text in ("ENGINE-DRIFT REUSE", "fake-learn 1.0", "fake-learn 2.0"))
    rebuilt = cli(line.replace("FLAGS", "")).json
    assert (rebuilt["reasons"], output()) == (["engine fake-learn changed from 1.0 to 2.0"], "2.0")
    assert rebuilt["logical_id"] == first["logical_id"]


def test_an_editable_engine_counts_by_version_and_by_code(cli, other_python, project):
    install(other_python, "1.0", editable_from=project.parent / "checkout")
    for value in ("old", "new"):
        write({"../checkout/fklearn/__init__.py": f"V = {value!r}"})
        cli(f"{STEP} -- .venv/bin/python s.py")
        assert output() == value
    assert cli("describe model --json").json["engines"] == {"fake-learn": "1.0"}


def test_engines_configured_for_a_kind(cli):
    cli("engine set model zstandard")
    cli(f"{STEP} -- {PYTHON} -c \"open('out.txt', 'w')\"")
    assert cli("describe model --json").json["engines"] == {"zstandard": zstandard.__version__}
    assert cli("engine list --json").json == {"model": ["zstandard"]}


def test_concurrent_callers_build_once(store, project):
    write({"s.py": PROLOGUE + f"open({str(project / 'runs')!r}, 'a').write('x')\nimport time; time.sleep(1)\nput(1)"})
    racers = [subprocess.Popen([*CAS, *STEP.split(), "--", PYTHON, "s.py"]) for _ in range(3)]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    assert Path("runs").read_text() == "x"


def test_a_test_pile_as_input_is_logged(cli):
    cli("add", write_rows("d.jsonl", questions(50)))
    cli("split d")
    line = "derive --kind score --out copy.jsonl --in t=d:test FLAGS -- cp {t} copy.jsonl"
    cli(line.replace("FLAGS", ""), status=128)
    cli(line.replace("FLAGS", "--purpose final"))
    assert [(entry["action"], entry["purpose"]) for entry in cli("access-log --json").json] == [("derive", "final")]
    assert [pile["name"] for pile in cli("describe score --json").json["test_piles_upstream"]] == ["d:test"]


def test_streams_and_predictions(cli):
    stream = cli("""stream noise --schema '{"x": "float"}' --generator '{"seed": 1}'""").out
    assert stream == plain_id(["stream-v1", {"x": "float"}, {"seed": 1}])
    model = cli(f"{STEP} --in s=noise -- cp {{s}} out.txt").json["id"]
    assert '"seed":1' in output()
    events = {cli("prediction add model --in x=noise --value 0.9").out for _ in range(2)}
    cli("prediction add model:out.txt --in x=noise --file", write_rows("p.jsonl", questions(2)))
    listed = cli("prediction list model --json").json
    assert len(events) == 2
    assert [(made["model"], made["inputs"], made["value"]) for made in listed] == [
        (model, {"x": stream}, value) for value in (0.9, 0.9, None)
    ]
    assert cli("export", listed[2]["file"]).rows == questions(2)
