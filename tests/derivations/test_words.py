"""Words of a command that only look like Python or like an input."""

import sys
import venv
from pathlib import Path

import pytest

from tests.support import write

ECHO = "import sys; open('out.txt', 'w').write(' '.join(sys.argv[1:]))"


def said(store, *words, **options):
    write({"echo.py": ECHO})
    store.derive(["python", "echo.py", *words], kind="note", outputs="out.txt", **options)
    return Path("out.txt").read_text()


def test_python_as_an_argument_stays_text(store):
    assert [said(store, "--language", word, "-v") for word in ("python", "python3")] == [
        "--language python -v",
        "--language python3 -v",
    ]


def test_python_after_a_launcher_is_the_interpreter(store):
    write({"echo.py": ECHO})
    ids = {store.derive(["env", word, "echo.py"], kind="note", outputs="out.txt").id for word in ("python", "python3")}
    assert len(ids) == 1


def test_python_after_another_program_stays_text(store):
    write({"say.sh": 'echo "$1" >out.txt', "a.py": ""})
    for word in ("python", "python3"):
        store.derive(["sh", "say.sh", word, "a.py"], kind="note", outputs="out.txt")
        assert Path("out.txt").read_text() == f"{word}\n"


def test_an_interpreters_path_as_an_argument_stays_text(store, tmp_path):
    for name in "ab":
        (path := tmp_path / name / "python").parent.mkdir()
        path.symlink_to(sys.executable)
        assert said(store, str(path)) == str(path)


def test_a_word_that_is_also_an_inputs_folder_stays_text(store):
    write({"train/a.txt": "a"})
    assert said(store, "{data}", "--mode", "train", inputs={"data": Path("train")}).endswith("--mode train")


def test_a_changed_setting_is_the_only_reason(store, cli):
    write({"echo.py": ECHO})
    step = "derive --kind note --out out.txt --set lr={} -- python echo.py --lr={{lr}} {}".format
    cli(step(0.1, "a"))
    assert "command" not in cli(step(0.2, "a")).err
    assert "command changed" in cli(step(0.3, "b")).err


def test_one_text_is_not_its_letters(store):
    store.set_engines("note", "numpy")
    assert store.engines() == {"note": ["numpy"]}
    assert said(store, "a", code="echo.py") == "a"


@pytest.mark.parametrize("folder", [".venv", "venv"])
def test_an_environments_python_runs_after_any_program(store, project, folder):
    venv.create(folder, symlinks=True)
    write({"run.sh": '"$@"', "t.py": "import sys; open('out.txt', 'w').write(sys.prefix)"})
    store.derive(["sh", "run.sh", f"{folder}/bin/python", "t.py"], kind="note", outputs="out.txt")
    assert Path("out.txt").read_text() == str(project / folder)
    write({"t.py": "import sys; open('out.txt', 'w').write(sys.prefix + '!')"})
    store.repro("note")
    assert Path("out.txt").read_text() == f"{project / folder}!"
