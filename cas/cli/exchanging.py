"""What `push`, `pull` and `clone` have in common."""

import re
from collections.abc import Callable
from typing import Annotated

import typer

import cas
from cas.cli import erasures, terminal
from cas.cli.common import complete_ref, complete_remote
from cas.cli.terminal import short, size
from cas.errors import NotFoundError, command
from cas.remotes.exchange import DivergedError, Exchanged
from cas.support.phrases import counted, first_few

_MOST_NAMED = 10


def _complete(incomplete: str) -> list[str]:
    return complete_remote(incomplete) + complete_ref(incomplete)


Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[REMOTE] [REF]...",
        help="By default the only remote, or `origin`; and all refs. A REF may be a pattern.",
        autocompletion=_complete,
        show_default=False,
    ),
]
Force = Annotated[bool, typer.Option("--force", "-f", help="Move a diverged ref; its old version stays in its log.")]
Shallow = Annotated[
    bool, typer.Option("--shallow", help="Only records of earlier versions and inputs, not their bytes.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", "-n", help="Report, and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Let erasures delete data without asking.")]


def remote_and_refs(
    store: cas.Repository, words: list[str] | None, is_pull: bool = False
) -> tuple[str | None, list[str]]:
    first, *rest = words or [""]
    is_name = re.search(r"[:/*?\[@]|^[0-9a-f]{7,}$", first) or (
        store.path.exists() and first in [v.name for v in store.ls()]
    )
    remotes = [remote.name for remote in store.remotes()]
    if first not in ("", "origin", *remotes) and (is_name or (is_pull and (not remotes or _is_there(store, first)))):
        return None, [first, *rest]
    return first or None, rest


def _is_there(store: cas.Repository, name: str) -> bool:
    try:
        return name in [version.name for version in store.ls(name, remote="")]
    except NotFoundError:  # no remote is the default
        return False


def report(verb: str, exchange: Callable[[], Exchanged], json: bool) -> None:
    try:
        _show(verb, exchange(), json)
    except DivergedError as error:
        _show(verb, error.result, json)
        raise


def _show(verb: str, result: Exchanged, json: bool) -> None:
    there = f"on {result.remote}"
    sender, receiver = ("here", there) if verb == "push" else (there, "here")
    for side, erased in result.erased.items():
        erasures.tell(erased, side if side == "here" else there)
    for ref, status, old, new in result.refs:
        removal = command("rm", *(["--remote", result.remote] if verb == "push" else []), ref)
        remarks = {
            "new": f"new, {short(new or '')}",
            "updated": f"{short(old or '')} -> {short(new or '')}",
            "forced": f"{short(old or '')} -> {short(new or '')}, forced",
            "behind": f"there is a newer version {receiver}",
            "beside": f"{short(new or '')} is in its log {receiver}, where the ref stays at {short(old or '')}",
            "removed": f"it was removed {receiver}; `{command(verb, result.remote, ref)}` brings it back",
            "kept": f"it was removed {sender}, and stays {receiver} until `{removal}`",
        }
        if status in remarks:
            terminal.say(f"{ref}: {remarks[status]}")
    if upstream := result.upstream:
        listed = first_few(upstream, _MOST_NAMED)
        terminal.say(f"with rows of earlier versions and inputs, which --shallow leaves out: {listed}")
    for warning in result.warnings:
        terminal.warn(warning)
    amount = f"{counted(result.objects, 'object')} and {counted(result.rows, 'row')}"
    moved = size(result.sent if verb == "push" else result.received)
    terminal.say(
        f"{result.remote}: would {verb} {amount}" if result.dry_run else f"{result.remote}: {verb}ed {amount}, {moved}"
    )
    if json:
        terminal.show_json(result)
