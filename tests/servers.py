"""Servers on loopback: moto and Azurite for the tests, and SeaweedFS for the scripts that need a real one."""

import base64
import contextlib
import email.utils
import hmac
import http.client
import io
import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

KEY, SECRET = "test-key-id", "test-secret-key"


def aws_settings(port):
    """Everything that would let a client look beyond loopback is switched off."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


def s3_client(settings):
    import botocore.session

    return botocore.session.get_session().create_client(
        "s3",
        "us-east-1",
        endpoint_url=settings["AWS_ENDPOINT_URL"],
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
    )


class Moto:
    """It notes each request, and lets `meddle` change one, or answer it with a status, a body and any headers."""

    def __init__(self, tls=None):
        from moto.server import create_backend_app
        from werkzeug.serving import WSGIRequestHandler, make_server

        class Quiet(WSGIRequestHandler):
            def log(self, *_):
                pass

        self._app, self.requests, self.meddle = create_backend_app("s3"), [], None
        self._mutex = threading.Lock()
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True, request_handler=Quiet, ssl_context=tls)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.settings = aws_settings(self._server.port)
        self.client = s3_client(self.settings)

    def answer(self, request, start_response=lambda *_: None):
        with self._mutex:  # moto's conditional writes are not atomic by themselves
            return self._app(request, start_response)

    def _serve(self, request, start_response):
        body = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        request["wsgi.input"] = io.BytesIO(body)
        self.requests.append((request["REQUEST_METHOD"], request["PATH_INFO"], len(body)))
        if self.meddle and (reply := self.meddle(request)):
            start_response(reply[0], [*({"Content-Length": str(len(reply[1]))} | dict(reply[2:])).items()])
            return [reply[1]]
        return self.answer(request, start_response)

    def stop(self):
        self._server.shutdown()


class Azurite:
    """Azure's emulator, from npm. It binds to loopback, and reports to nobody."""

    ACCOUNT, KEY = "testaccount", base64.b64encode(SECRET.encode()).decode()

    def __init__(self, program, folder):
        (self._port,) = free_ports(1)
        self.endpoint = f"http://127.0.0.1:{self._port}/{self.ACCOUNT}"
        flags = "--disableTelemetry --inMemoryPersistence --skipApiVersionCheck --silent --blobHost 127.0.0.1"
        self._process = subprocess.Popen(
            [program, *flags.split(), "--blobPort", str(self._port)],
            cwd=folder,
            env={**os.environ, "AZURITE_ACCOUNTS": f"{self.ACCOUNT}:{self.KEY}"},
            stdout=subprocess.PIPE,
            text=True,
        )
        assert any("successfully listens" in line for line in self._process.stdout), "Azurite did not start"

    def create_container(self, name):
        headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        path = f"/{self.ACCOUNT}/{name}"
        signed = ["PUT", *[""] * 11, *map(":".join, headers.items()), f"/{self.ACCOUNT}{path}", "restype:container"]
        signature = base64.b64encode(hmac.digest(SECRET.encode(), "\n".join(signed).encode(), "sha256")).decode()
        headers["Authorization"] = f"SharedKey {self.ACCOUNT}:{signature}"
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request("PUT", f"{path}?restype=container", headers=headers)
            assert connection.getresponse().status == 201

    def stop(self):
        with self._process:
            self._process.kill()


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def seaweed(bucket, program=None):
    """Gives the AWS settings of a fresh server that has this bucket. It binds to loopback, and reports to nobody."""
    import botocore.exceptions

    ports = iter(free_ports(8))
    flags = {
        f"{part}.port{kind}": next(ports) for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    flags |= {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false", "s3.port.iceberg": 0}
    flags |= {"s3": "true", "s3.iam": "false", "s3.config": "s3.json", "dir": ".", "volume.max": 100}
    flags |= {"master.volumeSizeLimitMB": 1000}
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    words = [
        program or os.environ.get("WEED", "weed"),
        "server",
        *(f"-{flag}={value}" for flag, value in flags.items()),
    ]
    settings = aws_settings(flags["s3.port"])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config").touch()  # DVC insists on a real file
        settings["AWS_CONFIG_FILE"] = f"{folder}/config"
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                client, deadline = s3_client(settings), time.monotonic() + 120
                while True:
                    try:
                        client.create_bucket(Bucket=bucket)
                        break
                    except botocore.exceptions.EndpointConnectionError:
                        if server.poll() is not None or time.monotonic() > deadline:
                            raise
                # Its first volumes and its first lock take a while.
                client.put_object(Bucket=bucket, Key="warm-up", Body=bytes(1 << 20), IfNoneMatch="*")
                yield settings
            finally:
                server.kill()
