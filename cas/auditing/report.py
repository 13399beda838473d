"""What an audit answers."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Verdict = Literal["SEEN", "NEAR", "UNKNOWN", "NOT FOUND"]
VERDICTS: tuple[Verdict, ...] = ("SEEN", "NEAR", "UNKNOWN", "NOT FOUND")
COPIES = ("example", "input", "group", "text", "file")
WAYS = (*COPIES, "near", "picture", "paraphrase")
"""In which an item can be matched, the plainest first."""


class Match(NamedTuple):
    place: str
    against_row: int
    """Counts from 1."""
    by: str
    """One of `WAYS`."""
    score: float
    """From 0 to 1. For a paraphrase it is the cosine."""
    found: str | None = None
    item: str | None = None
    """The two texts, if they were asked for."""


class Finding(NamedTuple):
    id: str
    path: list[str]
    """From the audited object to this one."""
    seen: int
    matches: list[Match]
    near: int = 0


class Gap(NamedTuple):
    id: str
    path: list[str]
    cause: str
    name: str
    """What `trust` takes for it."""


@dataclass
class Audit:
    verdict: Verdict
    total: int
    """The distinct inputs that were looked for."""
    seen: int = 0
    near: int = 0
    """Those of which only a near copy or a paraphrase was found."""
    against: str = ""
    findings: list[Finding] = field(default_factory=list)
    unknown: list[Gap] = field(default_factory=list)
    trusted: list[Gap] = field(default_factory=list)
    limits: list[Gap] = field(default_factory=list)
    """What the answer rests on: the steps not all of whose reads could be seen, and each `--filter-by`."""
    checks: list[str] = field(default_factory=list)
    rows_checked: int = 0
    files_checked: int = 0
    results: list["Audit"] = field(default_factory=list)
    """For several test sets, one for each. The other fields then sum them up."""
