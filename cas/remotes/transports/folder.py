"""A plain folder as a remote. It takes no locks: a hard link is atomic even on NFSv3."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from cas.remotes.transports.interface import Listed, RemoteError
from cas.store.disk import sync_file, sync_path
from cas.store.folder import FOLDER_NAME, looks_like_store

_OURS = ("data", "state", "probe")


class FolderTransport:
    def __init__(self, path: str) -> None:
        self._root = root = Path(path)
        if not root.is_dir():
            raise RemoteError(f"there is no folder {root}", "check the path, and that its disk is mounted")
        if looks_like_store(root) or looks_like_store(root / FOLDER_NAME):
            raise RemoteError(f"{root} is a live store, not a remote", "push from it to an empty folder, and use that")
        names = {name for name in os.listdir(root) if not name.startswith(".") and name != "lost+found"}
        if names and "probe" not in names and not {"data", "state"} <= names:
            raise RemoteError(
                f"{root} is no remote, and holds other files, such as {min(names)}", "use an empty folder"
            )
        # Whoever may use the folder may use all that is in it, whatever the writer's umask.
        self._mode = stat.S_IMODE(root.stat().st_mode) & ~stat.S_ISVTX

    def get(self, key: str) -> bytes | None:
        try:
            return (self._root / key).read_bytes()
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):
                raise
        return None

    def put(self, key: str, data: bytes) -> None:
        with self._draft(key, data) as draft:
            draft.replace(self._root / key)

    def create(self, key: str, data: bytes) -> bool:
        with self._draft(key, data) as draft:
            try:
                os.link(draft, self._root / key)
            except FileExistsError:
                return False
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS):
                    raise
                raise RemoteError(
                    f"{self._root} cannot create a file atomically: its filesystem has no hard links",
                    "use another folder; for a mounted bucket, use its s3://, gs:// or az:// URL",
                ) from None
        return True

    def list(self, folder: str, after: str = "") -> list[Listed]:
        found = []
        for name in os.listdir(self._root / folder) if (self._root / folder).is_dir() else ():
            if name > after:
                try:
                    status = os.stat(self._root / folder / name)
                except OSError as error:  # a file may just have gone, and someone's link may lead nowhere
                    if error.errno != errno.ENOENT and not os.path.islink(self._root / folder / name):
                        raise
                    continue
                if stat.S_ISREG(status.st_mode):
                    found.append(Listed(name, status.st_size, status.st_mtime))
        return found

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _draft(self, key: str, data: bytes) -> Iterator[Path]:
        """Drafts lie in `data`, where gc finds those of a command that was killed."""
        # A copy of a remote may lack its empty folders.
        for name in (key.partition("/")[0],) if (self._root / "data").is_dir() else reversed(_OURS):
            if not (self._root / name).is_dir():
                with contextlib.suppress(FileExistsError):
                    (self._root / name).mkdir()
                    self._permit(self._root / name, self._mode)
                    sync_path(self._root)
        draft = self._root / "data" / f"{os.urandom(12).hex()}.part"
        try:
            with open(draft, "xb") as file:
                self._permit(draft, self._mode & 0o666)
                file.write(data)
                file.flush()
                sync_file(file.fileno())
            yield draft
        finally:
            draft.unlink(missing_ok=True)
        sync_path((self._root / key).parent)

    def _permit(self, path: Path, mode: int) -> None:
        with contextlib.suppress(PermissionError):
            os.chown(path, -1, self._root.stat().st_gid)
        with contextlib.suppress(PermissionError):
            path.chmod(mode)
