"""It pairs the examples that have a PASS or a FAIL in both runs. The 95% interval of the difference is robust to
groups, and repeats do not count as more examples.

$ cas compare large small --pile dev
"""

from typing import Annotated

from cas.cli import terminal
from cas.cli.common import Json, OnePile, Purpose, Salt, name_argument, repository


def run(
    a: Annotated[str, name_argument("A", "The run whose wins and losses are counted.")],
    b: Annotated[str, name_argument("B", "The run that it is measured against.")],
    pile: OnePile = None,
    salt: Salt = None,
    purpose: Purpose = None,
    json: Json = False,
) -> None:
    """Compare two runs' verdicts example by example, for each criterion and tag."""
    rows = repository().compare(a, b, pile=pile, salt=salt, purpose=purpose)
    if json:
        terminal.show_json(rows)
        return
    terminal.show_table(
        ("criterion", "judge", "tag", "examples", a, b, "wins", "losses", "ties", "difference", "95% interval"),
        (
            (
                row.criterion,
                terminal.short(row.judge_id),
                row.tag,
                row.examples,
                f"{row.a / row.examples:.1%}",
                f"{row.b / row.examples:.1%}",
                row.wins,
                row.losses,
                row.ties,
                f"{row.difference:+.1%}",
                row.interval and "{:+.1%} to {:+.1%}".format(*row.interval),
            )
            for row in rows
        ),
    )
    for row in rows:
        if row.tag is None and row.unpaired:
            terminal.warn(
                f"{row.criterion}: {row.unpaired:,} examples have a verdict in only one run, and are left out"
            )
