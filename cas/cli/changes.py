"""What `diff` found, as text, and as Markdown for a pull request."""

from collections.abc import Iterator, Mapping, Sequence
from json import dumps
from typing import TYPE_CHECKING, Any

from cas.cli import terminal
from cas.support.phrases import counted

if TYPE_CHECKING:
    from cas.results import PathChange

_SAMPLE_WIDTH = 300


def change_lines(change: Mapping[str, Any]) -> list[str]:
    kind = change["change"].replace("_", " ")
    if kind == "renamed":
        return [f"renamed {change['old']} -> {change['new']}"]
    if "name" in change:
        values = " -> ".join(terminal.value(change[side]) for side in ("old", "new") if side in change)
        return [f"{kind} {'tensor ' * (change['sort'] == 'tensor')}{change['name']}{': ' * bool(values)}{values}"]
    sides = [(sign, side) for sign, side in (("-", "old"), ("+", "new")) if side in change]
    lines = " ".join(f"{sign}{change[f'{side}_line']}" for sign, side in sides)
    return [f"@@ {lines} @@ {kind}", *(sign + dumps(change[side], ensure_ascii=False) for sign, side in sides)]


def _both(old: str | None, new: str | None) -> str:
    return " -> ".join(dict.fromkeys(each for each in (old, new) if each)) or "-"


def _summary(change: "PathChange") -> list[str]:
    """Its rows, its size, and what happened."""
    rows = (None if each is None or each.rows is None else f"{each.rows:,}" for each in (change.old, change.new))
    sizes = (each and terminal.size(each.size) for each in (change.old, change.new))
    counts = [
        f"{count:,} {sort.replace('_', ' ')}" for sort, count in change.counts.items() if count and sort != "unchanged"
    ]
    return [_both(*rows), _both(*sizes), ", ".join(counts) if change.samples or change.held_back else change.change]


def _numbers(change: "PathChange") -> list[list[str]]:
    def shown(value: Any) -> str:
        return "-" if value is None else f"{value:.6g}" if isinstance(value, float) else terminal.value(value)

    settings = [[f"setting {key}", shown(old), shown(new), ""] for key, (old, new) in change.settings.items()]
    return settings + [
        [key, shown(old), shown(new), "" if old is None or new is None else f"{new - old:+.4g}"]
        for key, (old, new) in change.metrics.items()
    ]


def _steps(changes: Sequence["PathChange"]) -> dict[str, list[list[str]]]:
    """A step with several tracked outputs comes once."""
    return {entry.ref: rows for change in changes if (entry := change.new or change.old) and (rows := _numbers(change))}


def _samples(change: "PathChange") -> list[str]:
    from cas.cli.tables import cut

    return [cut(line, _SAMPLE_WIDTH) for sample in change.samples for line in change_lines(sample)]


def _remarks(change: "PathChange") -> list[str]:
    held = f"{counted(change.held_back, 'changed row')} held back, as test rows or what may be."
    return [held] * bool(change.held_back) + [f"No details: {change.unknown}."] * bool(change.unknown)


def as_text(changes: Sequence["PathChange"]) -> Iterator[str]:
    for change in changes:
        rows, size, what = _summary(change)
        yield f"{change.path}: {what} ({f'rows {rows}; ' * (rows != '-')}{size})"
        yield from (f"  {line}" for line in (*_samples(change), *_remarks(change)))
    for ref, rows_of_step in _steps(changes).items():
        yield f"step {ref}:"
        yield from (f"  {key}: {old} -> {new}{f' ({by})' * bool(by)}" for key, old, new, by in rows_of_step)


def as_markdown(changes: Sequence["PathChange"]) -> Iterator[str]:
    from cas.cli import tables

    yield from ("## Data changes", "")
    table = [["path", "rows", "size", "change"], *([change.path, *_summary(change)] for change in changes)]
    yield from (
        (line.replace(" -\\> ", " \N{RIGHTWARDS ARROW} ") for line in tables.as_markdown(table))
        if changes
        else ["None."]
    )
    for ref, rows in _steps(changes).items():
        yield from (
            "",
            f"### Step {tables.escaped(ref)}",
            "",
            *tables.as_markdown([["", "old", "new", "change"], *rows]),
        )
    for change in (change for change in changes if change.samples or _remarks(change)):
        yield from ("", f"### {tables.escaped(change.path)}")
        yield from ("", *tables.fenced("diff", _samples(change))) if change.samples else ()
        yield from (line for remark in _remarks(change) for line in ("", tables.escaped(remark)))
