"""A tag pins one version, and for a step one build. No command moves it, and `push` and `pull` refuse a tag that
differs. `cas rm` releases it; its name can then only be given to the same thing again. With no arguments, the tags
are listed.

$ cas tag paper count -m 'the model in table 2'
$ cas tag
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, Message, Salt, name_argument, repository
from cas.errors import UsageError
from cas.graph.refs import TAGS


def run(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The tag.", show_default=False)] = None,
    target: Annotated[str | None, name_argument("[TARGET]", "What it is to name, for ever.")] = None,
    message: Message = None,
    salt: Salt = None,
    json: Json = False,
) -> None:
    """Make a ref that never moves."""
    if name is None:
        tags = [version for version in repository().ls() if version.ref.startswith(TAGS)]
    elif target is None:
        raise UsageError("a tag needs a target", "cas tag NAME TARGET")
    else:
        tags = [repository().tag(name, target, message=message, salt=salt)]
    if json:
        listed = [{"name": tag.name, **tag._asdict()} for tag in tags]
        terminal.show_json(listed if name is None else listed[0])
    else:
        terminal.show(*(tag.name if name is None else tag.id for tag in tags))
