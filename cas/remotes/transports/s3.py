"""A bucket as a remote. botocore reads the user's AWS settings, and obstore makes the requests."""

import contextlib
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

from cas.errors import missing_extra
from cas.remotes.transports.interface import S3_SCHEME, Listed, RemoteError, Transport
from cas.support.parallel import Worker

try:
    import botocore.exceptions
    import botocore.session
    from obstore.exceptions import AlreadyExistsError, BaseError
    from obstore.store import S3Store
except ImportError:
    raise missing_extra("S3", "s3") from None

RETRIES = 15
_first_process = cache(os.getpid)
_CHECK = "check the bucket's name, AWS_PROFILE or AWS_ACCESS_KEY_ID, AWS_REGION and AWS_ENDPOINT_URL"


def _keys(credentials: Any) -> Any:
    frozen = credentials.get_frozen_credentials()  # botocore renews those that are about to expire
    return {
        "access_key_id": frozen.access_key,
        "secret_access_key": frozen.secret_key,
        "token": frozen.token,
        "expires_at": datetime.now(UTC) + timedelta(minutes=9),
    }


def client_settings(patient: bool) -> dict[str, Any]:
    session = botocore.session.get_session()
    profile, credentials = session.get_scoped_config(), session.get_credentials()
    services = session.full_config.get("services", {}).get(profile.get("services"), {})
    endpoints = [os.environ.get(name) for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")]
    endpoint = next(
        filter(None, [*endpoints, services.get("s3", {}).get("endpoint_url"), profile.get("endpoint_url")]), ""
    )
    # By default a request may take 30 seconds in all, too little for a large file on a slow line.
    client: dict[str, Any] = {"allow_http": endpoint.startswith("http://"), "timeout": "20m"}
    if not patient:
        client |= {"connect_timeout": "2s", "read_timeout": "15s"}
    if bundle := session.get_config_variable("ca_bundle"):
        client["root_certificate"] = Path(bundle).read_bytes() if not client["allow_http"] else None
    settings = {
        "endpoint": endpoint.rstrip("/"),
        "region": os.environ.get("AWS_REGION") or session.get_config_variable("region"),
        "credential_provider": credentials and partial(_keys, credentials),
        "skip_signature": credentials is None,
        "client_options": {key: value for key, value in client.items() if value},
        "retry_config": {"max_retries": RETRIES if patient else 2},
    }
    return {key: value for key, value in settings.items() if value}


def open_bucket(url: str, patient: bool) -> Transport:
    """obstore waits for ever in a process that was forked from one that has used it."""
    return Bucket(url, patient) if _first_process() == os.getpid() else cast(Transport, _Relay(url, patient))


class _Relay:
    """Has a fresh interpreter make the requests, one at a time."""

    def __init__(self, *address: object) -> None:
        self._address, self._mutex, self._worker = address, threading.Lock(), Worker(__name__)
        weakref.finalize(self, self._worker.close)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def request(*arguments: object) -> Any:
            with self._mutex:
                return self._worker.call(_relayed, (self._address, method, arguments))

        return request


def _relayed(request: tuple[Any, str, Any]) -> Any:
    address, method, arguments = request
    return getattr(_cached_bucket(*address), method)(*arguments)


class Bucket:
    def __init__(self, url: str, patient: bool) -> None:
        self._url, self._hint = url, _CHECK
        bucket, _, prefix = url.removeprefix(S3_SCHEME).partition("/")
        with self._explained():
            settings = client_settings(patient)
            self._store = S3Store(bucket, prefix=prefix or None, **settings)
        if "skip_signature" in settings:
            self._hint = f"no AWS credentials were found; {_CHECK}"

    def get(self, key: str) -> bytes | None:
        with self._explained(), contextlib.suppress(FileNotFoundError):
            return bytes(self._store.get(key).bytes())
        return None

    def put(self, key: str, data: bytes) -> None:
        with self._explained():
            self._store.put(key, data, use_multipart=False)

    def create(self, key: str, data: bytes) -> bool:
        with self._explained(), contextlib.suppress(AlreadyExistsError):
            self._store.put(key, data, mode="create")
            return True
        return False

    def list(self, folder: str, after: str = "") -> list[Listed]:
        with self._explained():
            found = self._store.list(folder, offset=f"{folder}/{after}" if after else None).collect()
        return [Listed(f["path"].partition("/")[2], f["size"], f["last_modified"].timestamp()) for f in found]

    def delete(self, key: str) -> None:
        with self._explained(), contextlib.suppress(FileNotFoundError):
            self._store.delete(key)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (
            BaseError,
            FileNotFoundError,
            ValueError,
            botocore.exceptions.BotoCoreError,
            botocore.exceptions.ClientError,
        ) as error:
            text = str(error).partition("\n\nDebug source")[0]
            said = re.findall(r"<(?:Code|Message)>(.*?)</", text)
            cause = ": ".join(said) or text.strip().partition("\n")[0].removeprefix("Generic S3 error: ")
            is_busy = re.search(r"status code: (429|50[0234])", text)
            hint = "run the command again later: it goes on where it stopped" if is_busy else self._hint
            raise RemoteError(f"{self._url}: {cause}", hint) from None


_cached_bucket = cache(Bucket)
