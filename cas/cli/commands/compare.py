"""It pairs the examples that have a score in both runs: a verdict of one judge, a recorded score, or one from an
evaluator's log. The 95% interval of the difference is robust to groups, and repeats do not count as more examples.

$ cas compare large small --pile dev
$ cas compare small large --show losses -n 3
"""

import sys
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cas.cli import tables, terminal
from cas.cli.common import Json, OnePile, Purpose, Salt, name_argument, repository
from cas.cli.values import as_text
from cas.errors import UsageError

if TYPE_CHECKING:
    from cas.evaluation.cases import Answer, Case
    from cas.evaluation.compare import Comparison


def run(
    a: Annotated[str, name_argument("A", "The run whose wins and losses are counted.")],
    b: Annotated[str, name_argument("B", "The run that it is measured against.")],
    show: Annotated[
        Literal["losses", "wins"] | None,
        typer.Option(help="Print those examples, with both outputs and the judge's note.", show_default=False),
    ] = None,
    most: Annotated[int | None, typer.Option("-n", metavar="N", min=1, help="Show so many for each score.")] = None,
    score: Annotated[str | None, typer.Option(metavar="KEY", help="Only the scores whose names hold this.")] = None,
    pile: OnePile = None,
    salt: Salt = None,
    purpose: Purpose = None,
    json: Json = False,
) -> None:
    """Compare two runs example by example, for each score and tag."""
    if most and not show:
        raise UsageError("-n says how many examples --show prints", f"--show losses -n {most}")
    store = repository()
    if show:
        rows, cases = store.compare_examples(a, b, show, limit=most, score=score, pile=pile, salt=salt, purpose=purpose)
    else:
        rows, cases = store.compare(a, b, score=score, pile=pile, salt=salt, purpose=purpose), iter(())
    if json:
        terminal.show_json(list(cases) if show else rows)
    elif show or sys.stdout.isatty():
        columns = min(tables.width(), tables.PAGE_WIDTH)
        terminal.show(*_summary(a, b, rows, columns))
        for case in cases:
            terminal.show("", *_case(case, columns))
    else:
        terminal.show_table(
            (), ((row.criterion, terminal.short(row.judge_id), row.tag, *_figures(row)) for row in rows)
        )
    for row in rows:
        if row.tag is None and row.unpaired:
            way = "; if they only differ in form, add both runs --against one dataset" * (row.unpaired > row.examples)
            terminal.warn(
                f"{row.criterion}: {row.unpaired:,} examples have a score in only one run, and are left out{way}"
            )


def _figures(row: "Comparison") -> list[str]:
    plain, signed = ("{:.1%}", "{:+.1%}") if row.is_rate else ("{:.4g}", "{:+.3g}")
    means = (plain.format(total / row.examples) for total in (row.a, row.b))
    interval = " to ".join(map(signed.format, row.interval)) if row.interval else "-"
    return [
        str(row.examples),
        *means,
        *map(str, (row.wins, row.losses, row.ties)),
        signed.format(row.difference),
        interval,
    ]


def _summary(a: str, b: str, rows: list["Comparison"], columns: int) -> Iterator[str]:
    yield from tables.wrapped(f"A: {a}, B: {b}", columns)
    judges = {(row.criterion, row.judge_id) for row in rows}
    for (name, judge), group in groupby(rows, lambda row: (row.criterion, row.judge_id)):
        is_shared = sum(other == name for other, _ in judges) > 1
        yield ""
        yield from tables.wrapped(name + f", by judge {terminal.short(judge)}" * is_shared, columns)
        parts = list(group)
        header = ["n", "A", "B", "wins", "losses", "ties", "A - B", "95% interval"]
        figures = tables.aligned([header, *map(_figures, parts)])
        tags = ["", *(row.tag or "all" for row in parts)]
        beside = tables.aligned(list(zip(tags, figures, strict=True))) if parts[1:] else figures
        if tables.fits(beside, columns):
            yield from beside
            continue
        for tag, line in zip(tags, figures, strict=True):
            yield from tables.wrapped(f"{tag}:", columns) if tag and parts[1:] else ()
            yield from tables.wrapped(line, columns)


def _case(case: "Case", columns: int) -> Iterator[str]:
    def field(label: str, value: object, indent: str = "  ") -> Iterator[str]:
        return tables.wrapped(as_text(value), columns, f"{indent}{label}: ", indent + "  ")

    yield from tables.wrapped(f"example {terminal.short(case['example_id'])}, {case['criterion']}", columns)
    yield from field("input", case["input"])
    yield from field("reference", case["reference"]) if case["reference"] is not None else ()
    for side, answers in (("A", case["a"]), ("B", case["b"])):
        for answer in answers:
            repeat = f", repeat {answer['repeat_index']}" if answers[1:] else ""
            yield from field(f"{side}{repeat}, {_outcome(answer)}", answer["output"])
            yield from field("note", answer["note"], "    ") if answer["note"] else ()


def _outcome(answer: "Answer") -> str:
    return f"{answer['score']:.4g}" if answer["score"] not in (None, 0, 1) else str(answer["outcome"])
