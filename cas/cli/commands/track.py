"""Each path is added, written into `cas.lock` at the top of the project, and listed in `.gitignore`. Commit those two
files. From then on `add`, `derive` and `repro` keep its entry current.

A step's output is tracked under the step's ref. A file that needs flags to be read is added with them first.

$ cas track forum.jsonl textbook.csv
$ cas track --stop textbook.csv
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import (
    AsBlob,
    FileFields,
    GroupField,
    InputFields,
    Json,
    LabelFolders,
    Message,
    ReferenceField,
    Root,
    SkipInvalid,
    TagFields,
    repository,
)


def run(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="A file or folder in the project.")],
    name: Annotated[str | None, typer.Option(metavar="REF", help="The ref, for one path.")] = None,
    message: Message = None,
    input: InputFields = None,
    reference: ReferenceField = None,
    group: GroupField = None,
    tags: TagFields = None,
    file: FileFields = None,
    root: Root = None,
    label_folders: LabelFolders = False,
    skip_invalid: SkipInvalid = False,
    blob: AsBlob = False,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Leave these out of a folder, from now on.")
    ] = None,
    stop: Annotated[bool, typer.Option("--stop", help="Take them out of the lock; files and refs stay.")] = False,
    json: Json = False,
) -> None:
    """Tie files and folders to your git commits, through `cas.lock`."""
    if stop:
        for path in (stopped := repository().untrack(paths)):
            terminal.say(f"{path}: no longer tracked")
        if json:
            terminal.show_json(stopped)
        return
    from cas.cli.commands.add import report

    tracked = repository().track(
        paths,
        name=name,
        message=message,
        input=input or (),
        reference=reference,
        group=group,
        tags=tags or (),
        skip_invalid=skip_invalid,
        blob=blob,
        file=file or (),
        root=root,
        label_folders=label_folders,
        exclude=exclude or (),
    )
    for path, entry, added in tracked:
        if added:
            report(added)
        else:
            terminal.say(f"{path}: the output of {entry.ref}, {terminal.size(entry.size)}")
    if json:
        terminal.show_json([{"path": path, **entry._asdict()} for path, entry, _ in tracked])
    else:
        terminal.show(*(each.entry.id for each in tracked))
