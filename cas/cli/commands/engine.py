"""An engine is an installed distribution that can change a step's output. Those that a step's code imports count
anyway; name here the ones that it does not import itself.

$ cas engine set model numpy
$ cas engine list
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, repository, subcommands

app = subcommands("Configure the engines that every derivation of a kind depends on.")


@app.command("set")
def set_engines(
    kind: Annotated[str, typer.Argument(metavar="KIND", help="As given to `derive --kind`.")],
    engines: Annotated[list[str] | None, typer.Argument(metavar="[DIST]...", help="None clears the list.")] = None,
) -> None:
    """Replace a kind's engines."""
    repository().set_engines(kind, engines or ())


@app.command("list")
def list_engines(json: Json = False) -> None:
    """List the configured engines, by kind."""
    engines = repository().engines()
    if json:
        terminal.show_json(engines)
    else:
        terminal.show_table(("kind", "engines"), ((kind, " ".join(names)) for kind, names in engines.items()))
