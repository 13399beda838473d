"""Models and datasets on the Hugging Face Hub, as `hf://ORG/NAME@REVISION/PATH`."""

import contextlib
import glob
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

from cas.errors import CasError, NotFoundError, UsageError, missing_extra
from cas.formats.input import Input
from cas.support.paths import is_within

_ADDRESS = re.compile(
    r"hf://(?:(dataset|space|model)s/)?([\w.-]+(?:/[\w.-]+)?)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(.*?))?/?"
)


def is_address(source: object) -> bool:
    return isinstance(source, str) and source.startswith("hf://")


class Address(NamedTuple):
    sort: str
    repository: str
    revision: str | None
    path: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _ADDRESS.fullmatch(text)):
            raise UsageError(
                f"{text} is no address on the Hub", "hf://ORG/MODEL[@REV], or hf://datasets/ORG/NAME[@REV]"
            )
        return cls(match[1] or "model", match[2], match[3] and unquote(match[3]), match[4] or "")

    def __str__(self) -> str:
        sort, revision = "" if self.sort == "model" else f"{self.sort}s/", f"@{self.revision}" if self.revision else ""
        return f"hf://{sort}{self.repository}{revision}/{self.path}".rstrip("/")

    def pinned(self) -> Self:
        """With a commit as its revision. If it has one, the Hub is not asked."""
        is_commit = re.fullmatch("[0-9a-f]{40}", self.revision or "")
        return self if is_commit else self._replace(revision=self._info().sha)

    def download(self) -> Input:
        """By way of huggingface_hub's own cache."""
        info = self._info()
        names = [file.rfilename for file in info.siblings or ()]
        names = [name for name in names if not self.path or is_within(name, self.path)]
        if not names:
            raise NotFoundError(f"there are no files at {self}")
        with self._asking() as hub:
            patterns = [escaped := glob.escape(self.path), f"{escaped}/*"] if self.path else None
            folder = hub.snapshot_download(
                self.repository, repo_type=self.sort, revision=info.sha, allow_patterns=patterns
            )
        file = Input(f"{folder}/{self.path}".rstrip("/"))
        file.address = str(self._replace(revision=info.sha))
        if file.folder:  # the cache may hold more, or less than another user's
            file.files = {name[len(self.path) :].lstrip("/"): f"{folder}/{name}" for name in sorted(names)}
        return file

    def _info(self) -> Any:
        with self._asking() as hub:
            return hub.HfApi().repo_info(self.repository, repo_type=self.sort, revision=self.revision)

    @contextlib.contextmanager
    def _asking(self) -> Iterator[Any]:
        try:
            import huggingface_hub
        except ImportError:
            raise missing_extra("Hugging Face Hub", "hf") from None
        try:
            yield huggingface_hub
        except Exception as error:  # each release raises those of another HTTP library
            cause = " ".join(str(error).split())[:300]
            hint = "check its name and revision; a private or gated repository needs `hf auth login`"
            raise CasError(f"cannot get {self}: {cause}", hint) from None


def without_revision(source: str) -> str:
    return str(Address.parse(source)._replace(revision=None)) if is_address(source) else source
