"""Runs, their traces, and what people and judges said of them."""

from collections.abc import Iterable
from datetime import UTC
from typing import Annotated, Literal

from pydantic import AfterValidator, AwareDatetime, Field, PlainSerializer, StrictBool, StrictStr

from cas.identity.text import unix_newlines
from cas.records.base import Count, Id, Json, Model, Name, Record

Version = Annotated[int, Field(strict=True, ge=1)]
UtcTime = Annotated[AwareDatetime, PlainSerializer(lambda time: time.astimezone(UTC).isoformat())]


class RunRecord(Record):
    object_kind = "run"
    target_version: Name
    config: dict[StrictStr, Json] = Field(default_factory=dict)
    time: UtcTime


class TraceRecord(Record):
    """As in an example, text is hashed as given."""

    object_kind = "trace"
    example: Id
    run: Id
    repeat_index: Count = 0
    output: Json
    contexts: Annotated[list[Json] | None, AfterValidator(lambda contexts: contexts or None)] = None

    def links(self) -> Iterable[tuple[str, str]]:
        return [("example", self.example), ("run", self.run)]


class CriterionRecord(Record):
    object_kind = "criterion"
    name: Name
    question: Name
    version: Version = 1


class LabelRecord(Record):
    object_kind = "label"
    trace: Id
    criterion: Id
    annotator: Name
    outcome: Literal["PASS", "FAIL", "UNKNOWN"]
    note: StrictStr | None = None
    inclusion_probability: Annotated[float, Field(strict=True, gt=0, le=1)] = 1.0

    def links(self) -> Iterable[tuple[str, str]]:
        return [("trace", self.trace), ("criterion", self.criterion)]


class JudgeRecord(Record):
    object_kind = "judge"
    adapter: Name
    model: Name
    template: Annotated[StrictStr, AfterValidator(unix_newlines)]
    template_version: Json = 1
    sampling: dict[StrictStr, Json] = Field(default_factory=dict)
    few_shot_example_ids: list[Id] = Field(default_factory=list)


class WrapperModel(Model):
    """A wrapper as a judge's file lists it."""

    name: Name
    config: dict[StrictStr, Json] = Field(default_factory=dict)
    changes_answers: StrictBool | None = None


class JudgeWrapperRecord(Record):
    object_kind = "judge-wrapper"
    inner_judge: Id
    wrapper: Name
    config: dict[StrictStr, Json] = Field(default_factory=dict)

    def links(self) -> Iterable[tuple[str, str]]:
        return [("inner judge", self.inner_judge)]
