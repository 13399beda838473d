"""It looks for the inputs of --against in all that went into NAME: rows, files, code, and what its steps read. SEEN
means a copy, however it is formatted. NEAR means a near copy or, with --paraphrases, a paraphrase. Rows that a step
only dropped are no finding.

--against can be repeated, and takes patterns such as `bench/*`. --trust accepts one gap by the name that it is listed
with. --show prints test rows, and so is logged.

$ cas audit count --against questions:test
$ cas audit count --against 'quest*:test' --show --purpose 'checking a finding'

Exit 1: SEEN, NEAR, or UNKNOWN because something upstream cannot be looked into.
"""

import shlex
from typing import Annotated

import typer

from cas.auditing.report import COPIES, Audit, Finding
from cas.cli import terminal
from cas.cli.common import Json, Name, Purpose, Salt, Scheduler, complete_ref, repository
from cas.support.phrases import counted

_ROWS_SHOWN = 10


def run(
    name: Name,
    against: Annotated[
        list[str],
        typer.Option(metavar="NAME", help="The data that it must not have seen.", autocompletion=complete_ref),
    ],
    exact: Annotated[bool, typer.Option("--exact", help="Look for copies only.")] = False,
    paraphrases: Annotated[bool, typer.Option("--paraphrases", help="Also ask an embedding model.")] = False,
    trust: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Accept a gap. Repeatable.", show_default=False)
    ] = None,
    show: Annotated[bool, typer.Option("--show", help="Print each match beside its test item.")] = False,
    salt: Salt = None,
    purpose: Purpose = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Say whether a dataset or model has seen some data. Exit with 1 unless the answer is NOT FOUND."""
    modes = {"exact": exact, "paraphrases": paraphrases, "show": show}
    audit = repository().audit(
        name, against=against, salt=salt, trust=trust or (), purpose=purpose, scheduler=scheduler, **modes
    )
    if json:
        terminal.show_json(audit)
    else:
        if audit.results:
            terminal.show(audit.verdict)
        for result in audit.results or [audit]:
            _report(result, show, is_one_of_many=bool(audit.results))
        _report_gaps(audit)
    if audit.verdict != "NOT FOUND":
        raise typer.Exit(1)


def _report(audit: Audit, show: bool, is_one_of_many: bool) -> None:
    of = f"of the {counted(audit.total, 'input')} of {audit.against}"
    if audit.seen:
        found = f": {audit.seen:,} {of}" + (f", and near copies of {audit.near:,} more" if audit.near else "")
    else:
        found = f": {audit.near:,} {of}" if audit.near else ""
    terminal.show(f"{audit.against}: " * is_one_of_many + audit.verdict + found)
    for finding in audit.findings:
        _report_finding(finding, audit.against, show)


def _report_finding(finding: Finding, against: str, show: bool) -> None:
    terminal.show(f"{counted(len(finding.matches), 'input')} in {' <- '.join(finding.path)}")
    matches = sorted(finding.matches, key=lambda match: match.by not in COPIES)
    for match in matches if show else matches[:_ROWS_SHOWN]:
        score = f" ({match.score:.2f})" if match.score < 1 else ""
        terminal.show(f"  {match.place}: {against} row {match.against_row}, by {match.by}{score}")
        if show and match.found:
            terminal.show(f"    test:  {match.item}", f"    found: {match.found}")
    if matches[_ROWS_SHOWN:] and not show:
        terminal.show("  ...")


def _report_gaps(audit: Audit) -> None:
    for gap in audit.unknown:
        terminal.show(f"cannot look into {' <- '.join(gap.path)}: {gap.cause} (--trust {shlex.quote(gap.name)})")
    terminal.show(*(f"trusted {' <- '.join(gap.path)}: {gap.cause}" for gap in audit.trusted))
    terminal.show(*(f"{' <- '.join(gap.path)}: {gap.cause}" for gap in audit.limits))
    checked = f"checked {counted(audit.rows_checked, 'row')} and {counted(audit.files_checked, 'file')}"
    terminal.show(checked + ", by:" * bool(audit.checks), *(f"  {check}" for check in audit.checks))
