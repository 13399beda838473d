"""Showing what an erasure takes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cas.cli import terminal
from cas.cli.terminal import short
from cas.support.phrases import counted, first_few

if TYPE_CHECKING:
    from cas.erasing.report import Erased


def lines_of(report: "Erased") -> Iterator[str]:
    for sort, name, id, count, owner, successor in report.places:
        if name is None and id is None:
            yield f"  {counted(count or 0, sort)}"
            continue
        ids = " -> ".join(map(short, filter(None, (id, successor))))
        facts = filter(None, (ids, counted(count, "row") if count else None, owner and f"by {owner}"))
        yield f"  {sort} {name or '(no name)'}: {', '.join(facts)}"
    yield from ["these steps saw it, and any output of theirs that is not listed above stays:"] * bool(report.models)
    yield from (f"  {step.name}, by {step.owner}" for step in report.models)


def warn_of_rest(report: "Erased") -> None:
    if unsearched := report.unsearched:
        terminal.warn(f"not searched in full, as they are no text or no clear table: {first_few(unsearched)}")
    for each in report.doubts:
        terminal.warn(each)
    for each in report.left:
        terminal.warn(f"{'not erased' if report.deleted else 'out of reach'}: {each}")


def tell(report: "Erased", place: str) -> None:
    terminal.say(f"{'erased' if report.deleted else 'to erase'} {place}, as asked {'; '.join(report.reasons)}:")
    for line in lines_of(report):
        terminal.say(line)
    warn_of_rest(report)


def ask(report: "Erased") -> bool:
    tell(report, "here")
    return terminal.agrees("erase it?")
