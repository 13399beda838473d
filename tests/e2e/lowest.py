"""Prints pip constraints that hold each dependency, those of the users' extras too, to its declared floor."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in (*project["dependencies"], *extras["parquet"], *extras["s3"]):
    print(requirement.replace(">=", "==", 1))
