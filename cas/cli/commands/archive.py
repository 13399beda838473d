"""It deletes nothing itself. After the next `gc --delete`, the step is `collected`, and running it again builds it.

$ cas archive count --keep-last 2
"""

from typing import Annotated

import typer

from cas.cli.common import Json, Name, OnRemote, report_versions, repository


def run(
    name: Name,
    keep_last: Annotated[int, typer.Option(metavar="N", min=0, help="Leave the newest N versions alone.")] = 0,
    remote: OnRemote = None,
    json: Json = False,
) -> None:
    """Let gc take the outputs of a ref, or of one version, that can be built again."""
    report_versions("archived", name, repository().archive(name, keep_last=keep_last, remote=remote), json)
