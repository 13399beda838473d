"""Each row has `trace_id` and `outcome`, and perhaps `annotator`, `note`, `inclusion_probability` and `criterion_id`.
Several labels on one trace all stand. `cas export RUN --records` gives the traces with their ids.

$ cas export small --records | head -1 | sed 's/^{/{"outcome": "PASS", /' >labels.jsonl
$ cas label small labels.jsonl --criterion criterion.json
"""

import sys
from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Criterion, Json, RunName, repository
from cas.support.phrases import counted


def run(
    name: RunName,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Rows with `trace_id` and `outcome`; `-` is stdin.")],
    criterion: Criterion = None,
    annotator: Annotated[str | None, typer.Option(metavar="NAME", help="For rows that name none.")] = None,
    json: Json = False,
) -> None:
    """Import annotations of a run's traces: all of them, or none."""
    labelled = repository().label(
        name, sys.stdin.buffer if file == "-" else file, criterion=criterion, annotator=annotator
    )
    terminal.say(f"{name}: {counted(len(labelled.ids), 'label')} ({labelled.new:,} new)")
    if json:
        terminal.show_json(labelled)
    else:
        terminal.show(*labelled.ids)
