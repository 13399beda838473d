"""Arguments that several commands take, and the store that they work on."""

import contextlib
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

import cas
from cas.cli import terminal
from cas.errors import UsageError
from cas.identity.piles import Pile
from cas.store.stamp import current_user
from cas.support.phrases import counted

# As it was before `main` tuned it for our own process; the user's commands get this one.
users_environment: dict[str, str] = {}


_used: list[cas.Repository] = []


def repository() -> cas.Repository:
    _used[:] = [cas.open(reporter=terminal.reporter)]
    return _used[0]


def show_notes() -> None:
    """After a command, so that a pull shows those that it brought."""
    used, _used[:] = _used[:], []
    with contextlib.suppress(cas.CasError, OSError):
        for note in (note for store in used if store.is_open for note in store.notes()):
            terminal.say(f"note: {note.user} {note.text}, {terminal.when(note.time)}")


def environment() -> Mapping[str, str]:
    return users_environment or os.environ


def complete_ref(incomplete: str) -> list[str]:
    try:
        return [version.name for version in cas.open().ls(incomplete)]
    except (cas.CasError, OSError):
        return []


def complete_remote(incomplete: str) -> list[str]:
    try:
        return [remote.name for remote in cas.open().remotes() if remote.name.startswith(incomplete)]
    except (cas.CasError, OSError):
        return []


def remote_option(help: str) -> object:
    return typer.Option("--remote", metavar="[REMOTE]", help=help, autocompletion=complete_remote, show_default=False)


def name_argument(metavar: str = "NAME", help: str = "A ref, REF@{N}, an id or a prefix of one.") -> object:
    return typer.Argument(metavar=metavar, help=help, autocompletion=complete_ref, show_default=False)


def field_option(help: str) -> object:
    return typer.Option(metavar="FIELD", help=help, rich_help_panel="Fields", show_default=False)


def subcommands(help: str) -> typer.Typer:
    return typer.Typer(help=help, add_completion=False)


def pairs(flag: str, words: list[str] | None) -> dict[str, str]:
    """The values of a repeatable `--flag KEY=VALUE`."""
    found: dict[str, str] = {}
    for word in words or ():
        key, equals, value = word.partition("=")
        if not key or not equals:
            raise UsageError(f"{flag} takes KEY=VALUE, not {word!r}")
        if key in found:
            raise UsageError(f"{flag} {key} is given twice")
        found[key] = value
    return found


def json_value(flag: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise UsageError(f"{flag} takes JSON, not {text!r}", f"{flag} {shlex.quote(json.dumps(text))}") from None


def report_versions(verb: str, name: str, versions: Sequence[Any], as_json: bool) -> None:
    others = ", ".join(sorted({version.user for version in versions} - {current_user()}))
    terminal.say(f"{name}: {verb} {counted(len(versions), 'version')}{others and f', with work of {others}'}")
    if as_json:
        terminal.show_json(versions)


def report_curated(curated: "cas.Curated", as_json: bool) -> None:
    source = f" from {curated.remote}" if curated.remote else ""
    terminal.say(f"{curated.ref}: {'reused' if curated.hit else 'built'} {counted(curated.rows, 'row')}{source}")
    if as_json:
        terminal.show_json(curated)
    else:
        terminal.show(curated.id)


Name = Annotated[str, name_argument()]
Force = Annotated[bool, typer.Option("--force", help="Build even if the outputs are stored.")]
KeepLast = Annotated[int, typer.Option(metavar="N", min=0, help="Leave the newest N versions of each ref alone.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Message = Annotated[str | None, typer.Option("--message", "-m", metavar="TEXT", help="Say why, for the log.")]
Salt = Annotated[
    str | None,
    typer.Option("--salt", metavar="S", help="The split set that `NAME:train` and the like come from."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files of which the store has no copy.")]
Purpose = Annotated[
    str | None, typer.Option("--purpose", metavar="TEXT", help="Why test rows are read, for the access log.")
]
InputFields = Annotated[list[str] | None, field_option("The input, such as `doc.question`. Repeatable.")]
ReferenceField = Annotated[str | None, field_option("The expected answer.")]
GroupField = Annotated[str | None, field_option("Rows of one group always share a pile.")]
TagFields = Annotated[list[str] | None, field_option("A tag, or a list of tags. Repeatable.")]
FileFields = Annotated[list[str] | None, field_option("It names files, which are stored. Repeatable; '' for none.")]
Root = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="Where else those files may lie.", rich_help_panel="Fields", show_default=False),
]
LabelFolders = Annotated[
    bool, typer.Option("--label-folders", help="Each subfolder holds the files of one label.", rich_help_panel="Fields")
]
SkipInvalid = Annotated[bool, typer.Option("--skip-invalid", help="List bad rows and links, and go on.")]
AsBlob = Annotated[bool, typer.Option("--blob", help="Store the bytes, without reading rows.")]
Base = Annotated[
    str | None,
    typer.Option("--base", metavar="NAME", help="Store weights as differences from this model only; '' for none."),
]
Scheduler = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Scan on this Dask cluster, which sees the store.")
]
RunName = Annotated[str, name_argument("RUN", "A run, as named by `add --run`.")]
OnePile = Annotated[Pile | None, typer.Option("--pile", help="Only the traces whose examples are in this pile.")]
Criterion = Annotated[str | None, typer.Option("--criterion", metavar="FILE", help="Its name, question and version.")]
OnRemote = Annotated[str | None, remote_option("Work on a remote, by default the only one or `origin`.")]
