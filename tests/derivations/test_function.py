import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import numpy as np
import pytest

import cas
from cas.errors import BadInputError
from tests.support import questions, write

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
    wrapped = contextlib.contextmanager(lambda: (yield weights))
    with pytest.raises(BadInputError, match="uses weights, a ndarray"):
        store.derive(lambda space: wrapped(), kind="k", outputs=["out"])


def test_a_function_that_raises_records_nothing(store):
    with pytest.raises(ZeroDivisionError):
        store.derive(lambda space: 1 / 0, kind="k", outputs=["out"])
    assert store.ls() == []


# Each defines `value()`, which depends on N by a way of its own.
REACHES = {
    "pydantic default": "class P(pydantic.BaseModel):\n n: int = N\nvalue = lambda: P().n",
    "pydantic factory": "class P(pydantic.BaseModel):\n n: int = pydantic.Field(default_factory=lambda: N)\n"
    "value = lambda: P().n",
    "nested model": "class Q(pydantic.BaseModel):\n n: int = N\nclass P(pydantic.BaseModel):\n"
    " q: list[Q] | None\nvalue = lambda: P(q=[{}]).q[0].n",
    "validator": "class P(pydantic.BaseModel):\n n: int\n @pydantic.field_validator('n')\n"
    " def _v(cls, n): return N\nvalue = lambda: P(n=0).n",
    "model instance": "class P(pydantic.BaseModel):\n n: int\np = P(n=N)\nvalue = lambda: p.n",
    "default factory": "@dataclasses.dataclass\nclass D:\n"
    " n: list = dataclasses.field(default_factory=lambda: [N])\nvalue = lambda: D().n[0]",
    "slots": "@dataclasses.dataclass(slots=True, frozen=True)\nclass D:\n n: int = 0\nd = D(N)\nvalue = lambda: d.n",
    "made class": "D = dataclasses.make_dataclass('D', [('n', int, N)])\nvalue = lambda: D().n",
    "singledispatch": "@functools.singledispatch\ndef f(x): return 0\n@f.register\ndef _(x: int): return N\n"
    "value = lambda: f(1)",
    "tuple's method": "class T(typing.NamedTuple):\n a: int\n def go(self): return N\nt = T(1)\nvalue = lambda: t.go()",
    "tuple's default": "class T(typing.NamedTuple):\n a: int = N\nvalue = lambda: T().a",
    "enum's method": "class E(enum.Enum):\n A = 1\n def go(self): return N\nvalue = lambda: E.A.go()",
    "enum's value": "class E(enum.IntEnum):\n A = N\nvalue = lambda: int(E['A'])",
    "setter": "class C:\n @property\n def x(self): return self._x\n @x.setter\n def x(self, _): self._x = N\n"
    "def value():\n c = C(); c.x = 0; return c.x",
    "borrowed method": "def helper(self): return N\nclass C:\n __call__ = helper\nvalue = lambda: C()()",
    "metaclass": "class M(type):\n def __call__(cls): return N\nclass C(metaclass=M): pass\nvalue = lambda: C()",
    "dict with attributes": "class A(dict): pass\na = A(); a.n = N\nvalue = lambda: a.n",
    "defaultdict": "d = collections.defaultdict(lambda: N)\nvalue = lambda: d.default_factory()",
    "namespace": "a = argparse.Namespace(n=types.SimpleNamespace(n=N))\nvalue = lambda: a.n.n",
    "function's attribute": "def f(): pass\nf.n = N\nvalue = lambda: f.n",
    "own decorator": "def by(n):\n def d(f):\n  @functools.wraps(f)\n  def w(): return n\n  return w\n"
    " return d\n@by(N)\ndef value(): pass",
    "context manager": "@contextlib.contextmanager\ndef c(): yield N\ndef value():\n with c() as n: return n",
    "module passed on": "config.LR = N\ndef lr(c): return c.LR\nvalue = lambda: lr(config)",
    "module by getattr": "config.LR = N\nvalue = lambda: getattr(config, 'L' + 'R')",
    "module imported inside": "config.LR = N\ndef value():\n import config as c\n return '{0.LR}'.format(c)",
    "subclasses": "class B: pass\nclass C(B): n = N\nvalue = lambda: B.__subclasses__()[0].n",
    "cycle": "l = [N]; l.append(l)\nvalue = lambda: l[1][0]",
    "command line": "value = lambda: sys.argv[1]",
    "variable": "os.environ['SOME_N'] = str(N)\nvalue = lambda: os.getenv('SOME_N')",
    "file": "value = lambda: open('n' + '.txt'.lower()).read()",
    "listing": "value = lambda: len(os.listdir('d'))",
    "optional file": "value = lambda: 1 + os.path.exists('d/%d' % len('ab'))",
    "thread": "def value():\n"
    " with futures.ThreadPoolExecutor() as p: return p.submit(pathlib.Path('N.txt'.lower()).read_text).result()",
    "native reader": "def value():\n import pyarrow.csv as c\n return c.read_csv('N.csv'.lower())[0][0].as_py()",
    "child program": "value = lambda: subprocess.getoutput('cat n.t*')",
    "os.system": "value = lambda: os.system('exit $(cat n.t*)') >> 8",
    "native glob": "def value():\n import duckdb\n return duckdb.sql(\"select n from '*.csv'\").fetchall()[0][0]",
    "native folder": "D = 'd'\ndef value():\n import duckdb\n"
    " return len(duckdb.sql(f\"from glob('{D}/*')\").fetchall())",
    "name in a query": "import pandas\nvalue = lambda: pandas.DataFrame({'a': [1, 2]}).query('a == @N').a.item()",
    "own module": "def f(): return N\nvalue = lambda: getattr(sys.modules[__name__], 'F'.lower())()",
    "computed variable": "os.environ['APP_N'] = str(N)\nvalue = lambda: os.environ['APP_' + 'n'.upper()]",
    "child's variable": "os.environ['FOR_CHILD'] = str(N)\n"
    "value = lambda: subprocess.getoutput('env | grep FOR_CH')[-1]",
    "warm cache": "@functools.cache\ndef value(): return open('N.txt'.lower()).read()\nvalue()",
    "pickled class": "import late, pickle\nvalue = lambda: pickle.loads(b'clate\\nV\\n.')",
    "constrained field": "class P(pydantic.BaseModel, frozen=True):\n n: int = pydantic.Field(N, gt=0)\np = P()\n"
    "value = lambda: p.n",
    "validated call": "@pydantic.validate_call\ndef value(): return N",
    "library's object": "import sklearn.linear_model as m\nr = m.Ridge(N)\nvalue = lambda: r.alpha",
    "loaded module": "import late\nvalue = lambda: importlib.import_module('LATE'.lower()).V",
}
DRIVER = """
import json, os, sys, types, cas
HEAD = "import argparse, collections, contextlib, dataclasses, enum, functools, importlib, os, pathlib, subprocess, "
HEAD += "sys, types, typing, pydantic, config\\nfrom concurrent import futures\\nN = int(sys.argv[1])\\n"
results = {}
for number, (name, source) in enumerate(json.load(open("cases.json")).items()):
    module = sys.modules[f"case{number}"] = types.ModuleType(f"case{number}")
    exec(HEAD + source + "\\ndef step(space): space.outputs['o'].write_text(str(value()))", vars(module))
    derived = cas.open().derive(module.step, kind="k", outputs=["o"])
    results[name] = derived.hit, cas.open().cat_file(derived.outputs["o"]).read().decode()
print(json.dumps(results))
"""


def test_all_that_a_function_can_reach_or_read_counts():
    def results(n):
        done = subprocess.run([sys.executable, "-B", "main.py", n], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    write({"main.py": DRIVER, "cases.json": json.dumps(REACHES), "config.py": "LR = 0"})
    for n in "12":
        write({"n.txt": n, "n.csv": f"n\n{n}", f"d/{n}": "", "late.py": f"V = {n}"})
        assert results(n) == {name: [False, n] for name in REACHES}
        assert results(n) == {name: [True, n] for name in REACHES}


def test_a_function_gets_its_config_as_it_was_hashed(store):
    def step(space):
        space.outputs["o"].write_text(repr(space.config))

    derived = store.derive(step, kind="k", outputs=["o"], config={"b": {"y": (1,), "x": {2, 1}}, "a": date(2027, 1, 2)})
    expected = {"a": date(2027, 1, 2), "b": {"x": [1, 2], "y": [1]}}
    assert store.cat_file(derived.outputs["o"]).read().decode() == repr(expected)


def test_a_function_that_uses_the_store_is_never_reused(store):
    def step(space):
        space.outputs["o"].write_text(str(len(cas.open().dataset("d"))))

    for count in (1, 2):
        store.add(questions(count), name="d")
        assert store.cat_file(store.derive(step, kind="k", outputs=["o"]).outputs["o"]).read() == b"%d" % count


def test_functions_on_several_threads_keep_their_own_reads(store):
    def step(space):
        time.sleep(0.2)
        space.outputs["o"].write_text(Path(space.config["name"].lower()).read_text())

    def hits():
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda n: store.derive(step, kind=n, outputs=["o"], config={"name": n}).hit, "ABC"))

    before = os.stat, subprocess.Popen.__init__, dict(os.environ)
    write(dict.fromkeys("abc", "1"))
    hits()
    write({"b": "2"})
    assert hits() == [True, False, True]
    assert (os.stat, subprocess.Popen.__init__, dict(os.environ)) == before


def test_a_functions_connection_is_an_unpinned_source(store, server):
    def step(space):
        with socket.create_connection(("127.0.0.1", server)) as connection:
            space.outputs["o"].write_bytes(connection.recv(9))

    assert [store.derive(step, kind="k", outputs=["o"]).hit for _ in range(2)] == [False, False]
    assert store.derive(step, kind="k", outputs=["o"], ignore_network=True).hit


POOLS = """
import logging.handlers, multiprocessing, cas, joblib
logging.getLogger().addHandler(logging.handlers.RotatingFileHandler("r.log", maxBytes=10**6))
def read(_): return open("V.txt".lower()).read()
def with_joblib(space): space.outputs["o"].write_text(joblib.Parallel(2)([joblib.delayed(read)(0)])[0])
def with_pool(space):
    logging.warning("starting")
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        space.outputs["o"].write_text(pool.apply(read, [0]))
if __name__ == "__main__":
    print(*(int(cas.open().derive(f, kind=k, outputs=["o"]).hit) for f in (with_joblib, with_pool) for k in "ab"))
"""


def test_workers_that_outlive_a_step_are_watched_in_the_next():
    write({"main.py": POOLS, "v.txt": "1"})
    assert [run(), run()] == ["0 0 0 0\n", "1 1 1 1\n"]
    write({"v.txt": "2"})
    assert run() == "0 0 0 0\n"
