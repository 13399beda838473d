"""PATTERN is an extended regular expression, as Python has them. In rows it is matched against each value, so that keys
and JSON's escapes do not count. A match is printed as NAME:ROW:JSON, or for a file as NAME:LINE:TEXT.

With no NAME, it searches the rows of every ref. Test rows that match are logged.

$ cas grep -i 'capital of' questions:train
$ cas grep --all -l -F Tokyo

Exit 1: nothing matches.
"""

from typing import Annotated

import typer

from cas.cli import terminal
from cas.cli.common import Json, Purpose, Salt, Scheduler, name_argument, repository
from cas.errors import UsageError
from cas.support.batching import batched


def run(
    pattern: Annotated[
        str | None, typer.Argument(metavar="PATTERN", help="What to look for.", show_default=False)
    ] = None,
    names: Annotated[
        list[str] | None, name_argument("[NAME]...", "Datasets, piles, runs, steps, folders and files.")
    ] = None,
    expressions: Annotated[
        list[str] | None, typer.Option("-e", metavar="PATTERN", help="One of several, or one that begins with `-`.")
    ] = None,
    ignore_case: Annotated[bool, typer.Option("--ignore-case", "-i", help="Let letter case not count.")] = False,
    fixed: Annotated[bool, typer.Option("--fixed-strings", "-F", help="The pattern is plain text.")] = False,
    count: Annotated[bool, typer.Option("--count", "-c", help="Print only how many rows or lines match.")] = False,
    only_names: Annotated[
        bool, typer.Option("--files-with-matches", "-l", help="Print only what has a match.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print nothing.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="Every version of each ref, and files too.")] = False,
    salt: Salt = None,
    purpose: Purpose = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Find the rows and lines that match. Exit with 1 if none does."""
    if expressions:
        either = "\n".join(expressions) if fixed or not expressions[1:] else "|".join(f"(?:{e})" for e in expressions)
        pattern, names = either, [*([] if pattern is None else [pattern]), *(names or ())]
    if pattern is None:
        raise UsageError("say what to look for", "cas grep PATTERN [NAME...]")
    found, collected = False, []
    for name, total, lines in repository().grep(
        pattern,
        names or (),
        ignore_case=ignore_case,
        fixed=fixed,
        all=everything,
        salt=salt,
        purpose=purpose,
        scheduler=scheduler,
    ):
        found = True
        if quiet:
            break
        if json:
            collected.append({"name": name, "count": total, **({} if count or only_names else {"lines": list(lines)})})
        elif count or only_names:
            terminal.show(name if only_names else f"{name}:{total}")
        else:
            for batch in batched(lines, 1000):
                if batch[0].text is None:
                    terminal.show(f"Binary file {name} matches")
                    break
                terminal.write("".join(f"{terminal.safe(name)}:{number}:{text}\n" for number, text in batch).encode())
    if json:
        terminal.show_json(collected)
    if not found:
        raise typer.Exit(1)
