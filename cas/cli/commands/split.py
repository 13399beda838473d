"""An example's pile depends only on its key and on the set's salt and ratios, so it is the same on every machine. No
command can change it afterwards. The piles are then `NAME:train`, `NAME:dev` and `NAME:test`.

It refuses to put one input into two piles, also under another spelling: in a chat, under another mapping, or with
other case or whitespace. --join-copies gives each copy its original's pile instead.

A salt names one configuration in a store. A new salt does not make studied data unseen, so never try salts in
search of a good score.

$ cas split questions --dry-run
$ cas split questions --salt large-train --ratios 0.8,0.1,0.1
$ cas split questions --salt together --join-near
$ cas split questions --salt published --as test
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, Name, repository
from cas.errors import UsageError
from cas.identity.piles import PILES, Pile, SplitBy
from cas.splits.report import Limits, SplitReport
from cas.support.phrases import counted

_LIMITS = Limits()
_TAGS_SHOWN = 50


def _warning(help: str) -> object:
    return typer.Option(metavar="N", min=0, help=help, rich_help_panel="Warnings")


def run(
    name: Name,
    salt: Annotated[str | None, typer.Option(metavar="S", help="Names the split set; `v1` by default.")] = None,
    ratios: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="Train, dev and test; `0.2,0.4,0.4` for a new set.")
    ] = None,
    by: Annotated[SplitBy | None, typer.Option(help="What keeps examples together; `input` for a new set.")] = None,
    as_pile: Annotated[Pile | None, typer.Option("--as", help="Declare a published split: all is this pile.")] = None,
    join_copies: Annotated[bool, typer.Option("--join-copies", help="Lock each copy to its original's pile.")] = False,
    join_near: Annotated[bool, typer.Option("--join-near", help="Do so for near duplicates too.")] = False,
    allow_shared_inputs: Annotated[
        bool, typer.Option("--allow-shared-inputs", help="Let one input lie in two piles.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Report, and lock nothing.")] = False,
    min_pile: Annotated[int, _warning("Warn of a pile with fewer examples.")] = _LIMITS.min_pile,
    min_keys: Annotated[int, _warning("Warn of fewer keys.")] = _LIMITS.min_keys,
    max_key_share: Annotated[float, _warning("Warn of a key with a larger share.")] = _LIMITS.max_key_share,
    json: Json = False,
) -> None:
    """Lock a dataset's examples into train, dev and test, for ever."""
    report = repository().split(
        name,
        salt=salt,
        ratios=None if ratios is None else _parse_ratios(ratios),
        by=by,
        as_pile=as_pile,
        join_copies=join_copies,
        join_near=join_near,
        allow_shared_inputs=allow_shared_inputs,
        dry_run=dry_run,
        min_pile=min_pile,
        min_keys=min_keys,
        max_key_share=max_key_share,
    )
    _report(name, report)
    if json:
        terminal.show_json(report)
    else:
        terminal.show(report.id)


def _parse_ratios(text: str) -> list[float]:
    try:
        train, dev, test = map(float, text.split(","))
    except ValueError:
        raise UsageError(f"--ratios takes three numbers, not {text!r}", "--ratios 0.8,0.1,0.1") from None
    return [train, dev, test]


def _report(name: str, report: SplitReport) -> None:
    verb = "would lock" if report.dry_run else "locked"
    terminal.say(
        f"{name}: {verb} {counted(report.new, 'new example')} under salt {report.salt} "
        f"(by {report.by}, ratios {','.join(map(str, report.ratios))})"
    )
    if report.declared:
        terminal.say(f"  it is declared as {report.declared}")
    if report.joined:
        terminal.say(f"  {counted(report.joined, 'row')} went to the pile of a copy")
    tags = sorted(report.tags, key=lambda tag: -sum(report.tags[tag].values()))
    lines = [("rows", report.counts), *((f"tag {tag}", report.tags[tag]) for tag in tags[:_TAGS_SHOWN])]
    if report.examples != report.counts:
        lines.insert(1, ("examples", report.examples))
    width = max(len(label) for label, _ in lines)
    terminal.say(" " * (width + 2) + "".join(f"{pile:>12}" for pile in PILES))
    for label, counts in lines:
        terminal.say(f"  {label:{width}}" + "".join(f"{counts[pile]:12,}" for pile in PILES))
    if len(tags) > _TAGS_SHOWN:
        terminal.say(f"  and {len(tags) - _TAGS_SHOWN:,} more tags, which --json lists")
    for warning in report.warnings:
        terminal.warn(warning)
