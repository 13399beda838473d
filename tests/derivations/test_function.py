import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cas.errors import BadInputError

PIPELINE = """
import dataclasses, functools, re, cas, helper
from helper import imported

CONSTANT = "c1"
PATTERN = re.compile("p1")

@dataclasses.dataclass
class Settings:
    depth: str = "d1"
    def method(self):
        return "m1"

@functools.lru_cache
def cached():
    return "l1"

def unrelated():
    return "u1"

def make(enclosed):
    def step(space, default="x1"):
        import late
        parts = [CONSTANT, PATTERN.pattern, Settings().depth, Settings().method(), cached(), enclosed, default]
        parts += [helper.VALUE, imported(), late.VALUE, space.config["setting"], "b1"]
        space.outputs["out"].write_text(" ".join(parts))
    return step

result = cas.open().derive(make("e1"), kind="k", outputs=["out"], config={"setting": "s1"}, copy_to=".")
print(result.hit, open("out").read())
"""
FILES = {"main.py": PIPELINE, "helper.py": 'VALUE = "h1"\ndef imported(): return "i1"', "late.py": 'VALUE = "z1"'}


def run():
    done = subprocess.run([sys.executable, "-B", "main.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def edit(old, new):
    for name in FILES:
        Path(name).write_text(Path(name).read_text().replace(old, new))


def test_all_that_a_function_refers_to_enters_its_id():
    for name, text in FILES.items():
        Path(name).write_text(text)
    assert run().startswith("False")
    edit('"u1"', '"u2"\n\n\n')
    assert run().startswith("True")
    for letter in "cpdmlexhizsb":
        edit(f'"{letter}1"', f'"{letter}2"')
        printed = run()
        assert printed.startswith("False")
        assert f"{letter}2" in printed


def test_a_file_edited_after_import_does_not_lend_its_id(store, monkeypatch):
    source = "def step(space):\n    space.outputs['out'].write_text('old')\n"
    Path("steps.py").write_text(source)
    for expected in ("old", "new"):
        exec(
            compile(Path("steps.py").read_text(), str(Path("steps.py").absolute()), "exec"),
            scope := {"__name__": "steps"},
        )
        Path("steps.py").write_text(source.replace("old", "new"))
        assert (
            store.cat_file(store.derive(scope["step"], kind="k", outputs=["out"]).outputs["out"]).read()
            == expected.encode()
        )


def test_libraries_enter_as_engines(store):
    def step(space):
        np.save(space.outputs["a.npy"], np.zeros(1))

    assert store.describe(store.derive(step, kind="k", outputs=["a.npy"]).id)["engines"] == {"numpy": np.__version__}


def test_a_value_that_cannot_be_hashed_is_refused(store):
    weights = np.zeros(3)
    with pytest.raises(BadInputError, match="uses weights, a ndarray"):
        store.derive(lambda space: print(weights), kind="k", outputs=["out"])


def test_a_function_that_raises_records_nothing(store):
    with pytest.raises(ZeroDivisionError):
        store.derive(lambda space: 1 / 0, kind="k", outputs=["out"])
    assert store.ls() == []
