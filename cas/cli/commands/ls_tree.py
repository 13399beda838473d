"""Each line has a mode, a kind, an id, a tab and a path, as in git. Any of them is a NAME as `NAME:PATH`.

$ cas ls-tree count
$ cas ls-tree -r -l count
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, Name, repository
from cas.graph.kinds.tree import TreeRecord


def run(
    name: Name,
    recursive: Annotated[bool, typer.Option("-r", help="List the files of subfolders too.")] = False,
    long: Annotated[bool, typer.Option("--long", "-l", help="Show sizes.")] = False,
    name_only: Annotated[bool, typer.Option("--name-only", help="Show only the paths.")] = False,
    json: Json = False,
) -> None:
    """List what lies in a folder, or among a step's outputs."""
    entries = repository().ls_tree(name, recursive=recursive)
    if json:
        terminal.show_json(entries)
        return
    lines = []
    for path, kind, id, size, executable in entries:
        mode = "040000" if kind == TreeRecord.object_kind else "100755" if executable else "100644"
        facts = f"{mode} {kind} {id or '-'}" + (f" {'-' if size is None else size:>7}" if long else "")
        lines.append(f"{terminal.safe(path)}\n" if name_only else f"{facts}\t{terminal.safe(path)}\n")
    terminal.write("".join(lines).encode())
