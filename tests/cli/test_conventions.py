import functools
import inspect
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from cas.cli import main
from cas.cli.registry import COMMANDS, NAMES, module_of
from tests.support import CAS, example_id, questions, spawn, write_rows


@pytest.mark.parametrize("line", ["", "nope", "add", "ls --nope", "cat-file d", "add d.jsonl --name a:b"])
def test_usage_errors_exit_with_129(cli, line):
    write_rows("d.jsonl", questions(1))
    cli(line, status=129)


def test_a_fatal_error_is_a_line_and_a_hint(cli):
    assert cli("add nope.jsonl", status=128).err == "fatal: cannot read nope.jsonl: No such file or directory\n"
    assert not Path(".cas").exists()
    added = cli("add", write_rows("data.jsonl", questions(1)))
    assert len(added.out) == 64
    assert "created a store" in added.err
    assert cli("export data.jsonl", status=128).hint.startswith("did you mean data?")


@pytest.mark.parametrize("command", [name for names in COMMANDS.values() for name in names])
def test_every_command_has_help(cli, command):
    assert f"cas {command}" in cli(command, "--help").out


def test_where_the_store_is(cli, project, monkeypatch):
    cli("init other")
    cli("-C other add", write_rows(project / "other" / "d.jsonl", questions(1)))
    monkeypatch.chdir(project)
    cli("ls", status=128)
    monkeypatch.setenv("CAS_DIR", "other/.cas")
    assert cli("ls").out.startswith("d\t")


def test_head_ends_quietly(cli):
    cli("add", write_rows("d.jsonl", questions(20_000)))
    done = subprocess.run(f"{' '.join(CAS)} export d | head -1", shell=True, capture_output=True)
    assert (done.stdout.count(b"\n"), done.stderr) == (1, b"")


def on_terminal(*words):
    ours, theirs = pty.openpty()
    with subprocess.Popen([*CAS, *words], stdout=theirs, stderr=theirs, env={**os.environ, "COLUMNS": "200"}):
        os.close(theirs)
        screen = b""
        try:
            while piece := os.read(ours, 1 << 16):
                screen += piece
        except OSError:
            pass
    os.close(ours)
    return screen.decode()


def test_stored_text_stays_text(cli):
    nasty = "[bold]x[/bold]\x1b]0;title\x07\x9b\u202e"
    Path("d.jsonl").write_text('{"input": "[red]\x9b\u202e"}\n')
    cli("add d.jsonl -m", nasty)
    for words in (["log", "d"], ["describe", "d"], ["describe", example_id("[red]\x9b\u202e")], ["export", "d"]):
        screen = on_terminal(*words)
        assert not any(code in screen for code in ("\x1b]", "\x07", "\x9b", "\u202e"))
        assert "[bold]x[/bold]" in screen or "[red]" in screen
    assert "owner" in on_terminal("ls")
    assert "owner" not in cli("ls").out


@pytest.mark.parametrize("line", ["ls", "rev-parse d:dev", "describe d", "describe ID", "cat-file -p ID"])
def test_quick_commands_import_nothing_heavy(cli, line):
    cli("add", write_rows("d.jsonl", questions(5)))
    cli("split d")
    words = line.replace("ID", example_id(*questions(1)[0].values())).split()
    done = subprocess.run([sys.executable, "-X", "importtime", *CAS[1:], *words], capture_output=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "lmdb" in imported
    assert not imported & {"numpy", "rich", "msgspec"}
    assert " -" in line or "pydantic" not in imported


@pytest.mark.parametrize("line", ["ls", "ls d", "log d", "describe d", "rev-parse d d:dev", "describe none"])
def test_a_line_without_flags_does_what_the_parser_would(cli, line):
    cli("add", write_rows("d.jsonl", questions(5)))
    cli("split d")
    status = 128 * ("none" in line)
    assert cli(line, status=status) == cli(f"-C . {line}", status=status)


def test_a_file_in_the_way_of_a_module_is_not_imported(project):
    (project / "pickle.py").write_text("raise SystemExit('shadowed')")
    rows = b'{"input": "%s"}\n' % (b"x" * 1_000_000) * 30
    script = Path(sys.executable).with_name("cas")
    assert subprocess.run([script, "add", "-"], input=rows).returncode == 0
    (project / "pickle.py").unlink()
    assert spawn("export", "stdin").data == rows


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("derive --out x python -c pass", "put `--` ahead"),
        ("split d --ratios 90,5,5", "--ratios 0.9,0.05,0.05"),
        ("export d -o d.xlsx", ".csv, .tsv or .parquet"),
    ],
)
def test_a_newcomers_slip_gets_a_hint(cli, line, hint):
    cli("add", write_rows("d.jsonl", questions(5)))
    assert hint in cli(line, status=129).hint


@pytest.mark.parametrize("name", ["out.jsonl.gz", "out.jsonl.zst"])
def test_an_export_is_compressed_as_its_name_says(cli, name):
    id = cli("add", write_rows("d.jsonl", questions(500))).out
    cli("export d -o", name)
    assert Path(name).stat().st_size < Path("d.jsonl").stat().st_size / 4 and cli("add", name).out == id


def test_ls_takes_a_prefix_and_diff_one_name(cli):
    for path, count in (("a/x.jsonl", 1), ("b.jsonl", 1), ("a/x.jsonl", 3)):
        cli("add", write_rows(path, questions(count)))
    assert [ref["name"] for ref in cli("ls a/ --json").json] == ["a/x"]
    assert cli("diff a/x --json").json["added"] == 2
    assert "one of: text code" in cli("add", write_rows("odd.jsonl", [{"text": "a", "code": "b"}])).err


@pytest.mark.parametrize("name", [name for name in NAMES if hasattr(module_of(name), "run")])
def test_names_alone_are_taken_as_typer_takes_them(name, monkeypatch):
    real, calls = module_of(name).run, []

    @functools.wraps(real)
    def note(**given):
        (bound := inspect.signature(real).bind(**given)).apply_defaults()
        calls.append(bound.arguments)

    def outcomes():
        calls.clear()
        return [main.run([name, *"abcd"[:count]]) for count in range(5)], list(calls)

    monkeypatch.setattr(module_of(name), "run", note)
    plain = outcomes()
    monkeypatch.setattr(main, "_plain_call", lambda _: None)
    assert plain == outcomes()


@pytest.mark.parametrize(
    "line", ["split d --salt a --salt=b", "export d -o a --output b", "source bump s -m a -m b", "-C . -C . ls"]
)
def test_a_flag_that_takes_one_value_cannot_be_given_twice(cli, line):
    assert "given twice" in cli(line, status=129).err


def test_the_words_of_a_command_may_repeat(cli):
    cli("derive --json --json --out o --set a=1 --set b=2 -- sh -c 'echo $0 $1 >o' --name --name")
