"""It lists what is damaged, and which refs need it. Adding the same content again heals an object.

$ cas fsck
$ cas fsck --connectivity-only

Exit 1: something is damaged.
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, repository
from cas.errors import DamagedError
from cas.fsck.checker import Fault, FsckReport
from cas.support.phrases import counted


def run(
    connectivity_only: Annotated[
        bool, typer.Option("--connectivity-only", help="Check that all is there, without hashing it.")
    ] = False,
    repair: Annotated[bool, typer.Option("--repair", help="First mend the index, `lock` and `leases`.")] = False,
    json: Json = False,
) -> None:
    """Verify every hash, link, index and assignment. Exit with 1 if anything is damaged."""
    hint = "`cas pull` or adding it again heals an object, and --repair an index or a lock; else restore a backup"
    try:
        report = repository().fsck(connectivity_only=connectivity_only, repair=repair)
    except DamagedError as error:  # too damaged to open is an answer too
        report, hint = FsckReport(ok=False, faults=[Fault("store", error.message, [])]), error.hint or hint
    if json:
        terminal.show_json(report)
    else:
        for fault in report.faults:
            terminal.show(
                f"damaged {fault.what}: {fault.cause}" + (f"; affects {', '.join(fault.refs)}" if fault.refs else "")
            )
    if not report.ok:
        terminal.say(f"hint: {hint}")
        raise typer.Exit(1)
    terminal.say(f"checked {counted(report.objects, 'object')}; nothing is damaged")
