"""Use it to check a judge against labels. If the traces include test examples, the read is logged.

$ cas pairs small --pile dev --purpose 'calibrating the judge'
"""

from cas.cli import terminal
from cas.cli.common import Json, OnePile, Purpose, RunName, Salt, repository
from cas.cli.terminal import short


def run(name: RunName, purpose: Purpose = None, pile: OnePile = None, salt: Salt = None, json: Json = False) -> None:
    """List the labels and verdicts on a run's traces. It needs --purpose."""
    pairs = repository().pairs(name, purpose=purpose, pile=pile, salt=salt)
    if json:
        terminal.show_json(pairs)
        return
    terminal.show_table(
        ("trace", "criterion", "by", "outcome", "note"),
        (
            (
                short(pair["trace_id"]),
                short(said["criterion"]),
                said.get("annotator") or f"judge {short(said['judge'])}",
                said["outcome"] or said.get("score"),
                said["note"],
            )
            for pair in pairs
            for said in (*pair["labels"], *pair["verdicts"])
        ),
    )
