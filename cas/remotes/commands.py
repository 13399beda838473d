"""The commands that involve a remote, from its name to their result."""

import os
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cas.errors import ConflictError, NotFoundError, command
from cas.graph import names, objects, refs
from cas.graph.target import Target, target_of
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


def refuse_empty(url: str) -> None:
    if not states.numbers_from(connect(url), 1):
        raise NotFoundError(f"nothing has been pushed to {url}", f"cas init; {command('remote', 'add', 'origin', url)}")


def prepare_clone(given: str | os.PathLike[str], place: str | os.PathLike[str] | None, reporter: Reporter) -> Path:
    """An empty store with the remote as its origin; or the one that an interrupted clone has left."""
    refuse_empty(url := config.normal_url(given))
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


def find_on_remote(store: Store, name: str) -> Target | None:
    """What `REMOTE/REF` or `REMOTE/REF@{N}` names there now. Its bytes are pulled, and no ref moves."""
    from cas.remotes.picking import Pick
    from cas.remotes.pull.puller import pull

    first, _, ref = name.partition("/")
    if not (remote := next((each for each in config.all_remotes(store) if each.name == first), None)):
        return None
    with open_mirror(store, remote) as mirror:
        with mirror.read() as txn:
            if (version := names.find_version(txn, ref)) is None:
                raise NotFoundError(f"there is no ref {ref!r} on {first}", command("ls", "--remote", first))
        with store.read() as txn:
            is_here = all(objects.exists(txn, id) for id in version.mentions) and objects.is_whole(txn, version.subject)
        if not is_here:
            pull(
                store, mirror, Request(shallow=True, choose=lambda _: [Pick([version.subject], None, version.mentions)])
            )
    return target_of(version)._replace(version=None)


def look(store: Store, name: str, read: Callable[[Store], R]) -> R:
    with open_mirror(store, config.find(store, name)) as mirror:
        return read(mirror)


def change(store: Store, name: str, write: Callable[[Store], R]) -> R:
    """Run something that changes only the catalogue of a store, such as `rm`, on a remote."""
    with open_mirror(store, config.find(store, name)) as mirror:
        mirror.check_fit()
        return mirror.persist(lambda: mirror.commit(lambda _: write(mirror)))


def gc(store: Store, name: str, delete: bool, grace: timedelta | str, purge: bool, force: bool) -> "GcReport":
    from cas.gc.grace import Grace
    from cas.remotes.gc import collect

    with open_mirror(store, config.find(store, name)) as mirror:
        return collect(mirror, delete, Grace(mirror, grace, force), purge)
