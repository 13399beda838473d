"""A PATTERN is a NAME, or a pattern for refs such as `'sweep/*'`; with none, all runs and steps are listed. A run has
the scores of its evaluator's log, of `judge` and of `judge --score`. A step has those of `derive --metrics`.

A score that has traces is shown with its 95% interval and its count of examples. Only the settings that differ are
shown, and they include those of the model and of the steps upstream.

$ cas scores small large --sort correct
$ cas scores '*' --format markdown
"""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cas.cli import tables, terminal
from cas.cli.common import Json, OnePile, Purpose, Salt, name_argument, repository
from cas.errors import UsageError
from cas.support.phrases import counted

if TYPE_CHECKING:
    from cas.evaluation.scores import Score, Scored

_LONGEST_SETTING = 40


def run(
    patterns: Annotated[list[str] | None, name_argument("[PATTERN]...", "Runs and steps.")] = None,
    sort: Annotated[str | None, typer.Option(metavar="KEY", help="A score or a setting; the highest first.")] = None,
    reverse: Annotated[bool, typer.Option("--reverse", help="The lowest first, as for a loss.")] = False,
    versions: Annotated[bool, typer.Option("--versions", help="List every version of each ref.")] = False,
    format: Annotated[
        Literal["csv", "markdown"] | None, typer.Option(help="For a spreadsheet or a report.", show_default=False)
    ] = None,
    pile: OnePile = None,
    salt: Salt = None,
    purpose: Purpose = None,
    json: Json = False,
) -> None:
    """Show the scores of runs and steps, beside the settings that differ."""
    if json and format:
        raise UsageError("give either --json or --format")
    rows = repository().scores(
        patterns or (), sort=sort, reverse=reverse, versions=versions, pile=pile, salt=salt, purpose=purpose
    )
    settings, keys = (list(dict.fromkeys(key for row in rows for key in row[part])) for part in ("settings", "scores"))
    if json:
        terminal.show_json(rows)
    elif format == "csv":
        terminal.write(tables.as_csv(_for_spreadsheet(rows, settings, keys)))
    else:
        table = [_header(settings, keys), *(_cells(row, settings, keys) for row in rows)]
        terminal.show(*(tables.as_markdown(table) if format else _for_reading(table)))
    for row in rows:
        if not row["scores"] and not pile:
            way = "derive --metrics" if row["kind"] == "step" else "judge` or `cas judge --score"
            terminal.say(f"{row['name']} has no scores yet; `cas {way}` gives it some")
        for key, score in row["scores"].items():
            if unknown := score.get("unknown"):
                terminal.warn(f"{row['name']}: {key} leaves out {counted(unknown, 'trace')} with no score")


def number(value: float | None) -> str:
    if value is None:
        return "NaN"
    return (
        str(value)
        if isinstance(value, int)
        else f"{value:.4f}"
        if 0.001 <= abs(value) < 1e5 or not value
        else f"{value:.4g}"
    )


def _score(score: "Score | None") -> str:
    if score is None:
        return "-"
    interval = f" ({number(ends[0])} to {number(ends[1])})" if (ends := score.get("interval")) else ""
    return number(score["value"]) + interval + (f" n={score['count']}" if "count" in score else "")


def _header(settings: list[str], scores: list[str]) -> list[Any]:
    """No two columns have one name."""
    own = (f"setting {key}" if key in ("name", *scores) else key for key in settings)
    return ["name", *own, *(f"score {key}" if key == "name" else key for key in scores)]


def _cells(row: "Scored", settings: list[str], keys: list[str]) -> list[str]:
    values = (terminal.value(row["settings"][key]) if key in row["settings"] else "-" for key in settings)
    return [row["name"], *values, *(_score(row["scores"].get(key)) for key in keys)]


def _for_reading(table: list[list[str]]) -> list[str]:
    """One that is too wide is turned on its side, if that makes it narrower."""
    header, *rows = table
    cut = [
        [row[0], *(c if len(c) <= _LONGEST_SETTING + 8 else c[:_LONGEST_SETTING] + "..." for c in row[1:])]
        for row in rows
    ]
    upright, turned = tables.aligned([header, *cut]), tables.aligned(list(zip(header, *cut, strict=True)))
    return upright if tables.fits(upright, max(tables.width(), *map(len, turned))) else turned


def _for_spreadsheet(rows: list["Scored"], settings: list[str], keys: list[str]) -> list[list[Any]]:
    counted = {key for row in rows for key, score in row["scores"].items() if "count" in score}

    def columns(key: str, score: Any) -> list[Any]:
        more = [score.get("count"), *(score.get("interval") or (None, None))] if key in counted else []
        return [score.get("value"), *more]

    titles = [key + end for key in keys for end in (("", " count", " low", " high") if key in counted else ("",))]
    return [_header(settings, titles)] + [
        [
            row["name"],
            *(terminal.value(row["settings"][key]) if key in row["settings"] else None for key in settings),
            *(cell for key in keys for cell in columns(key, row["scores"].get(key, {}))),
        ]
        for row in rows
    ]
