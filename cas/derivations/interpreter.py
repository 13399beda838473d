"""The Python that a step runs in, which need not be the one that runs cas."""

import json
import platform
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from cas.derivations import probe
from cas.derivations.engines import Installation
from cas.errors import CasError


class Interpreter:
    """The one that we are running in."""

    label = sys.executable

    @property
    def version(self) -> str:
        return platform.python_version()

    @property
    def search_path(self) -> list[str]:
        return [folder or "." for folder in sys.path]

    @cached_property
    def installation(self) -> Installation:
        return Installation(self.search_path, self.label)

    def close(self) -> None:
        """What it has answered can still be asked."""

    def locate(self, name: str, first: Sequence[Path]) -> tuple[Path | None, list[Path]] | None:
        """A top-level module's file and package folders. `first` is searched ahead of the usual path."""
        found = self._locate(name, list(map(str, first)))
        return found and (
            found[0] and Path(found[0]).absolute(),
            [Path(folder).absolute() for folder in found[1]],
        )

    def _locate(self, name: str, first: list[str]) -> Any:
        return probe.locate(name, first)  # type: ignore[no-untyped-call]


class OtherInterpreter(Interpreter):
    """Started when it is first asked something."""

    def __init__(
        self, program: Sequence[str], environment: Mapping[str, str], folder: Path, is_shared: bool = False
    ) -> None:
        self.label, self._is_shared = " ".join(program), is_shared
        self._program, self._environment, self._folder = program, environment, folder
        self._process: subprocess.Popen[str] | None = None

    @property
    def version(self) -> str:
        return str(self._greeting["version"])

    @property
    def search_path(self) -> list[str]:
        return [str(self._folder / folder) for folder in self._greeting["path"]]

    @property
    def executable(self) -> str:
        return str(self._greeting["executable"])

    @property
    def was_asked(self) -> bool:
        return self._process is not None

    def close(self) -> None:
        if not self._is_shared:
            self.stop()

    def stop(self) -> None:
        if self._process is not None:
            with self._process:
                self._process.kill()

    @cached_property
    def _greeting(self) -> dict[str, Any]:
        self._process = subprocess.Popen(
            [*self._program, probe.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self._folder,
            env=self._environment,
            text=True,
        )
        return dict(self._answer())

    def _locate(self, name: str, first: list[str]) -> Any:
        assert self._greeting and self._process and self._process.stdin
        print(json.dumps([name, first]), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> Any:
        assert self._process and self._process.stdout
        try:
            return json.loads(self._process.stdout.readline())
        except ValueError:
            raise CasError(f"cannot ask {self.label} which modules it has") from None
