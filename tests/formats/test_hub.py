"""`hf://`, with the real client against a Hub on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from tests.support import questions, spawn

ONE, TWO = "1" * 40, "2" * 40
ROWS = "".join(json.dumps(row) + "\n" for row in questions(4)).encode()
COMMITS = {ONE: {"config.json": b"one", "data/test.jsonl": ROWS}, TWO: {"config.json": b"two"}}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Its branches, which a test may move."""
    branches = {"main": ONE}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = unquote(urlparse(self.path).path)
            match = re.fullmatch(
                r"(?:/api)?(?:/models|/datasets)?/org/m(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", url
            )
            commit = match and branches.get(match[2] or "main", match[2])
            if commit not in COMMITS:
                return self.send_error(404)
            files = COMMITS[commit]
            listed = [
                {"type": "file", "path": n, "size": len(d), "oid": hashlib.sha1(d).hexdigest()}
                for n, d in files.items()
            ]
            info = {"id": "org/m", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            body = (
                files[match[3]]
                if match[1] == "resolve"
                else json.dumps(listed if match[1] == "tree" else info).encode()
            )
            self.send_response(200)
            headers = {"Content-Length": len(body), "X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            return self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        for name in ("HF_HUB_OFFLINE", "HF_HUB_ETAG_TIMEOUT"):
            monkeypatch.delenv(name, raising=False)
        yield branches
        server.shutdown()


def test_add_records_the_commit(cli, hub):
    spawn("add", "hf://org/m")
    hub["main"] = TWO
    spawn("add", "hf://org/m")
    assert [version["source"] for version in cli("log org/m --json").json] == [f"hf://org/m@{c}" for c in (TWO, ONE)]
    assert cli("export org/m@{1}:data/test.jsonl").data == ROWS
    added = spawn("add", f"hf://datasets/org/m@{ONE}/data/test.jsonl", "--json").json
    assert (added["kind"], added["ref"], added["rows"]) == ("dataset", "org/m/data/test", 4)
    assert "cannot get hf://org/none" in spawn("add", "hf://org/none", status=128).err
    assert "no files" in spawn("add", "hf://org/m/absent", status=128).err


def test_a_step_follows_the_commit(cli, hub, monkeypatch):
    def step(address):
        derived = spawn("derive", "--in", f"m={address}", "--out", "o", "--json", "--", "cp", "{m}/config.json", "o")
        return derived.json["hit"], Path("o").read_text()

    assert [step("hf://org/m") for _ in range(2)] == [(False, "one"), (True, "one")]
    hub["main"] = TWO
    assert step("hf://org/m") == (False, "two")
    assert f"hf://org/m@{TWO}" in cli("describe step").out
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert step(f"hf://org/m@{ONE}") == (True, "one")
