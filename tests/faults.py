"""Ways to interrupt a command at each of its steps."""

import contextlib
import errno
import itertools
import os
import threading

import pytest

from cas.store.catalogue.database import Catalogue, _catalogues
from cas.store.catalogue.transaction import Transaction
from tests.support import THOROUGH


@contextlib.contextmanager
def before_transaction(number, action):
    """Run `action` just ahead of the main thread's transaction with that number. Gives whether it got that far."""
    original, counter, fired = Catalogue.transaction, itertools.count(), []

    def transaction(self, write, notice):
        is_outermost = threading.current_thread() is threading.main_thread() and not any(
            each._active for each in _catalogues.values()
        )
        if is_outermost and not fired and next(counter) == number:
            fired.append(True)
            action()
        return original(self, write, notice)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Catalogue, "transaction", transaction)
        yield fired


def fail_at(patch, number, fail):
    """Call `fail` in place of the write with that number; `fail` may let later ones fail too."""
    counter = itertools.count()

    def guard(owner, name, counts=lambda *_: True):
        original = getattr(owner, name)

        def guarded(*arguments, **options):
            if counts(*arguments) and next(counter) >= number:
                fail(name)
            return original(*arguments, **options)

        patch.setattr(owner, name, guarded)

    for name in ("write", "fsync", "unlink", "truncate", "link", "replace"):
        guard(os, name)
    guard(Transaction, "commit", lambda txn: txn._changes)


def points():
    """The numbers of the steps at which to interfere: every third, or in a thorough run all."""
    return itertools.count() if THOROUGH else itertools.count(1, 3)


def killed(store, command, number):
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -9)
        return status == -9
    try:
        fail_at(pytest.MonkeyPatch(), number, lambda _: os.kill(os.getpid(), 9))
        command(store)
        os._exit(0)
    finally:
        os._exit(1)


def disk_filled(store, command, number):
    failures = []

    def fail(name):
        if name not in ("unlink", "truncate"):
            failures.append(name)
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        fail_at(patch, number, fail)
        try:
            command(store)
        except OSError as error:
            assert error.errno == errno.ENOSPC
    return bool(failures)
