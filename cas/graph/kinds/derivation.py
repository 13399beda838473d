"""A step and everything that goes into it. What came of running it is a build."""

from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import Annotated, Any

from cas.errors import BadInputError
from cas.graph.kinds.base import Record
from cas.graph.kinds.rules import Id, Json, Name, Rule, Text
from cas.graph.links import Link, Relation
from cas.identity.canonical import content_id
from cas.store.catalogue.transaction import Transaction

_GROUPS = {"inputs": "input", "set": "setting", "env": "variable", "captured": "value"}


def _config(config: Any) -> Any:
    from cas.identity.config import config_json

    return config_json(config)


class DerivationRecord(Record):
    object_kind = "derivation"
    made_by = "derive"

    kind: Name
    config: Annotated[dict[Text, Json], Rule(before=_config)] = field(default_factory=dict)
    parents: Annotated[list[Id], Rule(lambda ids: sorted(ids))] = field(default_factory=list)
    source_pins: dict[Name, Name] = field(default_factory=dict)
    engine_versions: dict[Name, Name] = field(default_factory=dict)

    def hashed(self) -> Any:
        return dict(vars(self))

    @classmethod
    def fields_of(cls, hashed: Any) -> dict[str, Any]:
        if not isinstance(hashed, dict):
            raise BadInputError(f"a derivation is an object with {', '.join(cls.__match_args__)}")
        return hashed

    @property
    def code(self) -> str | None:
        """The id of a tree."""
        return self.config.get("code")

    @property
    def output_names(self) -> list[str]:
        return list(self.config.get("outputs", ()))

    @property
    def untracked(self) -> list[str]:
        return list(self.config.get("untracked", ()))

    @property
    def filter_roles(self) -> list[str]:
        """Of the inputs that only say what to leave out."""
        return list(self.config.get("filter_by", ()))

    @property
    def built_in(self) -> str | None:
        """ "filter" or "query", if it is one of those."""
        return self.config.get("built_in", "").partition("-")[0] or None

    def logical_id(self, logical_parents: Iterable[str]) -> str:
        """The id that ignores engine versions, here and upstream."""
        fields = {**self.hashed(), "parents": sorted(logical_parents)}
        del fields["engine_versions"]
        return content_id(fields)

    def links(self) -> Iterable[Link]:
        parents = [Link(Relation.PARENT, "", parent) for parent in self.parents]
        return [*parents, Link(Relation.CODE, "", self.code)] if self.code else parents

    def labelled(self, txn: Transaction, files: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """All that enters its id, each under words that a user knows. `files` are those of code that is not stored."""
        from cas.graph.kinds.tree import tree_files

        config, parts = dict(self.config), dict[str, Any](kind=self.kind, parents=self.parents)
        if code := config.pop("code", None):
            parts |= {f"code {path}": list(entry) for path, entry in (files or tree_files(txn, code)).items()}
        groups = {label: config.pop(key, {}) for key, label in _GROUPS.items()}
        groups |= {"source": self.source_pins, "engine": self.engine_versions}
        return parts | config | {f"{label} {key}": v for label, group in groups.items() for key, v in group.items()}
