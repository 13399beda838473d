"""What answers a criterion by machine."""

from dataclasses import field
from typing import Annotated

from cas.graph.kinds.base import Record
from cas.graph.kinds.rules import Id, Json, Name, Rule, Text
from cas.identity.text import unix_newlines


class JudgeRecord(Record):
    object_kind = "judge"

    adapter: Name
    model: Name
    template: Annotated[Text, Rule(unix_newlines)]
    template_version: Json = 1
    sampling: dict[Text, Json] = field(default_factory=dict)
    few_shot_example_ids: list[Id] = field(default_factory=list)
