"""The folders of builds that did not finish."""

import contextlib
import fcntl
import os
from datetime import UTC, datetime

from cas.derivations import attempts
from cas.derivations.attempts import Attempt
from cas.gc.grace import Grace
from cas.gc.report import GcReport, StepFolder
from cas.store.locks.claims import LockFile, claim_offset
from cas.store.store import Store


def sweep(store: Store, grace: Grace, delete: bool, report: GcReport) -> None:
    with store.read() as txn:
        listed = attempts.all_attempts(txn)
    for attempt in listed:
        with contextlib.closing(LockFile(store)) as claims:
            if claims.try_lock(claim_offset(attempt.derivation), fcntl.F_WRLCK if delete else fcntl.F_RDLCK):
                _sweep_one(store, attempt, grace, delete, report)


def _sweep_one(store: Store, attempt: Attempt, grace: Grace, delete: bool, report: GcReport) -> None:
    size, used, kept = 0, datetime.fromisoformat(attempt.time), None
    if attempt.is_there and os.access(attempt.log_path, os.W_OK):
        size, changed = _measure(attempt.scratch)
        used = max(used, datetime.fromtimestamp(int(changed), UTC))
        is_recent = grace.holds(used.isoformat(), attempt.user)
        kept = "in its grace period" if is_recent else None if attempt.has_stopped() else "still stopping"
    elif os.path.lexists(attempt.scratch) and not os.access(attempt.scratch, os.R_OK | os.W_OK):
        kept = f"only {attempt.user} can delete it"
    elif attempt.host != os.uname().nodename:
        kept = f"only a gc on {attempt.host} can reach it"
    if kept or attempt.is_there:
        folder = StepFolder(
            str(attempt.folder), attempt.ref, attempt.derivation, attempt.user, used.isoformat(), size, kept
        )
        report.step_folders.append(folder)
    if not kept:
        report.freed_bytes += size
        if delete:
            attempts.discard(store, attempt)


def _measure(folder: str) -> tuple[int, float]:
    """Its bytes, and when anything in it last changed."""
    size, changed = 0, 0.0
    for inner, _, files in os.walk(folder):
        for name in ["", *files]:
            with contextlib.suppress(OSError):
                status = os.lstat(f"{inner}/{name}")
                size, changed = size + (status.st_size if name else 0), max(changed, status.st_mtime)
    return size, changed
