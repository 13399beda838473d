"""Examples, datasets and their splits."""

import math
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, Field, StrictBool, StrictInt, StrictStr, field_validator

from cas.identity.piles import DEFAULT_BY, DEFAULT_RATIOS, DEFAULT_SALT, Pile, SplitBy
from cas.identity.text import clean_name
from cas.records.base import Id, Json, Model, Record

FieldPath = list[StrictStr | StrictInt | tuple[StrictInt | None, StrictInt | None]]
# Adding 0.0 turns -0.0, which JSON spells differently, into 0.0.
Ratio = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False), AfterValidator(lambda r: r + 0.0)]


class ExampleRecord(Record):
    """Text is hashed as given: whether it is normalised first is the mapping's choice."""

    object_kind = "example"
    input: Json
    reference: Json = None

    @field_validator("input")
    @classmethod
    def _present(cls, value: object) -> object:
        if value is None:
            raise ValueError("an input must not be null")
        return value


class MappingModel(Model):
    input: Annotated[list[FieldPath], Field(min_length=1)]
    reference: FieldPath | None = None
    group: FieldPath | None = None
    tags: list[FieldPath] = Field(default_factory=list)
    raw: StrictBool = False
    traces: dict[str, Json] | None = None


class DatasetRecord(Record):
    object_kind = "dataset"
    rows_digest: Id
    mapping: MappingModel


class SplitSetRecord(Record):
    object_kind = "split-set"
    salt: Annotated[StrictStr, AfterValidator(lambda salt: clean_name(salt, "salt"))] = DEFAULT_SALT
    ratios: tuple[Ratio, Ratio, Ratio] = DEFAULT_RATIOS
    by: SplitBy = DEFAULT_BY

    @field_validator("ratios")
    @classmethod
    def _sum_to_one(cls, ratios: tuple[float, ...]) -> tuple[float, ...]:
        if not math.isclose(sum(ratios), 1, rel_tol=0, abs_tol=1e-12):
            raise ValueError(f"they must sum to 1, not {sum(ratios):.12g}")
        return ratios


class PileRecord(Record):
    object_kind = "pile"
    dataset: Id
    split_set: Id
    pile: Pile

    def links(self) -> Iterable[tuple[str, str]]:
        return [("rows", self.dataset), ("split set", self.split_set)]


class StreamRecord(Record):
    object_kind = "stream"
    row_schema: Json
    generator: Json
