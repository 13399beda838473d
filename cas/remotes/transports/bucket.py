"""A bucket of any cloud as a remote. obstore makes the requests."""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from obstore.exceptions import AlreadyExistsError, BaseError

from cas.remotes.transports import cloud_of
from cas.remotes.transports.failures import FEW_RETRIES, RETRIES, diagnose, is_panic
from cas.remotes.transports.interface import Listed, RemoteError, Transport
from cas.remotes.transports.waiting import Waiter, pauses
from cas.support.parallel import Worker

if TYPE_CHECKING:
    from cas.remotes.transports.cloud import Client

R = TypeVar("R")

SILENCE_SECONDS, IMPATIENT_SILENCE_SECONDS = 60, 15
# An upload hears nothing until it ends, so silence shows a stall only if the upload is small.
_SMALL_UPLOAD_BYTES = 64 << 10
_RETRY_SECONDS = 180
_first_process = cache(os.getpid)


def open_bucket(url: str, patient: bool) -> Transport:
    """obstore waits for ever in a process that was forked from one that has used it."""
    return Bucket(url, patient) if _first_process() == os.getpid() else cast(Transport, _Relay(url, patient))


class _Relay:
    """Has a fresh interpreter make the requests, one at a time."""

    def __init__(self, *address: object) -> None:
        self._address, self._mutex, self._worker = address, threading.Lock(), Worker(__name__)
        self._waiter = Waiter()
        weakref.finalize(self, self._worker.close)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def request(*arguments: object) -> Any:
            with self._mutex:
                return self._waiter.call(partial(self._worker.call, _relayed, (self._address, method, arguments)))

        return request


def _relayed(request: tuple[Any, str, Any]) -> Any:
    address, method, arguments = request
    return getattr(_cached_bucket(*address), method)(*arguments)


class Bucket:
    def __init__(self, url: str, patient: bool) -> None:
        self._url, self._patient, self._waiter = url, patient, Waiter()
        self._clients: dict[bool, Client] = {}
        self._mutex, self._has_moved = threading.Lock(), False
        bucket, _, prefix = url.partition("://")[2].partition("/")
        cloud = cloud_of(url)
        try:
            self._cloud = self._waiter.call(partial(cloud, bucket, prefix))
        except ValueError as error:
            raise RemoteError(f"{url}: {error}", cloud.hint) from None

    def get(self, key: str) -> bytes | None:
        def request(client: "Client") -> bytes | None:
            with contextlib.suppress(FileNotFoundError):
                return bytes(client.get(key).bytes())
            return None

        return self._persist("read", request)

    def put(self, key: str, data: bytes) -> None:
        self._persist("write", lambda client: client.put(key, data, use_multipart=False), len(data))

    def create(self, key: str, data: bytes) -> bool:
        def request(client: "Client") -> bool:
            with contextlib.suppress(AlreadyExistsError):
                client.put(key, data, mode="create", use_multipart=False)
                return True
            return False

        return self._persist("write", request, len(data))

    def list(self, folder: str, after: str = "") -> list[Listed]:
        def request(client: "Client") -> Any:
            if after:
                return client.list(folder, offset=f"{folder}/{after}").collect()
            return client.list_with_delimiter(folder)["objects"]  # it walks through no subfolder, but takes no offset

        return [
            Listed(name, file["size"], file["last_modified"].timestamp())
            for file in self._persist("list", request)
            if (name := file["path"].partition("/")[2]) > after and "/" not in name
        ]

    def delete(self, key: str) -> None:
        def request(client: "Client") -> None:
            with contextlib.suppress(FileNotFoundError):
                client.delete(key)

        self._persist("delete", request)

    def _persist(self, action: str, request: Callable[["Client"], R], upload_bytes: int = 0) -> R:
        """Every request is safe to repeat: a `create` whose answer was lost is refused, and its caller looks why."""
        attempt = partial(self._attempt, request, upload_bytes > _SMALL_UPLOAD_BYTES)
        schedule, deadline = enumerate(pauses(RETRIES if self._patient else FEW_RETRIES)), None
        while True:
            try:
                return self._waiter.call(attempt)
            except BaseException as error:
                if not isinstance(error, (BaseError, OSError, ValueError)) and not is_panic(error):
                    raise
                failure = diagnose(error, action, self._cloud.hint)
            deadline = deadline or time.monotonic() + _RETRY_SECONDS
            retries, pause = next(schedule, (failure.retries, 0))
            if retries >= failure.retries or time.monotonic() > deadline:
                raise RemoteError(f"{self._url}: {failure.cause}", failure.hint)
            self._waiter.sleep(pause)

    def _attempt(self, request: Callable[["Client"], R], is_long: bool) -> R:
        client = self._client(is_long)
        try:
            return request(client)
        except BaseError as error:
            with self._mutex:
                if not self._has_moved and self._cloud.relocate(str(error)):
                    self._clients, self._has_moved = {}, True
            if self._client(is_long) is client:
                raise
        return request(self._client(is_long))

    def _client(self, is_long: bool) -> "Client":
        with self._mutex:
            if is_long not in self._clients:
                # By default a request may take 30 seconds in all, too little for a large file on a slow line.
                timeouts = {"timeout": "20m", "connect_timeout": "5s" if self._patient else "2s"}
                if not is_long:
                    timeouts["read_timeout"] = f"{SILENCE_SECONDS if self._patient else IMPATIENT_SILENCE_SECONDS}s"
                self._clients[is_long] = self._cloud.client(timeouts)
            return self._clients[is_long]


_cached_bucket = cache(Bucket)
