"""The variables that a command sees, and keeping its secrets out of the store."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from cas.errors import BadInputError, UsageError
from cas.files.folders import list_files
from cas.formats.input import FileSource, Input

_RUNTIME = frozenset(
    "PATH HOME USER LOGNAME SHELL TERM TMPDIR LANG LANGUAGE LD_LIBRARY_PATH DYLD_LIBRARY_PATH VIRTUAL_ENV "  # noqa: SIM905
    "CONDA_PREFIX PYENV_ROOT PYENV_VERSION PYTHONPATH PYTHONHOME PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE "
    "XDG_CACHE_HOME SSL_CERT_FILE SSL_CERT_DIR NO_COLOR".split()
)
_RUNTIME_FAMILIES = ("LC_", "CUDA_", "NVIDIA_", "NCCL_", "ROCR_", "HIP_", "OMP_", "MKL_", "OPENBLAS_")
# A shorter value would turn up in outputs by chance.
_SHORTEST_SECRET = 5


def runtime_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {k: value for k, value in environment.items() if k in _RUNTIME or k.startswith(_RUNTIME_FAMILIES)}


def pick(environment: Mapping[str, str], names: Iterable[str], flag: str) -> dict[str, str]:
    for name in names:
        if name not in environment:
            shown = name.partition("=")[0]  # what follows may be the secret itself
            raise UsageError(
                f"{flag} takes the name of a variable that is set", f"export {shown}=...; then {flag} {shown}"
            )
    return {name: environment[name] for name in names}


def value_digests(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: hashlib.sha256(os.fsencode(value)).hexdigest() for name, value in variables.items()}


def refuse_secrets(secrets: Mapping[str, str], files: Mapping[str, FileSource], what: str) -> None:
    values = {name: os.fsencode(value) for name, value in secrets.items() if len(value) >= _SHORTEST_SECRET}
    overlap = max(map(len, values.values()), default=0)
    for label, file in files.items() if values else ():
        with Input(file).open() as stream:
            window = os.fsencode(label) + b"\n"
            while True:
                window += (piece := stream.read(1 << 20))
                for name, value in values.items():
                    if value in window:
                        place = f"{what} {label}".replace(secrets[name], f"${name}")
                        raise BadInputError(
                            f"{place.strip()} holds the value of the secret {name}, so nothing was stored",
                            "have the program read it from its environment, and never write it",
                        )
                if not piece:
                    break
                window = window[-overlap:]


def refuse_secrets_in(secrets: Mapping[str, str], path: Path, name: str, what: str) -> None:
    if secrets:
        files = (
            {f"{name}/{inner}": file for inner, file in list_files(path).items()}
            if path.is_dir()
            else {name: str(path)}
        )
        refuse_secrets(secrets, files, what)
