"""Predictions are never merged or removed, and they keep their model and inputs alive.

$ cas prediction add count --in data=questions:dev --value 0.93
$ cas prediction list count
"""

from json import dumps
from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, Message, Salt, json_value, name_argument, pairs, repository, subcommands

app = subcommands("Record what a model predicted, and from what.")


@app.command()
def add(
    model: Annotated[str, name_argument("MODEL", "The model, or the step that built it.")],
    inputs: Annotated[list[str], typer.Option("--in", metavar="ROLE=NAME", help="What it was given. Repeatable.")],
    value: Annotated[str | None, typer.Option(metavar="JSON", help="What it said.")] = None,
    file: Annotated[str | None, typer.Option(metavar="PATH", help="A file of results, which is stored.")] = None,
    salt: Salt = None,
    message: Message = None,
    json: Json = False,
) -> None:
    """Append a prediction, and print the event's key."""
    said = None if value is None else json_value("--value", value)
    prediction = repository().add_prediction(
        model, inputs=pairs("--in", inputs), value=said, file=file, message=message, salt=salt
    )
    if json:
        terminal.show_json(prediction)
    else:
        terminal.show(prediction.event)


@app.command("list")
def list_predictions(
    model: Annotated[str | None, name_argument("[MODEL]", "Only this model's.")] = None, json: Json = False
) -> None:
    """List predictions, oldest first."""
    predictions = repository().predictions(model)
    if json:
        terminal.show_json(predictions)
        return
    terminal.show_table(
        ("when", "who", "model", "inputs", "value", "file"),
        (
            (
                terminal.when(made.time),
                made.user,
                terminal.short(made.model),
                terminal.assignments({role: terminal.short(id) for role, id in made.inputs.items()}),
                None if made.value is None else dumps(made.value, ensure_ascii=False),
                made.file and terminal.short(made.file),
            )
            for made in predictions
        ),
    )
