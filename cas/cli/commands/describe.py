"""It takes any object, a single example or trace too. It shows the inputs, code, pins and engines above it, what was
made from it, and the root that keeps it alive. It never prints a test row.

NAME may also be a path, which is known by its bytes, or a git commit, whose `cas.lock` it lists.

As markdown, it is the data section of a model card.

$ cas describe questions:train
$ cas describe count --format mermaid
$ cas describe n.txt
"""

from typing import Annotated, Literal

import typer

from cas.cli import terminal
from cas.cli.common import Json, Name, Salt, repository


def run(
    name: Name,
    format: Annotated[Literal["text", "json", "mermaid", "markdown"], typer.Option(help="How to print it.")] = "text",
    everything: Annotated[bool, typer.Option("--all", help="In text, do not shorten long lists.")] = False,
    salt: Salt = None,
    json: Json = False,
) -> None:
    """Say what an object is, where it came from, and what was made from it."""
    if format == "markdown" and not json:
        from cas.cli.card import markdown

        terminal.show(*markdown(repository().model_card(name, salt=salt)))
        return
    description = repository().describe(name, salt=salt, brief=format == "text" and not json and not everything)
    if json or format == "json":
        terminal.show_json(description)
    elif description["kind"] == "commit":
        from cas.cli.outline import commit_outline

        terminal.show_outline(commit_outline(description))
    elif format == "mermaid":
        from cas.provenance.mermaid import mermaid

        terminal.show(*mermaid(description).splitlines())
    else:
        from cas.cli.outline import outline

        terminal.show_outline(outline(description, everything))
