"""Its id covers only the schema and the generator, and says nothing of its rows. A step that takes it gets that record
as a JSON file.

$ cas stream noise --schema '{"x": "float"}' --generator '{"seed": 1}'
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, Message, json_value, repository


def run(
    name: Annotated[str, typer.Argument(metavar="REF", help="The ref.")],
    schema: Annotated[str, typer.Option(metavar="JSON", help="What its rows look like.")],
    generator: Annotated[str, typer.Option(metavar="JSON", help="All that decides its rows, such as a seed.")],
    message: Message = None,
    json: Json = False,
) -> None:
    """Name data that is never materialised, so that steps can take it as an input."""
    id = repository().add_stream(
        name,
        schema=json_value("--schema", schema),
        generator=json_value("--generator", generator),
        message=message,
    )
    if json:
        terminal.show_json({"id": id, "kind": "stream", "ref": name})
    else:
        terminal.show(id)
