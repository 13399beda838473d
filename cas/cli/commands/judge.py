"""COMMAND gets a line of JSON for each trace, and must answer with a flushed line that has `trace_id` and `outcome`:
PASS, FAIL or UNKNOWN. Each verdict is committed as it comes, and is reused for the same example, output and
contexts in any run. Only the two files name the judge. If its program has changed and they have not, judge stops:
raise `template_version` for a new judge, or give --same-judge.

With --score, a field of the run's own rows is the score, and stays a number.

$ cas judge small --criterion criterion.json --judge judge.json -j 4 -- python exact_answer.py

Exit 1: some calls failed; the next run tries those again.
"""

import os
from typing import Annotated

import typer

from cas.cli import common, terminal
from cas.cli.common import Criterion, Json, OnePile, Purpose, RunName, Salt
from cas.errors import UsageError
from cas.support.phrases import counted

_FAILURES_SHOWN = 20


def run(
    name: RunName,
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...", help="Speaks JSON Lines.")] = None,
    criterion: Criterion = None,
    judge: Annotated[str | None, typer.Option(metavar="FILE", help="Its adapter, model and template.")] = None,
    pile: OnePile = None,
    jobs: Annotated[int, typer.Option("--jobs", "-j", metavar="N", min=1, help="Calls at once.")] = 1,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For each call.")] = 300,
    same_judge: Annotated[
        bool, typer.Option("--same-judge", help="Its program has changed, and its answers have not.")
    ] = False,
    score: Annotated[str | None, typer.Option(metavar="FIELD", help="Ask nobody: take recorded scores.")] = None,
    pass_at: Annotated[float | None, typer.Option(metavar="N", help="The least recorded score that passes.")] = None,
    salt: Salt = None,
    purpose: Purpose = None,
    json: Json = False,
) -> None:
    """Get a verdict for each trace that lacks one. Exit with 1 if some calls failed."""
    store = common.repository()
    if score and not (command or judge or same_judge):
        judged = store.import_scores(
            name, score, pass_at=pass_at, criterion=criterion, pile=pile, salt=salt, purpose=purpose
        )
    elif command and criterion and judge and not score and pass_at is None:
        judged = store.judge(
            name,
            command,
            criterion=criterion,
            judge=judge,
            pile=pile,
            salt=salt,
            purpose=purpose,
            jobs=jobs,
            timeout=timeout,
            same_judge=same_judge,
            environment=common.users_environment or os.environ,
        )
    else:
        raise UsageError("give --criterion, --judge and a command, or else --score", "cas judge --help")
    for trace, cause in judged.failures[:_FAILURES_SHOWN]:
        terminal.warn(f"no verdict for trace {terminal.short(trace)}: {cause}")
    terminal.say(f"{name}: {counted(judged.traces, 'trace')}, {judged.new:,} new, {len(judged.failures):,} failed")
    if json:
        terminal.show_json(judged)
    else:
        terminal.show(*(f"{outcome}: {count}" for outcome, count in judged.outcomes.items()))
        if partial := judged.traces - len(judged.failures) - sum(judged.outcomes.values()) if score else 0:
            terminal.show(f"other numbers: {partial}", f"mean: {judged.mean:.6g}")
    if judged.failures:
        raise typer.Exit(1)
