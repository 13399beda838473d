"""Servers that refuse, stall or redirect, and settings that are wrong."""

import gc
import os
import signal
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import cas
from cas.remotes.transports import connect
from cas.remotes.transports.interface import RemoteError
from tests.everything import exported
from tests.servers import Moto
from tests.support import questions


@pytest.fixture
def ready(store, moto, monkeypatch):
    monkeypatch.setattr("cas.remotes.transports.waiting.FIRST_PAUSE_SECONDS", 0.005)
    store.add(questions(100), name="d")
    store.add_remote("origin", moto.url)
    return store


def error(status, code, *headers, more=""):
    return f"{status} Refused", f"<Error><Code>{code}</Code>{more}</Error>".encode(), *headers


def is_for(request, method, folder):
    return request["REQUEST_METHOD"] == method and f"/data/{folder}/" in request["PATH_INFO"]


def assert_round_trip(store, url):
    store.push()
    assert exported(cas.clone(url, "clone"), "d") == exported(store, "d")


@pytest.mark.parametrize(
    "redirect",
    [
        error(301, "PermanentRedirect", ("x-amz-bucket-region", "eu-north-1")),
        error(400, "AuthorizationHeaderMalformed", more="<Region>eu-north-1</Region>"),
        error(400, "IllegalLocationConstraintException", ("x-amz-bucket-region", "eu-north-1")),
    ],
)
def test_the_buckets_region_is_found(ready, moto, redirect):
    moto.meddle = lambda request: "/eu-north-1/" not in request["HTTP_AUTHORIZATION"] and redirect
    assert_round_trip(ready, moto.url)


def test_a_redirect_that_never_ends_names_the_region(ready, moto):
    moto.meddle = lambda _: error(301, "PermanentRedirect", ("x-amz-bucket-region", "eu-north-1"))
    with pytest.raises(RemoteError, match="eu-north-1"):
        ready.push()
    assert len(moto.requests) < 10


def test_only_gc_needs_the_right_to_delete(ready, moto):
    moto.meddle = lambda request: request["REQUEST_METHOD"] in ("POST", "DELETE") and error(403, "AccessDenied")
    assert_round_trip(ready, moto.url)
    ready.rm("d", remote="origin")
    with pytest.raises(RemoteError, match="right to delete"):
        ready.gc(remote="origin", delete=True, grace="0d")


def test_a_server_without_bulk_delete_is_cleaned(ready, moto):
    moto.meddle = lambda request: request["REQUEST_METHOD"] == "POST" and error(501, "NotImplemented")
    ready.push()
    ready.rm("d", remote="origin")
    ready.gc(remote="origin", delete=True, grace="0d")
    transport = connect(moto.url)
    assert transport.list("probe") == [] and not any(file.name.endswith(".rows") for file in transport.list("data"))


@pytest.mark.parametrize(
    ("method", "folder", "fault"),
    [
        ("PUT", "data", error(400, "RequestTimeout")),
        ("PUT", "data", error(409, "OperationAborted")),
        ("PUT", "state", error(400, "RequestTimeout")),
        ("PUT", "state", error(409, "ConditionalRequestConflict")),
        ("GET", "data", error(408, "Timeout")),
        ("GET", "data", ("200 OK", b"cut off", ("Content-Length", "999"), ("ETag", '"e"'))),
    ],
)
def test_a_passing_fault_is_outlasted(ready, moto, method, folder, fault):
    faults = [fault] * 3
    moto.meddle = lambda request: is_for(request, method, folder) and faults and faults.pop()
    assert_round_trip(ready, moto.url)
    assert not faults


def test_a_silent_server_is_asked_again(ready, moto, monkeypatch):
    monkeypatch.setattr("cas.remotes.transports.bucket.SILENCE_SECONDS", 1)
    released, stalls = threading.Event(), [True]

    def stall_once(_):
        if stalls and stalls.pop():
            released.wait(60)

    moto.meddle, began = stall_once, time.monotonic()
    ready.push()
    released.set()
    assert time.monotonic() - began < 50


def test_an_endless_conflict_is_given_up(ready, moto):
    moto.meddle = lambda request: is_for(request, "PUT", "state") and error(409, "ConditionalRequestConflict")
    with pytest.raises(RemoteError, match="conflict"):
        ready.push()
    assert len(moto.requests) < 50
    moto.meddle = None
    assert_round_trip(ready, moto.url)


def test_a_state_that_no_listing_shows_is_given_up(ready, moto):
    connect(moto.url).put("state/000000000001", b"a rival's")
    moto.meddle = lambda request: "list-type" in request["QUERY_STRING"] and ("200 OK", b"<ListBucketResult/>")
    with pytest.raises(RemoteError, match="conflict"):
        ready.push()


@pytest.mark.parametrize(
    ("command", "method", "folder", "number"),
    [
        ("push", "PUT", "probe", signal.SIGTERM),
        ("push", "PUT", "data", signal.SIGINT),
        ("push", "PUT", "state", signal.SIGINT),
        ("clone", "GET", "data", signal.SIGTERM),
    ],
)
def test_one_signal_ends_a_stalled_command(ready, moto, command, method, folder, number):
    words = [command, moto.url, "clone"] if command == "clone" and ready.push() else [command]
    stalled, released = threading.Event(), threading.Event()

    def stall(request):
        if is_for(request, method, folder):
            stalled.set()
            released.wait(60)
            return error(503, "SlowDown")
        return None

    moto.meddle = stall
    heeding = "import signal; signal.signal(2, signal.default_int_handler); from cas.cli.main import main; main()"
    with subprocess.Popen([sys.executable, "-c", heeding, *words], stderr=subprocess.PIPE) as process:
        try:
            assert stalled.wait(30)
            process.send_signal(number)
            assert process.wait(15) == 128 + number and b"Traceback" not in process.stderr.read()
        finally:
            process.kill()
            released.set()
    moto.meddle = None
    assert_round_trip(ready, moto.url)


def test_the_programs_signal_handler_is_called_and_put_back(moto):
    heard = []
    before = signal.signal(signal.SIGTERM, handler := lambda number, _: heard.append(number))
    try:
        transport = connect(moto.url)
        signal.raise_signal(signal.SIGTERM)
        assert heard == [signal.SIGTERM] and transport.list("data") == []  # it did not raise, so work goes on
        del transport
        gc.collect()
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("AWS_ENDPOINT_URL", "127.0.0.1:9", "AWS_ENDPOINT_URL is not a URL"),
        ("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:99999", "AWS_ENDPOINT_URL_S3 is not a URL"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:9/a b", "AWS_ENDPOINT_URL is not a URL"),
        ("AWS_ACCESS_KEY_ID", "key\r", "AWS_ACCESS_KEY_ID holds a line break"),
        ("AWS_SESSION_TOKEN", "to\nken", "AWS_SESSION_TOKEN holds a line break"),
        ("AWS_REGION", "eu west", "not the name of a region"),
        ("AWS_S3_EXPRESS", "perhaps", "perhaps"),
    ],
)
def test_a_bad_setting_is_named(ready, cli, monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    refusal = cli("push", status=128)
    assert cause in refusal.err and len(refusal.err.splitlines()) == 2


def test_a_panic_that_no_check_foresaw_is_an_error(ready, monkeypatch):
    monkeypatch.setattr("cas.remotes.transports.s3.first_endpoint", lambda _: "127.0.0.1:9")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "127.0.0.1:9")
    with pytest.raises(RemoteError, match="setting"):
        ready.push()


def test_an_empty_variable_counts_as_unset(ready, moto, monkeypatch):
    names = ("AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_S3_EXPRESS")
    with pytest.raises(moto.client.exceptions.NoSuchKey):  # at its first error the mock reads these variables too
        moto.client.get_object(Bucket=moto.bucket, Key="absent")
    for name in names:
        monkeypatch.setenv(name, "")
    assert_round_trip(ready, moto.url)
    assert all(os.environ[name] == "" for name in names)


@pytest.fixture
def serve_tls(moto, monkeypatch):
    """Makes an `authority` and a `server` that it has signed, and serves with the certificate of either."""
    new = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -addext subjectAltName=IP:127.0.0.1"
    signed = "-CA trusted/authority.pem -CAkey authority.key -addext basicConstraints=critical,CA:FALSE"
    Path("trusted").mkdir()
    paths = {"authority": "trusted/authority.pem", "server": "server.pem"}
    for name, more in {"authority": "", "server": signed}.items():
        words = f"{new} -subj /CN={name} -keyout {name}.key -out {paths[name]} {more}"
        subprocess.run(words.split(), check=True, capture_output=True)
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    servers = []

    def serve(name):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(paths[name], f"{name}.key")
        servers.append(server := Moto(tls))
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.settings["AWS_ENDPOINT_URL"].replace("http:", "https:"))

    yield serve
    for server in servers:
        server.stop()


def test_a_private_authority_is_trusted_once_it_is_named(moto, serve_tls, monkeypatch):
    serve_tls("server")
    with pytest.raises(RemoteError, match=r"certificate of 127\.0\.0\.1:\d+ is not trusted: UnknownIssuer"):
        connect(moto.url).list("data")
    for name, path in {"REQUESTS_CA_BUNDLE": "trusted/authority.pem", "AWS_CA_BUNDLE": "trusted"}.items():
        with monkeypatch.context() as patch:
            patch.setenv(name, path)
            assert connect(moto.url).list("data") == []


@pytest.mark.parametrize(
    ("bundle", "cause"),
    [
        ("trusted/authority.pem", "is that of an authority"),
        ("absent.pem", "cannot read the certificate bundle absent.pem"),
        ("server.key", "holds no certificate"),
    ],
)
def test_a_certificate_that_cannot_serve_is_named(moto, serve_tls, monkeypatch, bundle, cause):
    serve_tls("authority")
    monkeypatch.setenv("AWS_CA_BUNDLE", bundle)
    with pytest.raises(RemoteError, match=cause):
        connect(moto.url).list("data")


def test_a_server_without_tls_is_named(moto, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto.settings["AWS_ENDPOINT_URL"].replace("http:", "https:"))
    with pytest.raises(RemoteError, match="does not speak TLS"):
        connect(moto.url, patient=False).list("data")
