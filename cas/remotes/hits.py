"""A step that was never built here may have been built by a colleague."""

from collections.abc import Callable
from functools import partial

from cas.derivations.reuse import Fetch
from cas.errors import CasError
from cas.remotes import config
from cas.remotes.config import Remote
from cas.store.locks.leases import Lease
from cas.store.store import Store


def fetcher(store: Store, choice: str | bool) -> Fetch | None:
    remotes = [config.find(store, choice)] if isinstance(choice, str) else config.all_remotes(store) if choice else []
    return partial(_fetch, store, remotes) if remotes else None


def _fetch(
    store: Store, remotes: list[Remote], lease: Lease, reusable: Callable[[Store], str | None]
) -> tuple[str, str] | None:
    """Pull the outputs of the build that `reusable` picks. Any failure only costs a rebuild."""
    from cas.remotes.mirror import open_mirror

    for remote in remotes:
        try:
            with open_mirror(store, remote, patient=False) as mirror:
                if (id := reusable(mirror)) is not None:
                    from cas.remotes.exchange import Request
                    from cas.remotes.pull.puller import pull

                    pull(store, mirror, Request(shallow=True, objects=[id]), lease)
                    return remote.name, id
        except (CasError, OSError) as error:
            cause = error.message if isinstance(error, CasError) else error
            store.reporter.notice(f"warning: cannot take a build from {remote.name}: {cause}")
    return None
