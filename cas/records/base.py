"""What all records share."""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Self

import pydantic

from cas.errors import BadInputError
from cas.identity.canonical import canonical_json, check_json, content_id
from cas.identity.text import normalize_text


def _json(value: Any) -> Any:
    check_json(value)
    return value


Id = Annotated[str, pydantic.StringConstraints(strict=True, pattern=r"^[0-9a-f]{64}$")]
Name = Annotated[str, pydantic.StringConstraints(strict=True, min_length=1)]
Count = Annotated[int, pydantic.Field(strict=True, ge=0)]
Json = Annotated[Any, pydantic.AfterValidator(_json)]
Text = Annotated[pydantic.StrictStr, pydantic.AfterValidator(normalize_text)]


class Model(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", defer_build=True, protected_namespaces=())

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """Validate, and fail with a one-line error of ours."""
        try:
            return cls.model_validate(fields)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            cause = first["msg"].removeprefix("Value error, ")
            raise BadInputError(f"{place}: {cause}" if place else cause) from None


class Record(Model):
    """By default, a record hashes as `["<kind>-v1", <its fields in order>]`."""

    object_kind: ClassVar[str]
    is_container: ClassVar[bool] = False
    """Whether its links are its parts, and not its history."""

    def hashed(self) -> Any:
        return [f"{self.object_kind}-v1", *self.model_dump().values()]

    @classmethod
    def from_hashed(cls, value: Any) -> Self:
        tag, names = f"{cls.object_kind}-v1", list(cls.model_fields)
        if not isinstance(value, list) or value[:1] != [tag] or len(value) != len(names) + 1:
            raise BadInputError(f'a record of this kind is ["{tag}", {", ".join(names)}]')
        return cls.of(**dict(zip(names, value[1:], strict=True)))

    def links(self) -> Iterable[tuple[str, str]]:
        """(role, id) of each object that this one is made from."""
        return ()

    @property
    def id(self) -> str:
        return content_id(self.hashed())

    def canonical(self) -> bytes:
        """Validated again, because a frozen model can still hold a list that was changed."""
        return canonical_json(self.of(**dict(self)).hashed())
