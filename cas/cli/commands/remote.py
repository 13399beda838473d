"""A folder needs only hard links, so NFSv3 serves. A bucket is `s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX` or
`az://CONTAINER/PREFIX`. It needs the extra `s3`, `gs` or `az`, and takes its credentials from the cloud's usual
settings. With no subcommand, the remotes are listed.

$ cas remote add backup backup-folder
$ cas remote list
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, complete_remote, repository, subcommands

app = subcommands("Name the folders and buckets that this store exchanges objects with.")


@app.callback(invoke_without_command=True)
def _by_default_list(
    context: typer.Context, json: Json = False, _: Annotated[bool, typer.Option("-v", hidden=True)] = False
) -> None:
    if context.invoked_subcommand is None:
        list_remotes(json)


@app.command()
def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Such as `origin`.")],
    url: Annotated[str, typer.Argument(metavar="URL", help="A folder, or an `s3://`, `gs://` or `az://` URL.")],
) -> None:
    """Name a remote. An empty folder or prefix becomes one at the first push."""
    repository().add_remote(name, url)


@app.command("list")
def list_remotes(json: Json = False) -> None:
    """List the remotes."""
    remotes = repository().remotes()
    if json:
        terminal.show_json(remotes)
    else:
        terminal.show_table(("remote", "url"), remotes)


@app.command()
def remove(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The remote.", autocompletion=complete_remote)],
) -> None:
    """Forget a remote. Nothing on it changes."""
    repository().remove_remote(name)
