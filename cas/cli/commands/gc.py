"""It takes the outputs of archived steps that can be built again, and the leftovers of killed commands. Once the grace
period is over, it takes what `rm` released and the folders of unfinished builds. It never touches split assignments or
the access log. If a live object cannot be read, it deletes nothing. TIME is a number with s, m, h, d or w.

$ cas gc
$ cas gc --delete --grace 0d
$ cas gc --remote --delete
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, OnRemote, repository
from cas.cli.terminal import short, size
from cas.support.phrases import counted


def run(
    delete: Annotated[bool, typer.Option("--delete", help="Really free the space.")] = False,
    grace: Annotated[str, typer.Option(metavar="TIME", help="How long removed data is still kept.")] = "14d",
    purge: Annotated[bool, typer.Option("--purge", help="Also forget removed history, and every dead byte.")] = False,
    force: Annotated[bool, typer.Option("--force", "-f", help="Shorten the grace period of colleagues too.")] = False,
    remote: OnRemote = None,
    json: Json = False,
) -> None:
    """Show what can be freed; with --delete, free it. It is safe while others work."""
    report = repository().gc(delete=delete, grace=grace, purge=purge, force=force, remote=remote)
    if json:
        terminal.show_json(report)
        return
    for heading, items in (
        ("rebuildable outputs", report.rebuildable),
        ("removed, and not rebuildable", report.released),
    ):
        if items:
            terminal.show(f"{heading}: {size(sum(item.bytes for item in items))}")
            rows = ((item.name, item.kind, short(item.id), item.owner, size(item.bytes)) for item in items)
            terminal.show_table(("name", "kind", "id", "owner", "frees"), rows)
    if report.kept:
        terminal.show("released, but kept:")
        reasons = ((kept.name, short(kept.id), kept.owner, size(kept.size), kept.reason) for kept in report.kept)
        terminal.show_table(("name", "id", "owner", "size", "why"), reasons)
    if report.step_folders:
        terminal.show("folders of unfinished builds:")
        folders = (
            (f.name, f.owner, terminal.when(f.time), size(f.bytes), f"kept: {f.kept}" if f.kept else "goes")
            for f in report.step_folders
        )
        for folder, facts in zip(report.step_folders, folders, strict=True):
            terminal.show(f"  {folder.path}: {', '.join(facts)}")
    extras = {
        f"leftovers of interrupted commands: {size(report.leftover_bytes)}": report.leftover_bytes,
        f"history to forget: {counted(report.purged_records, 'record')}": report.purged_records,
        f"removed weights that several others rest on, until --purge: {size(report.base_bytes)}": report.base_bytes,
        f"left for a later gc, or for --purge: {size(report.deferred_bytes)}": report.deferred_bytes,
    }
    terminal.show(*filter(extras.get, extras))
    terminal.show(f"{'freed' if delete else 'would free'} {size(report.freed_bytes)}")
    if not delete:
        terminal.say("this was a dry run; --delete does it")
