"""What a split tells its user."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

from cas.identity.piles import Pile, SplitBy
from cas.support.phrases import counted


class Limits(NamedTuple):
    """When to warn."""

    min_pile: int = 10
    min_keys: int = 20
    max_key_share: float = 0.1


class LimitOptions(TypedDict, total=False):
    min_pile: int
    min_keys: int
    max_key_share: float


@dataclass
class SplitReport:
    id: str
    """Of the split set."""
    salt: str
    ratios: tuple[float, ...]
    by: SplitBy
    dataset: str
    piles: dict[Pile, str]
    counts: dict[Pile, int]
    """Rows."""
    examples: dict[Pile, int]
    """Distinct ones."""
    tags: dict[str, dict[Pile, int]]
    keys: int
    new: int
    """Examples that were not locked into this set before."""
    exposed: dict[str, dict[str, int]]
    """For each other salt, how many of our test examples were train or dev under it."""
    shared_inputs: int
    edited_inputs: int = 0
    """At most this many inputs of the ref's last split version were edited, and so drew a pile afresh."""
    dry_run: bool = False
    declared: Pile | None = None
    test_elsewhere: dict[str, int] = field(default_factory=dict)
    """For each other salt that has a published test set, how many of our train and dev rows are test under it."""
    joined: int = 0
    """Rows that went to the pile of a copy, instead of their own."""
    warnings: list[str] = field(default_factory=list)
    bodies: dict[Pile, str] = field(default_factory=dict)
    """The dataset of each pile's own rows."""

    def as_name(self) -> str:
        return self.id


def warnings(report: SplitReport, limits: Limits, largest_key: int, declared: Pile | None) -> list[str]:
    found = []
    for (pile, count), ratio in zip(report.examples.items(), report.ratios, strict=True):
        if count < limits.min_pile and (pile == declared if declared else ratio > 0):
            found.append(f"the {pile} pile has only {counted(count, 'example')}, fewer than {limits.min_pile}")
    if declared is None and report.keys < limits.min_keys:
        found.append(f"only {counted(report.keys, 'key')}, fewer than {limits.min_keys}, so the ratios will be rough")
    share = largest_key / max(sum(report.examples.values()), 1)
    if declared is None and largest_key > 1 and share > limits.max_key_share:
        found.append(f"one key holds {share:.0%} of the examples, more than {limits.max_key_share:.0%}")
    for salt, seen in report.exposed.items():
        found.append(
            f"{sum(seen.values()):,} of the {report.examples['test']:,} test examples were seen under salt {salt} "
            f"({seen['train']:,} as train, {seen['dev']:,} as dev); a new salt does not make them unseen"
        )
    for salt, rows in report.test_elsewhere.items():
        found.append(f"{rows:,} train and dev rows are test rows under salt {salt}, which has a published test set")
    if report.shared_inputs:
        found.append(f"{report.shared_inputs:,} inputs now lie in more than one pile")
    if report.edited_inputs:
        found.append(
            f"up to {report.edited_inputs:,} inputs were edited since the last split version, and may have moved "
            "to another pile; a group id keeps an example in place through such edits"
        )
    return found
