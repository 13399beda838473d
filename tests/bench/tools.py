"""How each tool is set up, and adds a file."""

from pathlib import Path

HERE = Path(__file__).resolve().parent
GIT = "git init -q"
DVC = f"{GIT} && dvc init -q && dvc config core.check_update false"
OXEN = 'mkdir .oxen-config && printf \'name = "a"\\nemail = "a@example.org"\\n\' >.oxen-config/user_config.toml'


def python_peer(name, setup="true"):
    return f"$PEERS_PYTHON -c 'import {name}'", setup, f"$PEERS_PYTHON {HERE / 'peers.py'} {name} {{}}"


# What shows that it is installed, its setup, and the command that is timed.
TOOLS = {
    "cas": ("true", "true", "cas add {}"),
    "git": ("git version", GIT, "git add {}"),
    "DuckDB": python_peer("duckdb"),
    "datasets": python_peer("datasets"),
    "DVC": ("command -v dvc", DVC, "dvc add -q {}"),
    "Oxen": python_peer("oxen", OXEN),
    "git-lfs": ("git lfs version", f"{GIT} && git lfs install --local && git lfs track '*'", "git add {}"),
    "restic": ("restic version", "restic -r repo init", "restic -r repo --no-cache backup {}"),
}
