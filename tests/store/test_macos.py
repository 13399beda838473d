"""macOS's `fcntl`, emulated on Linux."""

import ctypes
import errno
import fcntl
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from cas.store.catalogue.database import Catalogue
from cas.store.disk import sync_path
from cas.store.locks.store_lock import lock_byte
from tests.support import questions

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the emulation rests on Linux")

F_FULLFSYNC = 51


class DarwinFlock(ctypes.Structure):
    _fields_ = (
        ("start", ctypes.c_int64),
        ("length", ctypes.c_int64),
        ("pid", ctypes.c_int32),
        ("type", ctypes.c_short),
        ("whence", ctypes.c_short),
    )


@pytest.fixture
def mac(monkeypatch):
    """Notes the paths that get a full sync or a weak one."""
    mac, real = SimpleNamespace(full=[], weak=[], sync_error=None), fcntl.fcntl

    def call(fd, command, argument=0):
        if command != F_FULLFSYNC:
            return real(fd, command, argument)
        if mac.sync_error:
            raise OSError(mac.sync_error, os.strerror(mac.sync_error))
        return mac.full.append(Path(f"/proc/self/fd/{fd}").resolve())

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", call)
    monkeypatch.setattr(os, "fsync", lambda fd: mac.weak.append(Path(f"/proc/self/fd/{fd}").resolve()))
    return mac


def test_a_lock_is_asked_for_in_the_order_of_darwins_fields(monkeypatch):
    asked = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "fcntl", lambda _fd, _command, request: asked.append(request))
        assert lock_byte(0, 1 << 41, fcntl.F_WRLCK, classic=False)
    assert len(asked[0]) == ctypes.sizeof(DarwinFlock)
    lock = DarwinFlock.from_buffer_copy(asked[0])
    assert (lock.start, lock.length, lock.pid, lock.type, lock.whence) == (1 << 41, 1, 0, fcntl.F_WRLCK, os.SEEK_SET)


def test_every_sync_reaches_the_drive(store, small_blocks, mac, tmp_path):
    store.add(questions(2000), name="d")
    assert any(path.parent.name == "segments" for path in mac.full) and mac.full[-1].suffix == ".mdb"
    store.add_remote("origin", tmp_path / "remote")
    store.push()
    Catalogue.at(store.path).compact(print)
    assert {"segments", "state", "lock"} <= {path.name for path in mac.full}
    assert any(path.suffix == ".part" for path in mac.full) and mac.weak == []


def test_only_a_filesystem_without_full_syncs_gets_weak_ones(mac, project):
    mac.sync_error = errno.EIO
    with pytest.raises(OSError, match="Input/output"):
        sync_path(project)
    mac.sync_error = errno.ENOTSUP
    sync_path(project)
    assert mac.weak == [project.resolve()]
