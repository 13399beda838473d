"""What every kind of object says of itself."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self, dataclass_transform

from cas.errors import BadInputError
from cas.graph.forms import Form
from cas.graph.kinds.rules import validated
from cas.graph.links import Link
from cas.graph.origins import Origins, Use
from cas.identity.canonical import canonical_json, content_id
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import Contents
from cas.store.store import Store

REGISTERED: dict[str, type["Record"]] = {}

Parts = dict[str, Mapping[str, Any]]
"""For `diff`: named values, by their sort."""


@dataclass_transform(frozen_default=True)
class Fields:
    """A subclass is a frozen dataclass. `of` validates; the constructor trusts its caller."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, repr=False, eq=False)(cls)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    @classmethod
    def of(cls, **values: Any) -> Self:
        return validated(cls, values)


class Record(Fields):
    """The JSON that an object's id hashes: by default `["<kind>-v1", <its fields in order>]`."""

    object_kind: ClassVar[str]
    has_bytes: ClassVar[bool] = False
    """Whether it has contents, which gc can take."""
    is_row: ClassVar[bool] = False
    """Whether the record is itself data, which travels only where bytes do."""
    is_step_input: ClassVar[bool] = True
    made_by: ClassVar[str | None] = None
    """The command to use, if it takes more than writing the record."""
    through_role: ClassVar[str] = "part of"
    """What `describe` calls the object that it came through."""
    keeps_makers: ClassVar[bool] = True
    """Whether a use of it keeps alive the builds that it came from, and so all their outputs."""
    grows: ClassVar[bool] = False
    """Whether it consists of what it came through, and gains more of that under one id."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "object_kind" in vars(cls):
            REGISTERED[cls.object_kind] = cls

    def hashed(self) -> Any:
        return [f"{self.object_kind}-v1", *(getattr(self, field.name) for field in fields(self))]

    @classmethod
    def fields_of(cls, hashed: Any) -> dict[str, Any]:
        tag, names = f"{cls.object_kind}-v1", [field.name for field in fields(cls)]
        if not isinstance(hashed, list) or hashed[:1] != [tag] or len(hashed) != len(names) + 1:
            raise BadInputError(f'a record of this kind is ["{tag}", {", ".join(names)}]')
        return dict(zip(names, hashed[1:], strict=True))

    @classmethod
    def from_stored(cls, hashed: Any) -> Self:
        """It was validated when it was written or received."""
        return cls(**cls.fields_of(hashed))

    @property
    def id(self) -> str:
        return content_id(self.hashed())

    def canonical(self) -> bytes:
        """Validated again, because a frozen record can still hold a list that was changed."""
        return canonical_json(self.of(**vars(self)).hashed())

    def links(self) -> Iterable[Link]:
        """Those that follow from the record."""
        return ()

    def form(self, use: Use) -> Form:
        return None

    def inputs_shown(self, txn: Transaction) -> list[Any]:
        """The inputs of the examples that the record itself gives away. Showing it is logged if one is a test row."""
        return []

    def origins(self, txn: Transaction, id: str) -> Origins | None:
        """For its bare id, if they are not those of its bytes."""
        return None

    def made_with(self, txn: Transaction, id: str) -> dict[str, Use]:
        """What is upstream of every use of it besides its links, by role."""
        return {}

    def bytes_digest(self) -> str | None:
        """The BLAKE3 of the bytes that it stands for."""
        return None

    def parts(self, store: Store, use: Use) -> Parts:
        """What `diff` compares besides its form."""
        return {}

    def contents_from_parts(self, txn: Transaction) -> Contents | None:
        """For a record that is written by itself."""
        return None

    def index(self, txn: Transaction, id: str) -> None:
        """Write the entries by which it is found, other than its links."""

    def unindex(self, txn: Transaction, id: str) -> None:
        """Undo `index`, when the record is purged."""


class UnknownRecord(Record):
    """Of a kind that this program lacks. It travels and is kept, with all that it links to."""

    value: Any

    def hashed(self) -> Any:
        return self.value

    @classmethod
    def fields_of(cls, hashed: Any) -> dict[str, Any]:
        return {"value": hashed}

    def inputs_shown(self, txn: Transaction) -> list[Any]:
        """Any part of it may be an input."""
        parts = [self.value]
        for part in parts:
            parts += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
        return [part for part in parts if isinstance(part, (str, dict, list))]
