import errno
import io
import os
import pickle
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

import cas
from cas.errors import ReadOnlyError, StoreError
from cas.store.catalogue import fence, filesystems
from cas.store.catalogue.tables import Table
from tests.support import CAS, questions, spawn, write_rows

TEAM = 54321
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="changing user needs root")


def as_user(uid, groups, umask, action):
    """What `action` gives, or raises, in a child process of that user."""
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        with open(reader, "rb") as pipe:
            result = pickle.load(pipe)
        os.waitpid(child, 0)
        if isinstance(result, Exception):
            raise result
        return result
    try:
        os.setgroups(groups)
        os.setgid(uid)
        os.setuid(uid)
        os.umask(umask)
        os.environ.pop("CAS_USER")
        try:
            result = action()
        except Exception as error:
            result = error
        os.write(writer, pickle.dumps(result))
    finally:
        os._exit(0)


def work(store, name, start):
    store.add(io.BytesIO(b"".join(b'{"input": %d}\n' % n for n in range(start, start + 50))), name=name)
    store.split(name)
    store.export(name, io.BytesIO())
    store.rm(name)
    store.add(io.BytesIO(b"".join(b'{"input": %d}\n' % n for n in range(start, start + 25))), name=name)
    store.gc(delete=True, grace="0d", purge=True)
    store.split(name)
    store.export(f"{name}:train", io.BytesIO())
    return store.fsck().ok


@pytest.fixture
def team_folder(store, monkeypatch):
    monkeypatch.delenv("TMPDIR")  # other users cannot enter a test's own
    work(store, "warm", 0)  # the interpreter's own files may be out of other users' reach
    store.cat_file("warm").read()
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, 0, TEAM)
        os.chmod(folder, 0o775)
        yield Path(folder)


@needs_root
def test_several_users_with_any_umask(team_folder):
    as_user(2001, [TEAM], 0o022, lambda: cas.init(team_folder, shared=True))
    store = cas.open(team_folder)
    assert as_user(2002, [TEAM], 0o077, lambda: work(store, "b", 0))
    assert as_user(2001, [TEAM], 0o027, lambda: work(store, "a", 10))
    assert {version.name: version.user for version in store.ls()}.items() >= {"a": "uid-2001", "b": "uid-2002"}.items()

    def as_reader(action):
        return as_user(2003, [], 0o022, action)

    assert as_reader(lambda: (store.export("a:train", io.BytesIO()), store.gc().deleted, store.fsck().ok)) == (
        None,
        False,
        True,
    )
    for action in (lambda: store.rm("a"), lambda: store.export("a", io.BytesIO()), lambda: store.gc(delete=True)):
        with pytest.raises(ReadOnlyError):
            as_reader(action)


@pytest.mark.parametrize("umask", [0o077, 0o002])
def test_a_private_store_follows_the_umask(umask):
    write_rows("d.jsonl", questions(3))
    for line in ("add d.jsonl", "gc --delete --purge"):
        spawn(*line.split(), umask=umask)
    for path in (Path(".cas"), *Path(".cas").rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o777 if path.is_dir() else 0o666) & ~umask, path


def unshared(*flags):
    if not shutil.which("unshare") or subprocess.run(["unshare", *flags, "true"], capture_output=True).returncode:
        pytest.skip("namespaces are not available")
    return ["unshare", *flags]


def test_a_read_only_mount(cli):
    cli("add", write_rows("d.jsonl", questions(3)))
    command = " ".join(CAS)
    script = f"mount --bind -o ro .cas .cas && {command} export d && {command} fsck && {command} rm d"
    done = subprocess.run([*unshared("--mount"), "sh", "-c", script], capture_output=True)
    assert (done.returncode, done.stdout) == (128, Path("d.jsonl").read_bytes())
    assert b"not write it" in done.stderr


def test_containers_in_which_every_process_is_number_one(store):
    container = unshared("--pid", "--fork")
    lines = [["add", write_rows(f"d{n}.jsonl", questions(2000, 500 * n))] for n in range(4)]
    racers = [subprocess.Popen([*container, *CAS, *line]) for line in [*lines, ["gc", "--delete", "--grace", "0d"]]]
    assert [racer.wait() for racer in racers] == [0] * 5
    assert (len(store.ls()), store.fsck().ok) == (4, True)


@pytest.fixture
def mounted_as(project, monkeypatch):
    def mount(type, options):
        table = project.parent / "mountinfo"
        point = str(project / "a b").replace(" ", "\\040")
        table.write_text(f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:5 / {point} rw shared:1 - {type} host:/x {options}\n")
        monkeypatch.setattr(filesystems, "_MOUNTS", table)
        return project / "a b"

    return mount


@pytest.mark.parametrize(
    ("type", "options", "cause"),
    [
        ("nfs", "rw,vers=3", "NFSv3"),
        ("nfs4", "rw,vers=4.2,local_lock=all", "local_lock=all"),
        ("lustre", "rw,localflock", "without flock"),
        ("cifs", "rw", "SMB"),
        ("fuse.s3fs", "rw", "s3fs"),
        ("beegfs", "rw", "BeeGFS"),
    ],
)
def test_unsafe_filesystems_are_refused(mounted_as, store, type, options, cause):
    folder = mounted_as(type, options)
    with pytest.raises(ReadOnlyError, match=cause):
        cas.init(folder)
    assert not folder.exists()
    copy = cas.open(shutil.copytree(store.path, folder / ".cas"))
    assert copy.ls() == []
    with pytest.raises(ReadOnlyError, match=cause):
        copy.bump_source("db")


@pytest.mark.parametrize(("type", "options"), [("nfs4", "rw,vers=4.2,local_lock=none"), ("gpfs", "rw")])
def test_the_network_rules(mounted_as, monkeypatch, type, options):
    store = cas.init(mounted_as(type, options))
    assert work(store, "d", 0)
    assert store._opened().catalogue._env is None
    monkeypatch.setattr(fence, "read_uncached", lambda *_: b"newer pages")
    with pytest.raises(StoreError, match="nosharecache"):
        store.ls()


def test_an_old_write_error_on_the_lock_file_fails_nobody(mounted_as, monkeypatch):
    store = cas.init(mounted_as("nfs4", "rw,vers=4.2"))
    close = os.close

    def close_and_complain(fd):
        is_lock = os.readlink(f"/proc/self/fd/{fd}").endswith("/lock")
        close(fd)
        if is_lock:
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "close", close_and_complain)
    assert store.bump_source("db").version == "v1"


def test_a_writer_whose_lease_was_ended_publishes_nothing(store):
    class Partitioned(io.BytesIO):
        def read(self, size):
            with store._opened().write() as txn:
                for key in txn.keys(Table.LEASES):
                    txn.delete(Table.LEASES, key)
            return super().read(size)

    with pytest.raises(StoreError, match="lost its lease"):
        store.add(Partitioned(b"bytes"), blob=True)
    assert store.ls() == []
