"""The variables that a command sees, and keeping its secrets out of the store."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from cas.errors import BadInputError, UsageError
from cas.files.folders import list_files
from cas.formats.input import FileSource, Input
from cas.graph.origins import joined

_RUNTIME = frozenset(
    "PATH HOME USER LOGNAME SHELL TERM TMPDIR LANG LANGUAGE LD_LIBRARY_PATH DYLD_LIBRARY_PATH VIRTUAL_ENV "  # noqa: SIM905
    "CONDA_PREFIX PYENV_ROOT PYENV_VERSION PYTHONPATH PYTHONHOME PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE "
    "SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NO_COLOR "
    "HF_HOME HF_ENDPOINT HF_DATASETS_OFFLINE TRANSFORMERS_OFFLINE "
    "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy".split()
)
CACHE_FOLDERS = frozenset(
    "XDG_CACHE_HOME HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_DATASETS_CACHE HF_ASSETS_CACHE HF_MODULES_CACHE "  # noqa: SIM905
    "HF_XET_CACHE TRANSFORMERS_CACHE SENTENCE_TRANSFORMERS_HOME TORCH_HOME TORCH_EXTENSIONS_DIR "
    "TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR CUDA_CACHE_PATH NUMBA_CACHE_DIR JAX_COMPILATION_CACHE_DIR "
    "TIKTOKEN_CACHE_DIR VLLM_CACHE_ROOT WANDB_CACHE_DIR MPLCONFIGDIR PIP_CACHE_DIR UV_CACHE_DIR".split()
)
_RUNTIME_FAMILIES = ("LC_", "CUDA_", "NVIDIA_", "NCCL_", "ROCR_", "HIP_", "OMP_", "MKL_", "OPENBLAS_", "HF_HUB_")
# A shorter value would turn up in outputs by chance.
_SHORTEST_SECRET = 5


def is_runtime(name: str) -> bool:
    return name in _RUNTIME or name in CACHE_FOLDERS or name.startswith(_RUNTIME_FAMILIES)


def runtime_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if is_runtime(name)}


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
        files = list_files(path) if path.is_dir() else {"": str(path)}
        refuse_secrets(secrets, {joined(name, inner): file for inner, file in files.items()}, what)
