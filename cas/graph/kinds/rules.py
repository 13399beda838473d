"""What the fields of a record must be. pydantic is imported only when something is validated."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, TypeVar

from cas.errors import BadInputError
from cas.identity.canonical import check_json

T = TypeVar("T")


class Rule:
    """Stands in `Annotated` for pydantic's `Field`, and for a validator ahead of it and after it."""

    def __init__(
        self, after: Callable[[Any], Any] | None = None, *, before: Callable[[Any], Any] | None = None, **limits: Any
    ) -> None:
        self._after, self._before, self._limits = after, before, limits

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import AfterValidator, BeforeValidator, Field

        parts = [Field(**self._limits)]
        parts += [AfterValidator(self._after)] if self._after else []
        parts += [BeforeValidator(self._before)] if self._before else []
        return handler.generate_schema(Annotated[(source, *parts)])


def _json(value: Any) -> Any:
    check_json(value)
    return value


Id = Annotated[str, Rule(strict=True, pattern=r"^[0-9a-f]{64}$")]
Text = Annotated[str, Rule(strict=True)]
Name = Annotated[str, Rule(strict=True, min_length=1)]
Count = Annotated[int, Rule(strict=True, ge=0)]
Flag = Annotated[bool, Rule(strict=True)]
Json = Annotated[Any, Rule(_json)]


@cache
def _adapter(sort: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(sort)


def validated(sort: type[T], value: Mapping[str, Any] | str | object) -> T:
    """Fails with a one-line error of ours."""
    from pydantic import ValidationError

    try:
        result: T = _adapter(sort).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        is_extra = first["type"] == "unexpected_keyword_argument"
        cause = "there is no such field" if is_extra else first["msg"].removeprefix("Value error, ")
        raise BadInputError(f"{place}: {cause}" if place else cause) from None
    return result
