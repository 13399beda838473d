"""It undoes `cas archive`.

$ cas unarchive count
"""

from cas.cli.common import Json, Name, OnRemote, report_versions, repository


def run(name: Name, remote: OnRemote = None, json: Json = False) -> None:
    """Keep the outputs of a ref, or of one version, again. Those already collected rebuild on demand."""
    report_versions("unarchived", name, repository().unarchive(name, remote=remote), json)
