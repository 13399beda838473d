"""It lists the tracked files that are changed or missing, the steps that `repro` would run and why, and the versions
that the remote lacks. It stores nothing, and runs no step.

$ cas status
$ cas status --no-remote --json

Exit 1: something is listed, and --exit-code was given.
"""

from collections.abc import Iterator
from typing import Annotated

import typer

import cas
from cas.cli import terminal
from cas.cli.common import Json, environment, repository

_MOST_VERSIONS = 20


def run(
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit with 1 if anything is listed.")] = False,
    no_remote: Annotated[bool, typer.Option("--no-remote", help="Do not ask what is pushed.")] = False,
    json: Json = False,
) -> None:
    """Say which tracked files have changed, which steps are stale, and what is not pushed."""
    status = repository().status(remote=not no_remote, environment=environment())
    if json:
        terminal.show_json(status)
    elif status.clean:
        terminal.say("everything is up to date")
    else:
        terminal.show(*_lines(status))
    if exit_code and not status.clean:
        raise typer.Exit(1)


def _lines(status: "cas.Status") -> Iterator[str]:
    yield from ["files (`cas add` stores a change; `cas checkout` gets what the lock has):"] * bool(status.files)
    for path, _, state, counts, files in status.files:
        yield f"  {state + ':':10}{path}"
        yield from (f"    {change + ':':9}{name}" for name, change in files.items())
        yield from [f"    and {more:,} more"] if (more := sum(counts.values()) - len(files)) else []
    yield from ["steps (`cas repro NAME` runs them):"] * bool(status.steps)
    yield from (f"  {step.state + ':':10}{step.ref}: {'; '.join(step.reasons)}" for step in status.steps)
    yield from ["steps that saw erased data:"] * bool(status.saw_erased_data)
    yield from (f"  {ref}" for ref in status.saw_erased_data)
    if unpushed := status.unpushed:
        yield f"not pushed to {status.remote} (`cas push`):"
        yield from (f"  {each.version}  {terminal.short(each.id)}" for each in unpushed[:_MOST_VERSIONS])
        yield from [f"  and {more:,} more"] if (more := len(unpushed[_MOST_VERSIONS:])) else []
