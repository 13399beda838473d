"""It deletes nothing itself. After the next `gc --delete`, the step is `collected`, and running it again builds it.

$ cas archive count --keep-last 2
"""

from typing import Annotated

import typer

from cas.cli.common import Json, KeepLast, Name, OnRemote, report_versions, repository


def run(
    name: Name,
    keep_last: KeepLast = 0,
    force: Annotated[bool, typer.Option("--force", "-f", help="Even a colleague's.")] = False,
    remote: OnRemote = None,
    json: Json = False,
) -> None:
    """Let gc take the outputs of a ref, or of one version, that can be built again."""
    versions = repository().archive(name, keep_last=keep_last, force=force, remote=remote)
    report_versions("archived", name, versions, json)
