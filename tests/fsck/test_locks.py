"""`lock` and `leases` can be lost, or come back from an old backup."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import questions, spawn


@pytest.fixture
def old_lock(store, small_blocks):
    store.add(questions(50), name="d")
    backup = Path(".cas/lock").read_bytes()
    store.gc(delete=True, purge=True)
    return backup


DAMAGE = {
    "no leases": lambda _: os.unlink(".cas/leases"),
    "no lock": lambda _: os.unlink(".cas/lock"),
    "neither": lambda _: [os.unlink(f".cas/{name}") for name in ("lock", "leases")],
    "an empty lock": lambda _: Path(".cas/lock").write_bytes(b""),
    "an old lock": lambda backup: Path(".cas/lock").write_bytes(backup),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_fsck_notices_and_repairs(store, old_lock, damage):
    os.chmod(next(Path(".cas").glob("data.*")), 0o664)
    os.chmod(".cas/lock", 0o664)
    DAMAGE[damage](old_lock)
    assert "damaged l" in spawn("fsck", status=1).out
    assert "fsck --repair" in spawn("export", "d", status=128).hint
    assert "repaired" in spawn("fsck", "--repair", umask=0o077).err
    assert {os.stat(f".cas/{name}").st_mode & 0o044 for name in ("lock", "leases")} == {0o044}
    assert spawn("export", "d").rows == questions(50)
    store.add(questions(60), name="d")  # a handle from before takes the new lock
    assert os.fstat(store._opened().catalogue.lock.fd).st_ino == os.stat(".cas/lock").st_ino and store.fsck().ok


def test_repair_does_not_guess_between_catalogues(old_lock):
    shutil.copy(next(Path(".cas").glob("data.*")), ".cas/data.0123.mdb")
    os.unlink(".cas/lock")
    assert "several catalogues" in spawn("fsck", "--repair", status=1).out and not Path(".cas/lock").exists()


def test_repair_refuses_a_catalogue_that_is_older_than_the_segments(store, old_lock):
    old = (catalogue := next(Path(".cas").glob("data.*"))).read_bytes()
    store.add(questions(500), name="d")
    catalogue.write_bytes(old)
    os.unlink(".cas/lock")
    assert "newer catalogue is lost" in spawn("fsck", "--repair", status=1).out


def test_repair_waits_for_those_who_hold_the_lost_file(old_lock):
    script = "import cas, sys; rows = cas.open().dataset('d'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        os.unlink(".cas/leases")
        assert f"process {reader.pid}" in spawn("fsck", "--repair", status=128).err
    spawn("fsck", "--repair")


def test_a_name_too_long_for_a_key_is_no_damage(cli, store):
    assert "400 bytes" in cli("engine set", "k" * 600, "numpy", status=129).err
