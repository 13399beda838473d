"""A store's remotes: a name and a URL each, and never a credential."""

import os
import re
from typing import NamedTuple

from cas.errors import ConflictError, NotFoundError, UsageError, command
from cas.remotes.transports import connect, is_bucket
from cas.store import mirrors
from cas.store.catalogue.tables import Table
from cas.store.locks.claims import claim
from cas.store.store import Store

DEFAULT_NAME = "origin"


class Remote(NamedTuple):
    name: str
    url: str
    """`s3://BUCKET[/PREFIX]`, the same with `gs` or `az`, or the absolute path of a folder."""


def normal_url(given: str | os.PathLike[str]) -> str:
    url = os.fspath(given)
    if is_bucket(url):
        scheme, _, place = url.partition("://")
        # The URL is not repeated, since it may hold a secret.
        if not re.fullmatch(r"[\w.-]+(/(?!\.\.?(/|$))[^/?#@\x00-\x1f]+)*/*", place):
            raise UsageError(
                f"a bucket's URL is {scheme}://BUCKET or {scheme}://BUCKET/PREFIX, with no credentials or options",
                "those go in the cloud's usual settings, such as AWS_PROFILE or AZURE_STORAGE_ACCOUNT",
            )
        return url.rstrip("/")
    if url.startswith("file:///"):
        from urllib.parse import unquote

        url = unquote(url.removeprefix("file://"))
    elif not url or re.match(r"[\w+.-]+://|[\w.-]+@[\w.-]+:", url):
        raise UsageError(
            "a remote is a folder or an s3://, gs:// or az:// URL", "for another S3 server, set AWS_ENDPOINT_URL"
        )
    return os.path.abspath(url)


def all_remotes(store: Store) -> list[Remote]:
    with store.read() as txn:
        return [Remote(name.decode(), url) for name, url in txn.load_all(Table.REMOTES)]


def find(store: Store, name: str | None) -> Remote:
    """With no name: the only remote, or else `origin`."""
    known = {remote.name: remote for remote in all_remotes(store)}
    if not known:
        raise NotFoundError("this store has no remote", command("remote", "add", name or DEFAULT_NAME, "URL"))
    wanted = name or (next(iter(known)) if len(known) == 1 else DEFAULT_NAME)
    if wanted not in known:
        raise NotFoundError(f"there is no remote {wanted!r}", f"name one of: {', '.join(known)}")
    return known[wanted]


def default_url(store: Store) -> str | None:
    known = dict(all_remotes(store))
    return next(iter(known.values())) if len(known) == 1 else known.get(DEFAULT_NAME)


def add(store: Store, name: str, given: str | os.PathLike[str]) -> Remote:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII):
        raise UsageError("a remote's name is made of letters, digits, '_', '-' and '.'", "cas remote add origin URL")
    remote = Remote(name, normal_url(given))
    with store.write() as txn:
        if (old := txn.load(Table.REMOTES, name.encode())) not in (None, remote.url):
            raise ConflictError(f"the remote {name} is already {old}", command("remote", "remove", name))
        if not is_bucket(remote.url):
            os.makedirs(remote.url, exist_ok=True)
            connect(remote.url)
        txn.save(Table.REMOTES, name.encode(), remote.url)
    return remote


def remove(store: Store, name: str) -> Remote:
    remote = find(store, name)
    with store.write() as txn:
        txn.delete(Table.REMOTES, remote.name.encode())
    with claim(
        store, (mirror := mirrors.folder_for(store, remote.url)).name, f"waiting for a command that uses {name}"
    ):
        mirrors.discard(mirror)
    return remote
