"""An object, together with the way in which the user named it."""

from typing import NamedTuple

from cas.graph import objects
from cas.graph.forms import Form
from cas.graph.kinds.base import Record
from cas.graph.origins import ADDED, Origins, Use, builds_of, wholes_of
from cas.graph.refs import Version
from cas.store.catalogue.transaction import Transaction


class Target(NamedTuple):
    id: str
    kind: str
    version: Version | None = None
    """The version of a ref through which it was named."""
    origins: Origins | None = None
    """None if the name does not say."""
    build: str | None = None
    """For a step, the build that is meant; for an output, the one that it was named as an output of."""
    output: str | None = None
    """Its path among that build's outputs."""
    unstored: Record | None = None
    """For what a name can stand for before the store has it: a subfolder, or a pile that is not locked yet."""
    within: tuple[str, str] | None = None
    """The folder that it was named as a part of, and its path there."""

    @property
    def inner_path(self) -> str | None:
        return self.within and self.within[1]

    @property
    def subfolder_of(self) -> tuple[str, str] | None:
        return self.within if self.unstored else None

    @property
    def is_step(self) -> bool:
        return self.build is not None and self.output is None

    @property
    def subject(self) -> str:
        """The object that is read: for a step, its build."""
        return self.build if self.build and self.is_step else self.id

    @property
    def needs(self) -> list[str]:
        """What a lease holds, so that gc takes neither its bytes nor its history."""
        return [self.subject, *builds_of(self.origins or ()), *wholes_of(self.origins or ())]

    def form_if_any(self, txn: Transaction) -> "Form | None":
        return self.form(txn) if self.has_record(txn) else None

    def has_record(self, txn: Transaction) -> bool:
        """Most examples and traces have none."""
        return self.unstored is not None or objects.exists(txn, self.id)

    def record(self, txn: Transaction) -> Record:
        return self.unstored or objects.load(txn, self.subject)

    def use(self, txn: Transaction) -> Use:
        """A bare id has the history with which its bytes first came."""
        if self.is_step:
            return Use(self.subject)
        if self.origins is not None:
            return Use(self.id, self.origins)
        from cas.graph.sightings import first_origins

        return Use(self.id, first_origins(txn, self.id))

    def taken(self, txn: Transaction) -> Use:
        """As `use`, for a step or a ref that is about to depend on it."""
        if self.is_step or self.origins is not None:
            return self.use(txn)
        from cas.graph.sightings import makers_of_files, origins_now

        origins = origins_now(txn, self.id)
        if builds_of(origins) or not (partial := makers_of_files(txn, self.id, "")):
            return Use(self.id, origins)
        return Use(self.id, (origins or ADDED) + partial)

    def form(self, txn: Transaction) -> Form:
        record = self.record(txn)
        return record.form(self.use(txn) if record.grows else Use(self.subject))


def target_of(version: Version) -> Target:
    return Target(version.id, version.kind, version, version.all_origins, version.build)
