"""What is particular to buckets."""

import itertools
import multiprocessing
import random
import sys
import threading
from pathlib import Path

import pytest

import cas
from cas.remotes.transports.interface import RemoteError
from tests.everything import exported
from tests.servers import KEY, SECRET, free_ports
from tests.support import questions, snapshot

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"


@pytest.fixture
def ready(store, moto):
    store.add(questions(100), name="d")
    store.add_remote("origin", moto.url)
    return store


def keys(moto):
    pages = moto.client.get_paginator("list_objects_v2").paginate(Bucket=moto.bucket)
    return [entry["Key"] for page in pages for entry in page.get("Contents", ())]


def assert_clones(moto, store, name="d"):
    assert exported(cas.clone(moto.url, "clone"), name) == exported(store, name)


def test_a_listing_of_more_than_a_thousand_keys(ready, moto):
    from moto.s3.models import s3_backends

    backend = s3_backends["123456789012"]["aws"]
    for number in range(1100):  # as killed pushes leave them; they sort ahead of all other files
        backend.put_object(moto.bucket, f"team/data/data/0-{number:064x}.rows", b"x")
    ready.push()
    assert ready.push().sent == 0  # it saw its files, on the second page
    assert ready.gc(remote="origin").deferred_bytes == 1100
    assert ready.gc(remote="origin", delete=True, grace="0d").leftover_bytes == 1100
    assert len(keys(moto)) == 5
    assert_clones(moto, ready)


def test_throttling_is_waited_out(ready, moto):
    counter = itertools.count()
    moto.meddle = lambda _: next(counter) % 3 == 0 and (random.choice(["503 Slow Down", "429 Too Many"]), SLOW_DOWN)
    ready.push()
    assert_clones(moto, ready)


def test_a_server_that_stays_busy_or_away_is_named(ready, moto, cli, monkeypatch):
    monkeypatch.setattr("cas.remotes.transports.bucket.RETRIES", 1)
    moto.meddle = lambda _: ("503 Slow Down", SLOW_DOWN)
    refusal = cli("push", status=128)
    assert "SlowDown" in refusal.err and "later" in refusal.hint
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_ports(1)[0]}")
    assert len(cli("pull", status=128).err.splitlines()) == 2


def test_a_commit_whose_answer_is_lost_counts_once(ready, moto):
    def lose_the_answer(request):
        if request["REQUEST_METHOD"] == "PUT" and "/state/" in request["PATH_INFO"]:
            moto.meddle = None
            list(moto.answer(request))
            return "500 Internal Error", b""
        return None

    moto.meddle = lose_the_answer
    ready.push()
    assert len([key for key in keys(moto) if "/state/" in key]) == 1
    assert_clones(moto, ready)


def test_a_server_that_ignores_conditions_is_refused(ready, moto):
    moto.meddle = lambda request: request.pop("HTTP_IF_NONE_MATCH", None) and None
    with pytest.raises(RemoteError, match="conditional writes"):
        ready.push()
    assert keys(moto) == []


def test_a_server_that_checks_first_and_writes_later_is_refused(ready, moto):
    checked = threading.Barrier(6)

    def racy(request):
        if request.get("HTTP_IF_NONE_MATCH") and request["PATH_INFO"].split("/", 2)[2] not in keys(moto):
            checked.wait(20)
            del request["HTTP_IF_NONE_MATCH"]

    moto.meddle = racy
    with pytest.raises(RemoteError, match="conditional writes"):
        ready.push()


def test_the_server_is_probed_once(ready, moto):
    ready.push()
    ready.add(questions(101), name="d")
    moto.requests.clear()
    ready.push()
    assert not any("probe" in path for _, path, _ in moto.requests) and len(moto.requests) < 12


def test_a_profile_serves_and_no_credential_is_stored(ready, moto, monkeypatch):
    Path("config").write_text(
        f"[profile lab]\nregion = eu-west-1\nendpoint_url = {moto.settings['AWS_ENDPOINT_URL']}\n"
    )
    Path("credentials").write_text(f"[lab]\naws_access_key_id = lab-{KEY}\naws_secret_access_key = {SECRET}\n")
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    for name, value in {"PROFILE": "lab", "CONFIG_FILE": "config", "SHARED_CREDENTIALS_FILE": "credentials"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    from cas.remotes.transports.s3 import S3

    assert S3(moto.bucket, "").endpoint == moto.settings["AWS_ENDPOINT_URL"]  # before any request is made
    signatures = []
    moto.meddle = lambda request: signatures.append(request["HTTP_AUTHORIZATION"])
    ready.push()
    assert signatures and all(f"lab-{KEY}/" in each and "/eu-west-1/" in each for each in signatures)
    assert not any(secret.encode() in data for data in snapshot().values() for secret in (KEY, SECRET))
    monkeypatch.setenv("AWS_PROFILE", "typo")
    with pytest.raises(RemoteError, match="typo"):
        ready.push()


def test_a_missing_bucket_and_a_missing_extra_are_named(moto, cli, monkeypatch):
    assert "NoSuchBucket" in cli("clone s3://no-such-bucket/x", status=128).err and not Path("x").exists()
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    for scheme, module in {"s3": "s3", "gs": "google", "az": "azure"}.items():
        monkeypatch.delitem(sys.modules, f"cas.remotes.transports.{module}", raising=False)
        assert f"[{scheme}]" in cli(f"clone {scheme}://bucket/x", status=128).hint


def test_a_forked_child_can_use_the_bucket(ready, moto):
    ready.push()
    child = multiprocessing.get_context("fork").Process(target=cas.clone, args=(moto.url, "clone"))
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0 and cas.open("clone").ls() == ready.ls()
