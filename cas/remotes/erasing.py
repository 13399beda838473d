"""Erasures travel. No exchange begins until both sides have applied the same ones, so none can bring data back."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from cas.errors import CasError
from cas.graph import erasures, objects, owners
from cas.graph.erasures import Stage
from cas.remotes.mirror import Mirror
from cas.store.stamp import current_user
from cas.store.store import Store

if TYPE_CHECKING:
    from cas.erasing.erase import Job
    from cas.erasing.report import Erased

Consent = bool | Callable[["Erased"], bool]


class ErasureNeedsConsentError(CasError):
    """Someone else's erasure would delete data here. `report` says which."""

    def __init__(self, report: "Erased", remote: str) -> None:
        super().__init__(
            f"data that this store has was erased on {remote} {'; '.join(report.reasons)}",
            f"nothing has changed; `cas pull {remote} --yes` erases it here too",
        )
        self.report, self.args = report, (report, remote)


def known(store: Store, stage: Stage = Stage.KNOWN) -> set[str]:
    with store.read() as txn:
        return erasures.ids(txn, stage)


def take(store: Store, mirror: Mirror, consent: Consent, dry_run: bool) -> "Erased | None":
    """Apply here those that only the remote has."""
    ours = known(store)
    if not (known(mirror) - ours) and (dry_run or ours <= known(store, Stage.APPLIED)):
        return None
    from cas.erasing.erase import Job, carry_out, erasing, finish, folders_holding
    from cas.erasing.search import Inventory

    with erasing(store):
        with mirror.read() as theirs:
            new = erasures.load_all(theirs, ours)
        report = (job := Job(Inventory(store), new)).report
        report.places += folders_holding(store, new, report)
        if dry_run:
            return report if report.places else None
        is_foreign = any(each.user != current_user() for each in new)
        if report.places and is_foreign and not (consent is True or (consent and consent(report))):
            raise ErasureNeedsConsentError(report, mirror.remote.name)
        report = carry_out(job)
    finish(store, report, mirror.path)
    return report if report.places or report.left else None


def _job(store: Store, mirror: Mirror) -> "Job | None":
    """For those that the remote lacks. What this store holds is clean, and is not downloaded."""
    if known(store) <= (theirs := known(mirror)):
        return None
    from cas.erasing.erase import Job
    from cas.erasing.search import Inventory

    def is_clean(id: str) -> bool:
        with store.read() as txn:
            return objects.has_contents(txn, id)

    with store.read() as txn:
        new = erasures.load_all(txn, theirs)
    return Job(Inventory(mirror, is_clean), new)


def give(store: Store, mirror: Mirror, force: bool, dry_run: bool) -> "Erased | None":
    """Apply them on the remote, and delete every file there that held the data."""
    from cas.remotes.push.sending import Holdings, Sender

    if (job := _job(store, mirror)) and not dry_run:
        is_forced = force or all(each.is_forced for each in job.erasures)
        owners.require_force(
            job.others_work(), is_forced, f"erase from it too with `cas push {mirror.remote.name} --yes`"
        )
        mirror.check_fit()
        with mirror.uploader(listing := mirror.listing()) as uploader:
            sender = Sender(store, mirror, Holdings(mirror, listing), uploader)
            change = job.prepare(sender.put_list)
            sender.finish()
            mirror.commit(lambda txn: (sender.write(txn), change(txn)))  # type: ignore[func-returns-value]
        mirror.sync()
    if not dry_run and not known(mirror) <= (wiped := known(mirror, Stage.WIPED)):
        from cas.remotes.gc import collect

        with mirror.read() as txn:
            unwiped = erasures.load_all(txn, wiped)
        collect(mirror, True, None, False)
        mirror.renew()
        mirror.persist(lambda: mirror.commit(lambda txn: erasures.advance(txn, unwiped, Stage.WIPED)))
    return job.report if job and (job.report.places or job.report.left) else None


@contextlib.contextmanager
def as_if_given(store: Store, mirror: Mirror) -> Iterator[None]:
    """A pull changes nothing on the remote, so it applies them to our copy of that, which then goes."""
    if (job := _job(store, mirror)) is None:
        yield
        return
    with mirror.altered():
        job.apply()
        yield
