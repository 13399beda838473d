"""A read is logged once for each split set, before its first test row leaves the store. No command changes or deletes
an entry.

$ cas access-log
"""

from cas.cli import terminal
from cas.cli.common import Json, repository


def run(json: Json = False) -> None:
    """List who read test rows, when and why, oldest first."""
    entries = repository().access_log()
    if json:
        terminal.show_json(entries)
        return
    terminal.show_table(
        ("when", "who", "action", "what", "id", "test rows", "purpose"),
        (
            (
                terminal.when(entry.time),
                f"{entry.user}@{entry.host}",
                entry.action,
                entry.name,
                terminal.short(entry.id),
                ", ".join(f"{count} of {salt}" for salt, count in entry.test_rows.items()),
                entry.purpose,
            )
            for entry in entries
        ),
    )
