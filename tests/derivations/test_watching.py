"""What a command reads besides its inputs and code."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import cas
from tests.support import CAS, questions, spawn, write, write_rows

STEP = "derive --kind m --out o --json"


def sh(cli, script, flags="", status=0):
    return cli(f"{STEP} {flags} -- sh -c", script, status=status)


def py(cli, source, flags="", status=0):
    write({"s.py": f"import glob, os, pathlib, sys\ndef put(x): open('o', 'w').write(str(x))\n{source}"})
    return cli(f"{STEP} {flags} -- python s.py", status=status)


def output():
    return Path("o").read_text().strip()


def reads(cli, name="m"):
    return {(note["sort"], note["name"]): note["state"] for note in cli(f"describe {name} --json").json["reads"]}


# The script, with @ for the outside folder; the files there; those that are then written; the reason for the miss.
CASES = {
    "glob": ("cat @/d/*.csv >o", {"d/a.csv": "1"}, {"d/a.csv": "2"}, "read @/d/a.csv, which has changed"),
    "new match": ("cat @/d/*.csv >o", {"d/a.csv": "1"}, {"d/b.csv": "2"}, "listed @/d, which has changed"),
    "optional file": ("[ -f @/x ] && echo a >o || echo b >o", {}, {"x": ""}, "looked for @/x, which is there now"),
    "size alone": ("stat -c %s @/x >o", {"x": "1"}, {"x": "22"}, "looked at @/x"),
    "behind timeout": ("timeout 9 p", {"bin/p": "#!/bin/sh\necho 1 >o"}, {"bin/p": "#!/bin/sh\necho 2 >o"}, "ran p"),
    "shadowed": ("uname >o", {}, {"bin/uname": "#!/bin/sh\necho 2"}, "ran uname"),
    "first line": (
        "@/t >o",
        {"t": "#!@/i\n", "i": "#!/bin/sh\necho 1"},
        {"i": "#!/bin/sh\necho 2"},
        "@/i, which has changed",
    ),
    "own link": ("ln -s @/d l; cat l/a >o; rm l", {"d/a": "1"}, {"d/a": "2"}, "read @/d/a"),
    "hard link": ("ln @/a o", {"a": "1"}, {"a": "2"}, "read @/a"),
    "output is a link": ("ln -s @/a o", {"a": "1"}, {"a": "2"}, "read @/a"),
    "another folder": ("(cd @/d && cat ../a) >o", {"a": "1", "d/b": ""}, {"a": "2"}, "read @/a"),
    "perl": ("""perl -e 'open F, "@/a"; print <F>' >o""", {"a": "1"}, {"a": "2"}, "read @/a"),
    "isolated Python": ("""python -I -c 'print(open("@/a").read())' >o""", {"a": "1"}, {"a": "2"}, "read @/a"),
    "computed import": (
        """PYTHONPATH=@:$PYTHONPATH python -c 'print(__import__("a" + "b").V)' >o""",
        {"ab.py": "V=1"},
        {"ab.py": "V=2"},
        "read @/ab.py",
    ),
    "optional import": (
        """PYTHONPATH=@:$PYTHONPATH python -c 'import importlib.util as u; print(bool(u.find_spec("ab")))' >o""",
        {},
        {"ab.py": ""},
        "looked for @/ab",
    ),
    "a PYTHONPATH of its own": (
        """PYTHONPATH=@/lib python -c 'import importlib.util as u; print(bool(u.find_spec("ab")))' >o""",
        {"lib/other.py": ""},
        {"lib/ab.py": ""},
        "listed @/lib",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_change_to_what_was_read_misses(cli, away, case):
    script, files, edits, reason = CASES[case]
    script = script.replace("@", str(away))
    write({away / name: text.replace("@", str(away)) for name, text in files.items()})
    sh(cli, script)
    before = output()
    write({away / "unrelated.py": ""})
    for name in files:
        os.utime(away / name)
    assert sh(cli, script).json["hit"]
    write({away / name: text for name, text in edits.items()})
    after = sh(cli, script).json
    assert reason.replace("@", str(away)) in "\n".join(after["reasons"])
    assert output() != before and sh(cli, script).json["hit"]


def test_an_edit_that_keeps_size_and_time_misses_and_undoing_it_hits(cli, away):
    write({away / "a": "1"})
    first, times = sh(cli, f"cat {away}/a >o").json, os.stat(away / "a")
    for text, is_hit in (("2", False), ("1", True)):
        write({away / "a": text})
        os.utime(away / "a", ns=(times.st_atime_ns, times.st_mtime_ns))
        assert ((last := sh(cli, f"cat {away}/a >o").json)["hit"], output()) == (is_hit, text)
    assert last["build"] == first["build"]
    assert f"file {away}/a" in cli("describe m").out


@pytest.mark.parametrize("script", ["cat @/now/* >o", "(cd @/now; cat a) >o", "ln -s @/now l; cat l/a >o"])
def test_a_link_that_is_pointed_elsewhere_misses(cli, away, script):
    write({away / "1/a": "1", away / "2/a": "2"})
    for version in "12":
        subprocess.run(["ln", "-sfn", version, away / "now"], check=True)
        sh(cli, script.replace("@", str(away)))
        assert output() == version


def test_other_search_paths_miss(cli, away, monkeypatch):
    path = os.environ["PATH"]
    for version in "12":
        write({away / version / "ab.py": f"V={version}", away / version / "p": f"#!/bin/sh\necho {version}"})
    for variable, script in (("PATH", "p >o"), ("PYTHONPATH", 'python -c \'print(__import__("a" + "b").V)\' >o')):
        for version in "12":
            monkeypatch.setenv(variable, f"{away / version}:{path}")
            sh(cli, script)
            assert output() == version


def test_what_it_wrote_itself_and_what_is_no_data_leave_no_note(cli, away, project):
    write({project.parent / "home/.aws/credentials": "secret", project.parent / "home/.netrc": "secret"})
    script = f"cat ~/.aws/credentials ~/.netrc /etc/pass* /proc/uptime >/dev/null; echo x >>{away}/log; "
    script += f"t=$(mktemp -d); echo 1 >$t/a; cat $t/* >{away}/scratch; rm -r $t; cat {away}/scratch >o"
    sh(cli, script)
    assert set(reads(cli).values()) == {"the system's"}
    os.remove(away / "scratch")
    assert sh(cli, script).json["hit"]


def test_a_program_in_a_hidden_folder_counts(cli, away, project):
    for version in "12":
        write({project.parent / "home/.local/bin/p": f"#!/bin/sh\necho {version}"})
        sh(cli, "~/.local/bin/p >o")
        assert output() == version


def test_a_cache_of_its_own_may_go_but_not_change(cli, away):
    script = f"[ -f {away}/c ] || echo 1 >{away}/c; cat {away}/c >o"
    sh(cli, script)
    assert sh(cli, script).json["hit"]
    os.remove(away / "c")
    assert sh(cli, script).json["hit"]
    write({away / "c": "2"})
    sh(cli, script)
    assert output() == "2"


@pytest.mark.parametrize("script", ["cat @ >o; echo x >>@", "echo x >>@; cat @ >o", "n=$(cat @); echo $n x >@; cp @ o"])
def test_a_file_that_changes_while_it_runs_is_never_trusted(cli, away, script):
    write({away / "a": ""})
    results = [sh(cli, script.replace("@", f"{away}/a")).json for _ in range(2)]
    assert [result["hit"] for result in results] == [False, False]
    assert "changed before it ended" in results[0]["warnings"][0]


def test_a_step_that_reads_the_store_is_never_reused(cli, away, project):
    for text in "12":
        write({"t.txt": text})
        cli("add t.txt")
        assert "--in" in py(cli, f"import cas\ncas.open({str(project)!r}).export('t', 'o')").err
        assert output() == text


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("put(os.path.exists('c.ini'))", "c.ini"),
        ("put(os.path.exists('.env'))", ".env"),
        ("put(os.path.exists('../up'))", "../up"),
        ("put(glob.glob('data/*.txt'))", "data"),
        ("put(glob.glob('*.ini'))", "c.ini"),
        ("put([name for name in os.listdir() if name.endswith('.ini')])", "c.ini"),
        ("try: __import__('opt' + 'ional')\nexcept ImportError: put(0)", "optional.py"),
    ],
)
def test_what_is_missing_from_the_fresh_folder_fails_the_step(cli, away, source, named):
    write({"c.ini": "", ".env": "", "../up": "", "data/a.txt": "", "optional.py": ""})
    refused = py(cli, source, status=128)
    assert f"--code {named}" in refused.hint and "--in" in refused.hint
    assert cli("ls --json").json == []


@pytest.mark.parametrize("name", ["c.ini", "optional.py"])
def test_what_turns_up_in_the_callers_folder_later_is_no_hit(cli, away, name):
    source = "import importlib.util as u; put([os.path.exists('c.ini'), u.find_spec('optional')])"
    py(cli, source)
    write({name: ""})
    assert f"--code {name}" in py(cli, source, status=128).hint


def test_a_step_in_a_subfolder_may_look_above_itself(store, cli, away, monkeypatch):
    write({"c.ini": "5", "a/b/x": ""})
    monkeypatch.chdir("a/b")
    source = "put([(up / 'c.ini').read_text() for up in pathlib.Path.cwd().parents if (up / 'c.ini').exists()])"
    assert "--code ../../c.ini" in py(cli, source, status=128).hint
    for flag in ("--code", "--untracked"):
        py(cli, source, f"{flag} ../../c.ini")
        assert output() == "['5']"


def test_rows_in_sqlites_log_count(cli, away):
    def connect():
        return contextlib.closing(sqlite3.connect(away / "x.db", isolation_level=None))

    with connect() as database:
        database.executescript("pragma journal_mode=wal; create table t(x)")
    source = f"import sqlite3; c = sqlite3.connect('{away}/x.db')\n"
    source += "put(len(c.execute('select x from t').fetchall())); c.close()"
    assert [py(cli, source).json["hit"] for _ in range(2)] == [False, True]
    with connect() as database:
        database.execute("insert into t values (1)")
        py(cli, source)
    assert output() == "1"


def test_a_table_in_a_hidden_folder_is_data(cli, away, project):
    for text in "12":
        write({project.parent / "home/.mine/labels.csv": text})
        sh(cli, "cat ~/.mine/labels.csv >o")
        assert output() == text


def test_a_file_that_the_step_makes_itself_is_not_missing(cli, away):
    write({"tmp.txt": "mine", "logs/old": "", "x.part": ""})
    py(cli, "os.path.exists('tmp.txt'); open('tmp.txt', 'w'); os.makedirs('logs', exist_ok=True); put(1)")
    py(cli, "open('a.part', 'w'); put(glob.glob('*.part'))")
    assert output() == "['a.part']"


def test_a_project_on_the_module_path_may_gain_files(cli, away, project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(project))
    write({"pkg/__init__.py": "", "pkg/a.py": "V=1"})
    source = "import importlib.metadata as m; list(m.distributions())\nput(__import__('pkg.' + 'a').a.V)"
    py(cli, source)
    write({"other.py": "", "notes.txt": "", "pkg/b.py": ""})
    assert py(cli, source).json["hit"]
    write({"pkg/a.py": "V=2"})
    assert (py(cli, source).json["hit"], output()) == (False, "2")


def test_the_listings_of_an_isolated_python_are_not_taken_for_the_codes(cli, away):
    write({"src/a.py": "import b; open('o', 'w').write('.json')", "src/b.py": "", "src/other.py": "", "x.json": ""})
    assert "listed" not in sh(cli, "PYTHONPATH=. python src/a.py").err


def test_the_users_own_sitecustomize_still_runs(cli, away, monkeypatch):
    write({away / "sitecustomize.py": "import builtins; builtins.MARK = 7"})
    monkeypatch.setenv("PYTHONPATH", str(away))
    py(cli, "import pickle; put([MARK, pickle.loads(pickle.dumps(os.stat)) is os.stat, os.stat in os.supports_fd])")
    assert output() == "[7, True, True]"


def test_signals_do_not_make_files_vanish(cli, away):
    timer = "import signal as s; s.signal(s.SIGALRM, lambda *_: 0); s.setitimer(0, 1e-4, 1e-4)\n"
    py(cli, timer + "n = sum(not os.path.exists('s.py') for _ in range(20000)); s.setitimer(0, 0); put(n)")
    assert output() == "0"
    sh(cli, ": >f; :>o; for i in $(seq 1500); do true & for j in 1 2 3 4 5 6 7 8; do [ -f f ] || echo >>o; done; done")
    assert Path("o").read_text() == ""


def test_dependencies_count_by_their_versions(cli, away):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    site = next(Path().glob(".venv/lib/*/site-packages"))

    def install(name, version, source):
        for old in site.glob(f"{name}-*.dist-info"):
            shutil.rmtree(old)
        info = site / f"{name}-{version}.dist-info"
        write({info / "METADATA": f"Version: {version}", info / "RECORD": f"{name}.py,,", site / f"{name}.py": source})

    def step(flags=""):
        return cli(f"{STEP} {flags} -- .venv/bin/python -c", "import top; open('o', 'w').write(top.V)").json

    install("top", "1", "from below import V")
    install("below", "1", "V = 'one'")
    step()
    install("unused", "1", "")
    assert step()["hit"] and "libraries: below 1" in cli("describe m").out
    install("below", "2", "V = 'second'")
    assert "ENGINE-DRIFT REUSE" in step("--policy logical")["warnings"][0]
    assert (step()["reasons"], output()) == (["distribution below changed from 1 to 2"], "second")


def test_the_hugging_face_cache_counts_by_commit(cli, away, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(away / "hf"))
    source = "r = os.environ['HF_HOME'] + '/hub/models--org--m/'\n"
    source += "put(open(r + 'snapshots/' + open(r + 'refs/main').read() + '/w').read())"
    for digit in "12":
        write(
            {
                away / "hf/hub/models--org--m" / n: t
                for n, t in {"refs/main": digit * 40, f"snapshots/{digit * 40}/w": digit}.items()
            }
        )
        assert [py(cli, source).json["hit"] for _ in range(2)] == [False, True]
        assert (output(), reads(cli)["hub", "hf://org/m@main"]) == (digit, digit * 40)
    cli("add", write_rows("t.jsonl", questions(3)))
    assert "hf://org/m@main" in cli("audit m --against t", status=1).out


def test_a_connection_is_an_unpinned_source(cli, away, server):
    source = f"import socket; put(socket.create_connection(('127.0.0.1', {server})).recv(9).decode())"
    for count in "12":
        said = py(cli, source).err
        assert output() == count and all(
            text in said for text in (f"127.0.0.1:{server}", "--source", "--ignore-network")
        )
    cli("add", write_rows("t.jsonl", questions(3)))
    assert "it connected to" in cli("audit m --against t", status=1).out
    assert py(cli, source, "--ignore-network").json["hit"]
    cli("source bump db")
    assert [py(cli, source, "--source db").json["hit"] for _ in range(2)] == [False, True]


def test_connections_between_its_own_processes_are_none(cli, away):
    source = """
import multiprocessing, socket, subprocess
own = socket.create_server(('', 0))
address = 'localhost', own.getsockname()[1]
subprocess.run([sys.executable, '-c', f'import socket; socket.create_connection({address})'])
with multiprocessing.get_context('fork').Manager() as manager:
    put(manager.list([1])[0])
"""
    assert [py(cli, source).json["hit"] for _ in range(2)] == [False, True]


def test_a_remotes_build_needs_the_same_reads_here(store, away, project, monkeypatch):
    def step(repository, who):
        monkeypatch.chdir(repository.path.parent)
        monkeypatch.setenv("HOME", str(project.parent / who))
        derived = repository.derive(["sh", "-c", f"cat {away}/a ~/b >o"], kind="m", outputs=["o"])
        return derived.remote, output()

    write({away / "a": "1", "../ada/b": "x", "../bob/b": "x", "../eve/b": "y"})
    step(store, "ada")
    store.add_remote("origin", "../remote")
    store.push()
    others = [cas.init(project.parent / name) for name in ("one", "two", "three")]
    for other in others:
        other.add_remote("origin", project.parent / "remote")
    assert step(others[0], "bob") == ("origin", "1x")
    assert step(others[1], "eve") == (None, "1y")
    write({away / "a": "2"})
    assert step(others[2], "bob") == (None, "2x")
    assert others[0].fsck().faults == []


def test_audit_searches_what_was_read(cli, away):
    cli("add", write_rows("t.jsonl", questions(5)))
    write_rows(away / "a.jsonl", questions(5, 100))
    sh(cli, f"wc -l {away}/*.jsonl >o")
    assert cli("audit m --against t").out.startswith("NOT FOUND")
    write_rows(away / "a.jsonl", questions(2))
    assert "has changed since" in cli("audit m --against t", status=1).out
    sh(cli, f"wc -l {away}/*.jsonl >o")
    assert cli("audit m --against t", status=1).out.startswith("SEEN: 2 of")


def test_an_output_that_is_read_where_it_lies_keeps_its_history(cli, away, project):
    cli("add", write_rows("t.jsonl", questions(5)))
    cli("derive --kind first --in t=t --out n.txt -- sh -c 'wc -l <{t} >n.txt'")
    py(cli, f"put(open({str(project / 'n.txt')!r}).read())")
    assert cli("audit m --against t", status=1).out.startswith("SEEN")


@pytest.mark.parametrize("flags, script", [("", "cat @/a >o"), ("--untracked @", ": >o"), ("--env V", ": >o")])
def test_gc_keeps_what_the_store_could_not_make_again(cli, away, monkeypatch, flags, script):
    monkeypatch.setenv("V", "1")
    write({away / "a": "1"})
    sh(cli, script.replace("@", str(away)), flags.replace("@", str(away)))
    cli("derive --kind whole --out p -- python -c", "import json, numpy; open('p', 'w').write('x')")
    cli("archive m"), cli("archive whole")
    report = cli("gc --delete --json").json
    assert [item["name"] for item in report["rebuildable"]] == ["whole:p"]
    assert "the store lacks" in report["kept"][0]["reason"]


def test_without_the_kernel_pythons_hooks_watch_and_say_so(store, cli, away, project):
    def inner():  # a process can have only one listener
        line = f"{' '.join(CAS)} -C {project} {STEP} -- python s.py >result"
        spawn("derive", "--force", "--out", "result", "--", "sh", "-c", line, cwd=project.parent / "outer")
        return '"hit": true' in (project.parent / "outer/result").read_text().replace(":true", ": true"), output()

    cas.init(project.parent / "outer")
    write({"s.py": f"import glob, os\nopen('o', 'w').write(str([open(f).read() for f in glob.glob('{away}/*.txt')]))"})
    write({away / "a.txt": "1"})
    assert (inner(), inner()) == ((False, "['1']"), (True, "['1']"))
    write({away / "a.txt": "2"})
    assert inner() == (False, "['2']")
    cli("add", write_rows("t.jsonl", questions(3)))
    assert "audit hooks" in cli("describe m").out and "audit hooks" in cli("audit m --against t", status=1).out
