"""What a log says of its run, besides the rows."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from cas.formats.blocks import RowSource

_SECRET = re.compile(r"(^|[._-])(key|apikey|token|secret|password|auth|authorization|headers?)($|\.)", re.IGNORECASE)
_USER_IN_URL = re.compile(r"(?<=://)[^/@]*@")


class Reported(NamedTuple):
    """A score as the evaluator worked it out."""

    task: str | None
    metric: str
    value: float | None
    stderr: float | None = None


class Header(NamedTuple):
    """Of one or more logs. Its fields are the JSON of `WasImported.log`."""

    model: str | None
    settings: dict[str, dict[str, Any]]
    """By task; that of a log with no name is empty."""
    reported: list[Reported]

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> "Header":
        return Header(fields["model"], fields["settings"], list(map(Reported._make, fields["reported"])))

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "reported": list(map(list, self.reported))}


class Log(NamedTuple):
    """One task's."""

    rows: RowSource
    header: Header


def finite(value: Any) -> float | None:
    return float(value) if isinstance(value, (int, float)) and math.isfinite(value) else None


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys are joined by dots."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def as_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings are shown and pushed, so credentials are left out."""

    def plain(value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        return _USER_IN_URL.sub("", value) if isinstance(value, str) else value

    return {key: plain(v) for key, v in flattened(values).items() if v is not None and not _SECRET.search(key)}
