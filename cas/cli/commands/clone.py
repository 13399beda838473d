"""DIR may hold other files, as a git checkout does. After an interruption, the same command goes on where it stopped.

$ cas clone shared colleague
$ cas clone shared trainer questions:train
"""

from typing import Annotated

import typer

import cas
from cas.cli import terminal
from cas.cli.common import Json
from cas.cli.exchanging import Shallow
from cas.support.phrases import counted


def run(
    url: Annotated[str, typer.Argument(metavar="URL", help="A folder, or an `s3://`, `gs://` or `az://` URL.")],
    folder: Annotated[
        str | None, typer.Argument(metavar="[DIR]", help="Where to put `.cas`; by default the URL's last part.")
    ] = None,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[REF]...", help="Only these, as for `pull`.", show_default=False)
    ] = None,
    shallow: Shallow = False,
    json: Json = False,
) -> None:
    """Make a store that has a remote as its `origin`, and pull from it."""
    store = cas.clone(url, folder, refs=names or (), shallow=shallow, reporter=terminal.reporter)
    names = [version.name for version in store.ls()]
    terminal.say(f"cloned {counted(len(names), 'ref')} into {store.path.parent}")
    if json:
        terminal.show_json({"path": str(store.path), "refs": names})
