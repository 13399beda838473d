import functools
import shlex
import signal

import pytest
from hypothesis import HealthCheck, settings

import cas
from cas.cli.main import run
from tests.support import Result

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell ignores Ctrl-C for what it starts in the background, and the commands that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Every test runs in an empty folder of its own."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("CAS_DIR", raising=False)
    monkeypatch.setenv("CAS_USER", "ada")
    (tmp_path / "tmp").mkdir()  # a step that fails keeps its folder
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr("tempfile.tempdir", None)
    return folder


@pytest.fixture
def store(project):
    return cas.init(project)


@pytest.fixture
def cli(capfdbinary):
    """Runs `cas` in this process. The first argument is split as a shell would; the rest are single words."""

    def call(line, *words, status=0):
        capfdbinary.readouterr()
        actual = run([*shlex.split(line.removeprefix("cas ")), *map(str, words)])
        out, err = capfdbinary.readouterr()
        assert status in (actual, None), err.decode()
        return Result(actual, out, err.decode())

    call.unchecked = functools.partial(call, status=None)
    return call


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a few thousand rows take the paths that millions do."""
    for name, value in {
        "cas.formats.blocks.BLOCK_BYTES": 3000,
        "cas.store.rows.packs.FRAME_BYTES": 500,
        "cas.store.rows.row_reader.WINDOW_BYTES": 2000,
        "cas.store.rows.row_reader.SCATTER_WINDOW_BYTES": 2000,
        "cas.store.sorting.SLICE_ENTRIES": 300,
        "cas.store.sorting.SPILL_BYTES": 5000,
        "cas.store.segments.SEGMENT_BYTES": 20_000,
        "cas.store.segments.INLINE_BYTES": 300,
        "cas.store.sorted_files._READ_WHOLE_BYTES": 3000,
    }.items():
        monkeypatch.setattr(name, value)
