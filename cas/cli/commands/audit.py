"""It looks for the inputs of --against in every row and all code upstream of NAME: by example, by input, by group, and
as text within a longer string. It does not find paraphrases.

$ cas audit count --against questions:test

Exit 1: SEEN, or UNKNOWN because something upstream cannot be looked into.
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, Name, Salt, complete_ref, repository
from cas.cli.terminal import counted

_ROWS_SHOWN = 10


def run(
    name: Name,
    against: Annotated[
        str,
        typer.Option(metavar="NAME", help="The data that it must not have seen.", autocompletion=complete_ref),
    ],
    salt: Salt = None,
    json: Json = False,
) -> None:
    """Say whether a dataset or model has seen some data. Exit with 1 unless the answer is NOT FOUND."""
    audit = repository().audit(name, against=against, salt=salt)
    if json:
        terminal.show_json(audit)
    else:
        found = f": {audit.seen:,} of the {counted(audit.total, 'input')} of {against}" if audit.seen else ""
        terminal.show(audit.verdict + found)
        for finding in audit.findings:
            terminal.show(f"{counted(finding.seen, 'input')} in {' <- '.join(finding.path)}")
            for match in finding.matches[:_ROWS_SHOWN]:
                terminal.show(f"  {match.place}: {against} row {match.against_row}, by {match.by}")
            if finding.seen > _ROWS_SHOWN:
                terminal.show("  ...")
        terminal.show(*(f"cannot look into {' <- '.join(gap.path)}: {gap.cause}" for gap in audit.unknown))
        terminal.show(*(f"{' <- '.join(gap.path)}: {gap.cause}" for gap in audit.limits))
        terminal.show(
            f"checked {counted(audit.rows_checked, 'row')} and {counted(audit.files_checked, 'file')}, by:",
            *(f"  {check}" for check in audit.checks),
        )
    if audit.verdict != "NOT FOUND":
        raise typer.Exit(1)
