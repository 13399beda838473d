"""A step that declares `--source NAME` takes the source's current version into its id. With no version it always
rebuilds. A version is never used twice.

$ cas source bump events 2027-01-01 --fingerprint rows=1200
$ cas source list events
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, Message, pairs, repository, subcommands

app = subcommands("Pin data that lives elsewhere, such as a database.")


@app.command()
def bump(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The source.")],
    version: Annotated[str | None, typer.Argument(metavar="[VERSION]", help="A label never used before.")] = None,
    fingerprint: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="An advisory fact, such as rows=1200.")
    ] = None,
    message: Message = None,
    json: Json = False,
) -> None:
    """Say that a source has changed, and print its new version."""
    pin = repository().bump_source(name, version, fingerprint=pairs("--fingerprint", fingerprint), message=message)
    if json:
        terminal.show_json(pin)
    else:
        terminal.show(pin.version)


@app.command("list")
def list_pins(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="List all versions of this one.")] = None,
    json: Json = False,
) -> None:
    """List the sources, with their current pins."""
    pins = repository().sources(name)
    if json:
        terminal.show_json(pins)
        return
    terminal.show_table(
        ("source", "version", "by", "when", "fingerprint", "message"),
        (
            (
                p.source,
                p.version,
                p.user,
                terminal.when(p.time),
                terminal.assignments(p.fingerprint),
                p.message,
            )
            for p in pins
        ),
    )
