"""The input of a logged row, in the form in which its dataset has it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.paths import follow
from cas.datasets.read.spellings import input_under

Row = dict[str, Any]


class Shape(NamedTuple):
    """Of the examples that rows are joined to."""

    mapping: Mapping
    is_text: bool

    def input_for(self, fields: Row, asked: Any) -> Any:
        """`fields` are those that the log has kept of the dataset's row, and `asked` is what the model was given."""
        if (own := input_under(self.mapping.input, fields) if all(self.mapping.input) else fields or None) is not None:
            return own
        if self.is_text and isinstance(asked, list):
            return next((turn["content"] for turn in reversed(asked) if turn["role"] == "user"), asked)
        return asked


def plain_chat(messages: Sequence[Row]) -> list[Row]:
    """Without what differs from one run to the next, or only says how it was logged."""

    def call(made: Row) -> Row:
        return {key: made[key] for key in ("function", "arguments") if key in made}

    def turn(message: Row) -> Row:
        calls = {"tool_calls": list(map(call, message["tool_calls"]))} if message.get("tool_calls") else {}
        return {"role": message["role"], "content": _plain_content(message.get("content")), **calls}

    return list(map(turn, messages))


def _plain_content(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    parts = [{"type": kind, kind: part[kind]} if (kind := part["type"]) in part else part for part in content]
    return text_of(parts) if all(part["type"] == "text" for part in parts) else parts


def text_of(content: Any) -> str:
    """Reasoning is not the answer."""
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if part["type"] in ("text", "output_text"))
    return content or ""


def said_in(message: Row) -> Any:
    """A model's text, with the tools that it called, if any."""
    text = text_of(message.get("content")) or follow(message, ("refusal",)) or ""
    calls = plain_chat([{"role": "assistant", **message}])[0].get("tool_calls")
    return {"text": text, "tool_calls": calls} if calls else text
