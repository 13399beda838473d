"""A hint, pasted, gives the right rows, and the ref goes on following its file."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import problems

TEXTS = [row["question"].replace(",", "") for row in problems(41)]


def lines(pattern, head=""):
    return lambda count: head + "".join(pattern.format(n=n, text=TEXTS[n], odd=n % 2) + "\n" for n in range(count))


def document(make, **style):
    return lambda count: json.dumps(make(TEXTS[:count]), **style)


def worded(texts):
    return {text.split()[2]: {"question": text, "answer": "a"} for text in texts}


QUIZ = {"question": TEXTS[0], "A": "0", "B": "b c", "C": "d", "D": "e"}
PASSAGE = {"question": "Which fits best?", "blurb": TEXTS[0]}
# How to write so many rows, and the input and reference of the first.
FILES = {
    "quiz.csv": (lines("{text},{n},b c,d,e,B"), QUIZ, "B"),
    "phrases.csv": (lines("{text},so it is,b c,d,e,C"), QUIZ | {"A": "so it is"}, "C"),
    "spam.tsv": (lines("ham\t{text}"), TEXTS[0], "ham"),
    "sums.tsv": (lines("{text}\t{n}"), TEXTS[0], "0"),
    "titled.csv": (lines("{text},{odd}", "My data\n\ntext,label\n"), TEXTS[0], "0"),
    "twice.csv": (lines("{text},{odd},x", "text,label,label\n"), TEXTS[0], "0"),
    "merging.tsv": (lines("{text}\t{odd}", 'text\tlabel\n"open\t1\n12"\t0\n'), '"open', "1"),
    "merging.csv": (lines("{text},{odd}", 'text,label\n"open,1\nx,1\n12",0\n'), '"open', "1"),
    "said.tsv": (lines("{text}\t{odd}", 'text\tlabel\n"Hello"\t1\n'), '"Hello"', "1"),
    "my notes.txt": (lines("{text}"), TEXTS[0], None),
    "words.json": (document(worded), TEXTS[0], "a"),
    "indented.json": (document(worded, indent=1), TEXTS[0], "a"),
    "two.json": (document(lambda t: {"by": [{"a": 1}], "rows": [{"input": x} for x in t]}), TEXTS[0], None),
    "passage.csv": (lines("Which fits best?,{text},A", "question,blurb,answer\n"), PASSAGE, "A"),
    "table.csv": (lines("{n},{n}.5,7,{odd}", "id,age,size,label\n"), {"age": "0.5", "size": "7"}, "0"),
    "latin.csv": (lambda n: lines("é{text},x", "text,code\n")(n).encode("cp1252"), f"é{TEXTS[0]}", None),
}
_FLAG = r"--(?:no-quotes|[a-z-]+ (?:'[^']*'|[^\s;]+))"


def shell(line):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return subprocess.run(line, shell=True, env=os.environ | {"PATH": path}, capture_output=True, text=True)


def follow_hints(line):
    """A whole command is run as it is. Otherwise the first flags that the hint offers are added."""
    for _ in range(4):
        if (done := shell(line)).returncode == 0:
            return
        hint = done.stderr.partition("hint: ")[2].strip()
        if command := re.search(r"cas (add|export) .*", hint):
            follow_hints(command[0])
        else:
            line += " " + re.search(rf"{_FLAG}(?: {_FLAG})*", hint)[0]
    pytest.fail(f"the hints lead nowhere: {done.stderr}")


@pytest.mark.parametrize("name", FILES)
def test_pasted_hints(store, cli, name):
    make, input, reference = FILES[name]

    def save(count):
        Path(name).write_bytes(text if isinstance(text := make(count), bytes) else text.encode())

    save(40)
    follow_hints(f"cas add '{name}'")
    follow_hints(f"cas split '{(ref := Path(name).stem)}'")
    first = (records := store.dataset(ref, records=True))[0]
    assert (first["input"], first["reference"], len(records) >= 40) == (input, reference, True)
    save(41)
    cli("add", name, *["--encoding", "cp1252"] * (name == "latin.csv"))
    assert store.diff(f"{ref}@{{1}}", ref).counts["added"] == 1 and store.dataset(ref, records=True)[0] == first


def test_a_hint_for_a_file_that_is_away_keeps_the_ref_tied_to_it(store, cli):
    Path("d.csv").write_text(text := lines("{text},x", "text,code\n")(40))
    cli("add d.csv")
    Path("d.csv").unlink()
    follow_hints("cas split d")
    Path("d.csv").write_text(text + "one more,x\n")
    assert cli("add d.csv --json").json["rows"] == 41


def test_names_of_columns_are_forgotten_when_the_first_line_changes(store, cli):
    Path("d.csv").write_text("cat,gato\n")
    cli("add d.csv --columns input,reference")
    Path("d.csv").write_text("english,spanish\ncat,gato\n")
    assert "input" in cli("add d.csv", status=128).err


def test_quotes_can_be_insisted_on(store, cli):
    Path("d.tsv").write_text('text\tlabel\n"open\t1\n12"\t0\n')
    assert cli("add d.tsv --quotes --json").json["rows"] == 1


@pytest.mark.parametrize("name", ["a.csv", "b.parquet", "c.safetensors", "d.bin"])
def test_a_pointer_of_git_lfs_is_named(cli, name):
    Path("folder").mkdir()
    Path("folder", name).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{7:064}\nsize 12\n")
    assert "Git LFS pointer" in cli(f"add folder/{name}", status=128).err
    assert "Git LFS pointer" in cli("add folder").err
    cli(f"add folder/{name} --blob")
