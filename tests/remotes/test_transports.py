"""What every transport promises, and what is particular to Google and Azure."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pytest

import cas
from cas.remotes import states
from cas.remotes.transports import connect
from cas.remotes.transports.interface import RemoteError
from tests.everything import exported
from tests.servers import Azurite, free_ports
from tests.support import questions, snapshot


@pytest.fixture(autouse=True)
def no_real_cloud(monkeypatch):
    """Even a client that missed its credentials would ask only loopback for some."""
    for name in [name for name in os.environ if name.startswith(("GOOGLE_", "AZURE_", "IDENTITY_"))]:
        monkeypatch.delenv(name)
    nowhere = f"127.0.0.1:{free_ports(1)[0]}"
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
        monkeypatch.setenv(name, nowhere)
    for name in ("AZURE_MSI_ENDPOINT", "AZURE_STORAGE_ENDPOINT", "GOOGLE_BASE_URL"):
        monkeypatch.setenv(name, f"http://{nowhere}")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    program = shutil.which("azurite-blob") or pytest.skip("needs Azurite: npm install --global azurite")
    server = Azurite(program, tmp_path_factory.mktemp("azurite"))
    yield server
    server.stop()


@pytest.fixture
def az(azurite, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", azurite.endpoint)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", azurite.ACCOUNT)
    monkeypatch.setenv("AZURE_STORAGE_KEY", azurite.KEY)
    azurite.create_container(name := f"c{os.urandom(6).hex()}")
    return f"az://{name}/team/data"


@pytest.fixture
def gs(moto, monkeypatch):
    """Google's XML interface is S3's, but for the header that makes a write conditional."""

    def translate(request):
        request.pop("HTTP_IF_NONE_MATCH", None)
        if request.get("HTTP_X_GOOG_IF_GENERATION_MATCH") == "0":
            request["HTTP_IF_NONE_MATCH"] = "*"
        request["HTTP_AUTHORIZATION"] = "AWS4-HMAC-SHA256 Credential=key/20260101/us-east-1/s3/aws4_request"
        for name in ("RAW_URI", "REQUEST_URI"):
            request[name] = unquote(request[name])

    moto.meddle = translate
    key = {"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": True}
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(key, indent=1))
    monkeypatch.setenv("GOOGLE_BASE_URL", moto.settings["AWS_ENDPOINT_URL"])
    return f"gs://{moto.bucket}/team/data"


@pytest.fixture
def s3(moto):
    return moto.url


@pytest.fixture(params=["folder", "s3", "gs", "az"])
def anywhere(request):
    return str(request.getfixturevalue(request.param))


def test_files_are_written_read_and_deleted(anywhere):
    transport, large = connect(anywhere), os.urandom(6 << 20)
    assert transport.get("data/a") is None and transport.list("data") == []
    transport.put("data/a", b"old")
    transport.put("data/a", large)
    assert transport.get("data/a") == large
    assert [file[:2] for file in transport.list("data")] == [("a", len(large))]
    transport.delete("data/a")
    transport.delete("data/a")
    assert transport.get("data/a") is None


def test_one_of_many_creators_wins(anywhere):
    transport = connect(anywhere)
    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(lambda number: transport.create("state/1", b"%d" % number), range(6)))
    assert sum(won) == 1 and transport.get("state/1") == b"%d" % won.index(True)


def test_a_listing_has_only_the_files_directly_in_the_folder(anywhere, folder):
    transport = connect(anywhere)
    for name in "abd":
        transport.put(f"data/{name}", b"x")
    for key in ("data/c/export.part", "data/e/f/g", "database/h"):
        (folder / key).parent.mkdir(parents=True)
        transport.put(key, b"theirs")
    (folder / "data/loop").symlink_to("loop")
    assert sorted(file.name for file in transport.list("data")) == ["a", "b", "d"]
    assert sorted(file.name for file in transport.list("data", "a")) == ["b", "d"]


def test_the_probe_leaves_all_as_it_was(anywhere):
    transport = connect(anywhere)
    transport.put("probe/theirs", b"kept")
    states.probe(transport, anywhere)
    assert [file.name for file in transport.list("probe")] == ["theirs"] and transport.list("data") == []
    assert transport.get("probe/theirs") == b"kept"


@pytest.mark.parametrize("cloud", ["gs", "az"])
def test_two_stores_work_through_the_cloud(store, cloud, request):
    store.add_remote("origin", url := request.getfixturevalue(cloud))
    store.add(questions(100), name="d")
    store.push()
    colleague = cas.clone(url, "colleague")
    colleague.add([{"question": "new", "answer": "yes"}], name="e")
    colleague.push()
    store.pull()
    assert all(exported(store, name) == exported(colleague, name) for name in "de")
    before = {file.name for file in connect(url).list("data")}
    store.rm("d", remote="origin")
    store.gc(remote="origin", delete=True, grace="0d")
    assert before - {file.name for file in connect(url).list("data")}
    assert exported(cas.clone(url, "late"), "e") == exported(store, "e")


def test_a_connection_string_serves_and_is_not_stored(store, az, azurite, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "")
    monkeypatch.setenv("AZURE_STORAGE_KEY", "")
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", os.environ["AZURE_MSI_ENDPOINT"])
    monkeypatch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING",
        f"AccountName={azurite.ACCOUNT};AccountKey={azurite.KEY};BlobEndpoint={azurite.endpoint};",
    )
    store.add_remote("origin", az)
    store.add(questions(3), name="d")
    assert store.push().sent
    assert not any(azurite.KEY.encode() in data for data in snapshot().values())


def test_azure_names_a_missing_container_and_a_wrong_key(az, cli, monkeypatch):
    assert "ContainerNotFound" in cli("clone az://nothing/x", status=128).err
    monkeypatch.setenv("AZURE_STORAGE_KEY", "d3Jvbmc=")
    refusal = cli("clone", az, status=128)
    assert "AuthorizationFailure" in refusal.err and len(refusal.err.splitlines()) == 2


@pytest.mark.parametrize(
    ("scheme", "name", "value", "cause"),
    [
        ("az", "AZURE_STORAGE_ACCOUNT", "", "name is not set"),
        ("az", "AZURE_STORAGE_ACCOUNT", "my account", "not letters and digits"),
        ("az", "AZURE_STORAGE_TOKEN", "hunter2\n", "AZURE_STORAGE_TOKEN holds a line break"),
        ("az", "AZURE_STORAGE_KEY", "hunter2!", "(?i)access key"),
        ("az", "AZURE_STORAGE_SAS_TOKEN", "sv=1&sig=hunter2", "no answer.*refused"),
        ("az", "AZURE_STORAGE_KEY", "", "cannot get credentials"),
        ("gs", "GOOGLE_BASE_URL", "127.0.0.1:9", "GOOGLE_BASE_URL is not a URL"),
        ("gs", "GOOGLE_BEARER_TOKEN", "hunter2\n", "GOOGLE_BEARER_TOKEN holds a line break"),
        ("gs", "GOOGLE_SERVICE_ACCOUNT", "absent.json", "absent.json"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_shown(scheme, name, value, cause, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "account")
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "dummy")
    monkeypatch.setenv(name, value)
    with pytest.raises(RemoteError, match=cause) as refusal:
        connect(f"{scheme}://bucket/x", patient=False).list("state")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("url", ["gs://key:hunter2@bucket/x", "az://container/x?sig=hunter2", "gs://", "az://c/../x"])
def test_a_url_holds_no_credentials_or_options(store, url):
    with pytest.raises(cas.CasError, match="no credentials") as refusal:
        store.add_remote("origin", url)
    assert "hunter2" not in str(refusal.value)
