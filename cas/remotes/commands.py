"""The commands that involve a remote, from its name to their result."""

import os
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cas.errors import ConflictError, NotFoundError, command
from cas.graph import refs
from cas.migrations.opening import open_store
from cas.remotes import config, states
from cas.remotes.exchange import Exchanged, Request, refuse_diverged
from cas.remotes.mirror import open_mirror
from cas.remotes.transports import connect
from cas.store import folder
from cas.store.store import Store
from cas.support.reporting import Reporter

if TYPE_CHECKING:
    from cas.gc.report import GcReport

R = TypeVar("R")


def push(store: Store, name: str | None, request: Request, purpose: str | None) -> Exchanged:
    from cas.remotes.push.pusher import push

    with open_mirror(store, config.find(store, name)) as mirror:
        result = push(store, mirror, request, purpose)
    return refuse_diverged(result)


def pull(store: Store, name: str | None, request: Request) -> Exchanged:
    from cas.remotes.pull.puller import pull

    with open_mirror(store, config.find(store, name)) as mirror:
        result = pull(store, mirror, request)
    return refuse_diverged(result)


def prepare_clone(given: str | os.PathLike[str], place: str | os.PathLike[str] | None, reporter: Reporter) -> Path:
    """An empty store with the remote as its origin; or the one that an interrupted clone has left."""
    url = config.normal_url(given)
    if not states.numbers_from(connect(url), 1):
        raise NotFoundError(f"nothing has been pushed to {url}", f"cas init; {command('remote', 'add', 'origin', url)}")
    path = Path(place or url.rpartition("/")[2]).resolve()
    if path.is_relative_to(url):
        raise ConflictError(f"{path} is the remote itself", command("clone", given, "copy"))
    folder.create(path := path / folder.FOLDER_NAME)
    store = open_store(path, reporter)
    with store.read() as txn:
        if refs.all_named_by_users(txn):
            raise ConflictError(f"there is already a store in {path}", "name another folder, or `cas pull` in that one")
    config.add(store, config.DEFAULT_NAME, url)
    return path


def look(store: Store, name: str, read: Callable[[Store], R]) -> R:
    with open_mirror(store, config.find(store, name)) as mirror:
        return read(mirror)


def change(store: Store, name: str, write: Callable[[Store], R]) -> R:
    """Run something that changes only the catalogue of a store, such as `rm`, on a remote."""
    with open_mirror(store, config.find(store, name)) as mirror:
        mirror.check_fit()
        return mirror.persist(lambda: mirror.commit(lambda _: write(mirror)))


def gc(store: Store, name: str, delete: bool, grace: timedelta | str, purge: bool) -> "GcReport":
    from cas.remotes.gc import collect

    with open_mirror(store, config.find(store, name)) as mirror:
        return collect(mirror, delete, grace, purge)
