"""A step and everything that went into it."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictStr

from cas.errors import BadInputError
from cas.identity.canonical import content_id
from cas.identity.config import config_json
from cas.records.base import Id, Json, Name, Record


class DerivationRecord(Record):
    object_kind = "derivation"
    kind: Name
    config: Annotated[dict[StrictStr, Json], BeforeValidator(lambda config: config_json(config))] = Field(
        default_factory=dict
    )
    parents: Annotated[list[Id], AfterValidator(lambda ids: sorted(ids))] = Field(default_factory=list)
    source_pins: dict[Name, Name] = Field(default_factory=dict)
    engine_versions: dict[Name, Name] = Field(default_factory=dict)

    def hashed(self) -> Any:
        return self.model_dump()

    @classmethod
    def from_hashed(cls, value: Any) -> Self:
        if not isinstance(value, dict):
            raise BadInputError(f"a derivation is an object with {', '.join(cls.model_fields)}")
        return cls.of(**value)

    def logical_id(self, logical_parents: Iterable[str]) -> str:
        """The id that ignores engine versions, here and upstream."""
        return content_id({**self.model_dump(exclude={"engine_versions"}), "parents": sorted(logical_parents)})

    def links(self) -> Iterable[tuple[str, str]]:
        return [("parent", parent) for parent in self.parents]
