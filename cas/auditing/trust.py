"""Which gaps the user has accepted."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from cas.access.default_names import source_path
from cas.access.resolving import resolve
from cas.auditing.survey import Blind
from cas.errors import CasError, NotFoundError
from cas.formats.hub import without_revision
from cas.graph import events, names
from cas.graph.events import WasAdded
from cas.graph.names import name_of
from cas.graph.origins import Use
from cas.store.store import Store


class Trust:
    """A name is that of an object or a step, or else of a source, a path or an address."""

    def __init__(self, store: Store, given: Sequence[str]) -> None:
        self._store, self._unmet = store, set(given)
        self._meanings: dict[str, set[str]] = {}
        for name in given:
            self._meanings[name] = meanings = {name, os.path.abspath(name), source_path(store, Path(name))}
            with contextlib.suppress(CasError):
                target = resolve(store, name)
                with store.read() as txn:
                    meanings |= {target.subject, names.sole_output(txn, target).id}
                self._unmet.discard(name)

    def accepts(self, use: Use, blind: Blind) -> bool:
        with self._store.read() as txn:
            paths = [event.path for event in events.of(txn, use.id, WasAdded) if event.path]
        known = {use.id, *(form for name in (blind.name, *paths) if name for form in (name, without_revision(name)))}
        met = {name for name, meanings in self._meanings.items() if meanings & known}
        self._unmet -= met
        return bool(met)

    def name_for(self, use: Use, blind: Blind) -> str:
        with self._store.read() as txn:
            return blind.name or name_of(txn, *use)

    def refuse_unmet(self) -> None:
        """A mistyped name would accept nothing, and nobody would see why."""
        if self._unmet:
            raise NotFoundError(
                f"{min(self._unmet)} names no object, and no gap of this audit", "each gap says what to --trust"
            )
