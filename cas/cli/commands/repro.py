"""It asks again for the step and for each step above it, as they were last derived, with today's code and data. Only
what is stale is built. A tracked file that has changed is added first, and one that is missing is checked out.

With --exact, it runs that one step's stored code on its stored inputs, and compares the bytes. No ref or file changes.

Someone else's command is shown, and runs only if you agree, or give --yes. A hit runs nothing, and needs no consent.

$ cas repro count -n
$ cas repro count
$ cas repro --exact count

Exit 1: under --exact, the bytes differ.
"""

import shlex
from typing import Annotated

import typer

import cas
from cas.cli import terminal
from cas.cli.common import Json, Overwrite, environment, name_argument, pairs, remote_option, repository
from cas.errors import UsageError

_SAID = {"fresh": "up to date", "reuse": "would reuse a build", "build": "would build", "unknown": "cannot tell"}


def run(
    name: Annotated[str, name_argument("NAME", "A step, or a path that one wrote.")],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="[STEP:]KEY=VALUE", help="For each step that has it.", show_default=False),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Say what it would do.")] = False,
    exact: Annotated[bool, typer.Option("--exact", help="Replay the stored code on the stored inputs.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Run other people's commands without asking.")] = False,
    overwrite: Overwrite = False,
    remote: Annotated[str | None, remote_option("Look for builds only on this remote.")] = None,
    no_remote: Annotated[bool, typer.Option("--no-remote", help="Look for builds on no remote.")] = False,
    json: Json = False,
) -> None:
    """Run a step and those above it again, as far as they are stale."""
    if exact:
        if settings or dry_run:
            raise UsageError("--exact replays what is stored, so it takes neither --set nor -n")
        _report_replay(repository().replay(name, consent=yes or _ask, environment=environment()), json)
        return
    steps = repository().repro(
        name,
        config=pairs("--set", settings),
        dry_run=dry_run,
        consent=yes or _ask,
        overwrite=overwrite,
        remote=not no_remote and (remote or True),
        environment=environment(),
    )
    if json:
        terminal.show_json([{**step._asdict(), "hit": step.hit} for step in steps])
        return
    for step in steps:
        source = f" from {step.remote}" if step.remote else ""
        why = f": {'; '.join(step.reasons)}" if step.reasons and dry_run else ""
        terminal.show(f"{step.ref}: {_SAID.get(step.action, step.action)}{source}{why}")
        if step.action == "build" and step.command:
            terminal.show(f"  {shlex.join(step.command)}  ({step.author})")


def _ask(proposal: "cas.Proposal") -> bool:
    return terminal.agrees("run it?", str(proposal))


def _report_replay(replayed: "cas.Replayed", json: bool) -> None:
    for change in replayed.changes:
        terminal.warn(change)
    if json:
        terminal.show_json(replayed)
    else:
        for name, ids in replayed.outputs.items():
            then, now = (terminal.short(ids[side]) for side in ("then", "now"))
            terminal.show(
                f"{name}: {'the same bytes' if then == now else f'differs; `cas diff {then} {now}` shows how'}"
            )
    if not replayed.same:
        raise typer.Exit(1)
