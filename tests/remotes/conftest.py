import itertools
import os
from pathlib import Path

import pytest

import cas
from tests.servers import Moto


@pytest.fixture(scope="session")
def moto_server():
    server = Moto()
    yield server
    server.stop()


@pytest.fixture
def moto(moto_server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in moto_server.settings.items():
        monkeypatch.setenv(name, value)
    moto_server.meddle = None
    moto_server.client.create_bucket(Bucket=(bucket := f"bucket-{os.urandom(6).hex()}"))
    moto_server.bucket, moto_server.url = bucket, f"s3://{bucket}/team/data"
    moto_server.requests.clear()
    return moto_server


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "remote").mkdir()
    return tmp_path / "remote"


@pytest.fixture(params=["folder", "bucket"])
def url(request):
    return str(request.getfixturevalue("folder")) if request.param == "folder" else request.getfixturevalue("moto").url


@pytest.fixture
def other(tmp_path):
    """Makes empty stores that have a remote."""
    numbers = itertools.count()

    def make(url):
        store = cas.init(Path(tmp_path, f"other{next(numbers)}"))
        store.add_remote("origin", url)
        return store

    return make


@pytest.fixture
def small_files(small_blocks, monkeypatch):
    monkeypatch.setattr("cas.remotes.files.FILE_BYTES", 3000)
    monkeypatch.setattr("cas.remotes.pull.chunks.FILES_PER_STAGE", 2)
