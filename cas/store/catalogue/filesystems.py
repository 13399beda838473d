"""Which filesystems can hold a live store, and which rules they need."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from cas.errors import ReadOnlyError, command

_MOUNTS = Path("/proc/self/mountinfo")
_RECOVER_LOST_LOCKS = Path("/sys/module/nfs/parameters/recover_lost_locks")
_NO_SAFE_LOCKS = {
    "cifs": "SMB",
    "smb3": "SMB",
    "smbfs": "SMB",
    "beegfs": "BeeGFS",
    "fuse.s3fs": "s3fs",
    "fuse.gcsfuse": "gcsfuse",
    "gcsfuse": "gcsfuse",
    "fuse.sshfs": "sshfs",
    "fuse.rclone": "an rclone mount",
    "fuse.mountpoint-s3": "Mountpoint for S3",
    "fuse.blobfuse2": "blobfuse",
}


class Filesystem(NamedTuple):
    network: bool = False
    """Other hosts may write it, so nothing cached can be trusted from one lock to the next."""
    classic_locks: bool = False
    """Only fcntl's per-process locks are known to span its nodes."""
    unsafe: str | None = None
    """Why it must not be written."""


def classify(type: str, options: set[str]) -> Filesystem:
    unsafe = None
    if type in ("nfs", "nfs4"):
        local = next((o for o in options if o == "nolock" or re.fullmatch("local_lock=(?!none).*", o)), None)
        if type == "nfs" and not any(option.startswith("vers=4") for option in options):
            unsafe = "NFSv3, which cannot stop a host that has lost its lock"
        elif local:
            unsafe = f"NFS mounted with {local}, so other hosts do not see its locks"
        elif _RECOVER_LOST_LOCKS.exists() and _RECOVER_LOST_LOCKS.read_text().strip() == "Y":
            unsafe = "NFS with nfs.recover_lost_locks=Y, which hides a lost lock"
    elif type == "lustre":
        unsafe = None if "flock" in options else "Lustre mounted without flock, so other hosts do not see its locks"
    elif type in _NO_SAFE_LOCKS:
        unsafe = f"{_NO_SAFE_LOCKS[type]}, whose locks and caches cannot keep a database safe"
    elif type not in ("ceph", "fuse.ceph-fuse", "gpfs"):
        return Filesystem()
    return Filesystem(network=True, classic_locks=not type.startswith("nfs"), unsafe=unsafe)


def filesystem_of(path: Path) -> Filesystem:
    """`path` must be absolute and resolved. Where there is no table of mounts, it is taken to be local."""
    found, longest, text = Filesystem(), -1, os.fspath(path).rstrip("/") + "/"
    for line in os.fsdecode(_MOUNTS.read_bytes()).splitlines() if _MOUNTS.exists() else ():
        mount, _, source = line.partition(" - ")
        _, _, _, _, point, options, *_ = mount.split(" ")
        if "\\" in point:
            point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), point)
        if len(point) >= longest and text.startswith(point.rstrip("/") + "/"):  # a later mount hides an earlier
            type, *_, more = source.split(" ")
            found, longest = classify(type, {*options.split(","), *more.split(",")}), len(point)
    return found


def refuse_writes(folder: Path, filesystem: Filesystem) -> None:
    if filesystem.unsafe:
        raise ReadOnlyError(
            f"a store in {folder} cannot be written: it is on {filesystem.unsafe}",
            "keep the store on a local disk, and a remote here: export CAS_DIR=~/cas-store; cas init; "
            + command("remote", "add", "origin", folder.parent / "cas-remote"),
        )
