"""The data section of a model card, in Markdown."""

import shlex
from collections.abc import Iterator

from cas.cli import tables, terminal
from cas.cli.tables import escaped
from cas.curation.card import Card, CardSource, CardStep
from cas.support.phrases import counted


def _count(count: int | None) -> str:
    return "-" if count is None else f"{count:,}"


def _origin(source: CardSource) -> str:
    return ", ".join(filter(None, [source.file, source.added, source.message]))


def _fenced(language: str, text: str) -> list[str]:
    return [
        "",
        *(f"  {line}".rstrip() for line in tables.fenced(language, text.strip().expandtabs(4).splitlines())),
        "",
    ]


def markdown(card: Card) -> Iterator[str]:
    yield from ("## Training data", "", f"This describes {escaped(card.name)} (`{card.id}`).")
    if card.rows is not None:
        yield f"Its data has {counted(card.rows, 'row')}."
    yield from ("", "### Sources", "")
    rows = [[s.name, s.id[:12], _origin(s), _count(s.rows), _count(s.kept)] for s in card.sources]
    yield from (
        tables.as_markdown([["source", "version", "added", "rows taken", "rows in the data"], *rows])
        if rows
        else ["None in the store."]
    )
    if card.untraced:
        yield from (
            "",
            f"{card.untraced:,} rows have an input that no source has as it stands, and are counted for none.",
        )
    if card.saw_erased_data:
        yield from ("", "**Some of this data was erased afterwards**, so those versions have no name and no counts.")
    if card.with_test_rows:
        taken = f"**Test rows were among those taken from {escaped(', '.join(card.with_test_rows))}.**"
        yield from ("", f"{taken} A later step may have left them out: `cas audit` tells.")
    if card.elsewhere:
        yield from ("", "Read from elsewhere:", "", *(f"- {escaped(each)}" for each in card.elsewhere))
    if curating := [step for step in card.steps if step.is_built_in or step.filtered_by]:
        yield from ("", "### Filters and queries", "", *(line for step in curating for line in _curating(step)))
    if card.base_models:
        yield from ("", "### Base model", "")
        yield from (f"- {escaped(model.name)} (`{model.id}`): {escaped(_origin(model))}" for model in card.base_models)
    if coded := [step for step in card.steps if not step.is_built_in]:
        yield from ("", "### Code", "", *(line for step in coded for line in _code(step)))


def _heading(step: CardStep) -> str:
    taken = f" of {', '.join(step.inputs)}" if step.inputs else ""
    gave = "" if step.rows is None else f", which gave {counted(step.rows, 'row')}"
    return f"- **{escaped(step.name)}** (build `{step.build[:12]}`): {escaped(step.kind + taken)}{gave}"


def _curating(step: CardStep) -> Iterator[str]:
    yield _heading(step)
    if step.filtered_by:
        yield f"  - filtered by {escaped(', '.join(step.filtered_by))}"
    for rule, count in step.dropped.items():
        setting = f" {step.settings[rule]}" if rule in step.settings else ""
        yield f"  - {escaped(rule + setting)}: dropped {count:,}"
    if step.is_built_in and "keep" in step.settings:
        yield "  - it has the dropped rows, and not the others"
    if step.is_built_in and "sql" in step.settings:
        yield from _fenced("sql", step.settings["sql"])


def _code(step: CardStep) -> Iterator[str]:
    yield _heading(step)
    commit = step.commit and step.commit + (
        f", with uncommitted {', '.join(step.uncommitted)}" if step.uncommitted else ""
    )
    facts = {
        "settings": terminal.assignments(step.settings),
        "files": ", ".join(f"{path} ({blob[:12]})" for path, blob in step.code.items()),
        "git commit": commit,
        "libraries": ", ".join(f"{name} {version}" for name, version in step.engines.items()),
        "function": None if isinstance(step.command, list) else step.command and terminal.value(step.command),
    }
    yield from (f"  - {label}: {escaped(text)}" for label, text in facts.items() if text)
    if isinstance(step.command, list):
        yield from _fenced("sh", shlex.join(step.command))
