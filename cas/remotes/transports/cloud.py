"""What differs from one cloud to another: where the user's settings are, and how obstore is told of them."""

import contextlib
import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from obstore.store import AzureStore, GCSStore, S3Store

    Client = AzureStore | GCSStore | S3Store

_ENDPOINT = re.compile(r"https?://([\w.-]+|\[[0-9a-f:.]+\])(:(?P<port>\d+))?(/[\w./~%+=:@-]*)?", re.ASCII | re.I)
_environment_mutex = threading.RLock()


class Cloud(ABC):
    """A setting that is unfit raises a ValueError that names it. obstore would panic instead."""

    variable_prefix: ClassVar[str]
    hint: str
    """Which settings to check when a request is refused."""
    endpoint = ""
    """Empty for the cloud's own."""
    certificates = ""
    """The path of further authorities to trust."""

    def __init__(self, bucket: str, prefix: str) -> None:
        self.bucket, self.prefix = bucket, prefix
        with self._without_blank_variables():
            self.certificates = os.environ.get("REQUESTS_CA_BUNDLE", "")
            self._read_settings()

    @abstractmethod
    def _read_settings(self) -> None: ...

    @abstractmethod
    def _client(self, **options: Any) -> "Client": ...

    def client(self, timeouts: dict[str, str]) -> "Client":
        """It makes each request once."""
        options: dict[str, object] = {**timeouts}
        if self.endpoint.lower().startswith("http://"):
            options["allow_http"] = True
        elif self.certificates:
            options["root_certificate"] = _read_certificates(Path(self.certificates).expanduser())
        with self._without_blank_variables():
            return self._client(prefix=self.prefix or None, client_options=options, retry_config={"max_retries": 0})

    def relocate(self, failure: str) -> bool:
        """True if the failure showed that the bucket is elsewhere, and the next client will look there."""
        return False

    @contextlib.contextmanager
    def _without_blank_variables(self) -> Iterator[None]:
        """Scripts unset a variable by leaving it empty, but obstore would take that for its value."""
        with _environment_mutex:
            blank = [name for name, value in os.environ.items() if name.startswith(self.variable_prefix) and not value]
            for name in blank:
                del os.environ[name]
            try:
                yield
            finally:
                os.environ.update(dict.fromkeys(blank, ""))


def variables(*names: str) -> dict[str, str | None]:
    return {name: os.environ.get(name) for name in names}


def first_setting(candidates: dict[str, str | None]) -> str:
    """The first value that is set. An error shows only the key, which says where it is from: it may be secret."""
    for source, value in candidates.items():
        if value:
            if not value.isprintable():
                raise ValueError(f"{source} holds a line break or another control character")
            return value
    return ""


def first_endpoint(candidates: dict[str, str | None]) -> str:
    if endpoint := first_setting(candidates):
        match = _ENDPOINT.fullmatch(endpoint)
        if not match or int(match["port"] or 0) >= 1 << 16:
            source = next(source for source, value in candidates.items() if value)
            raise ValueError(f"{source} is not a URL of the form https://HOST[:PORT] or http://HOST[:PORT]")
    return endpoint.rstrip("/")


def _read_certificates(path: Path) -> bytes:
    try:
        files = [file for file in sorted(path.iterdir()) if file.is_file()] if path.is_dir() else [path]
        text = b"\n".join(file.read_bytes() for file in files)
    except OSError as error:
        raise ValueError(f"cannot read the certificate bundle {path}: {error.strerror}") from None
    if not (found := re.findall(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", text, re.DOTALL)):
        raise ValueError(f"the certificate bundle {path} holds no certificate in PEM form")
    return b"\n".join(dict.fromkeys(found))
