"""Everything that reaches the screen. Results go to stdout, talk to stderr, and users' text stays text."""

import json
import math
import sys
import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TextIO

from cas.errors import CasError
from cas.support.reporting import Reporter

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_PROGRESS_AFTER_SECONDS = 0.3
# rich takes a millisecond a row.
_MOST_RICH_ROWS = 100
_SCALARS = {str, int, float, bool, type(None)}
# Joiners shape Indic and Arabic text and emoji, and control nothing.
_HARMLESS = "\u200c\u200d\u00a0\u3000"


def safe(text: object) -> str:
    """One line with no control codes, bidirectional overrides or undecodable bytes."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _HARMLESS else c.encode("unicode_escape").decode() for c in text)


def write(data: bytes) -> None:
    """Stored bytes. A terminal gets them with its control codes spelled out; anything else as they are."""
    if sys.stdout.isatty():
        stop_progress()
        reporter.is_writing_to_terminal = True  # a bar would be drawn over the results
        lines = data.decode(errors="backslashreplace").split("\n")
        data = "\n".join("\t".join(map(safe, line.split("\t"))) for line in lines).encode()
    rest = memoryview(data)
    while rest:  # under PYTHONUNBUFFERED one write may take only part
        rest = rest[sys.stdout.buffer.write(rest) :]


class Stdout:
    """`write`, for code that expects a binary file."""

    closed = False

    def write(self, data: bytes) -> int:
        write(bytes(data))
        return len(data)

    def flush(self) -> None:
        sys.stdout.buffer.flush()


def show(*lines: str) -> None:
    stop_progress()
    write("".join(f"{safe(line)}\n" for line in lines).encode())
    sys.stdout.buffer.flush()


def page(text: str) -> None:
    """Text of our own, through the user's pager on a terminal."""
    if sys.stdout.isatty():
        import pydoc

        pydoc.pager(text)
    else:
        write(text.encode())


def say(message: str) -> None:
    stop_progress()
    print(safe(message), file=sys.stderr)


def warn(message: str) -> None:
    say(f"warning: {message}")


def fail(error: CasError) -> int:
    say(f"{'fatal' if error.exit_code == CasError.exit_code else 'error'}: {error.message}")
    if error.hint:
        say(f"hint: {error.hint}")
    return error.exit_code


def plain(value: Any) -> Any:
    """Results of the API, as JSON values."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "__dataclass_fields__"):
        value = vars(value)
    if not isinstance(value, (dict, list, tuple)):
        return value
    if _SCALARS.issuperset(map(type, value.values() if isinstance(value, dict) else value)):
        return value if isinstance(value, dict) else list(value)
    return {key: plain(item) for key, item in value.items()} if isinstance(value, dict) else list(map(plain, value))


def show_json(value: Any) -> None:
    """ASCII only, and so safe on any terminal; on one line unless a person is reading."""
    stop_progress()
    write(json.dumps(plain(value), indent=2 if sys.stdout.isatty() else None).encode() + b"\n")


def agrees(question: str, *context: str) -> bool:
    """Nobody does, away from a terminal."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    for line in (*context, f"{question} [y/N]"):
        say(line)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned under a header on a terminal; otherwise a line per row, with tabs between the cells."""
    columns = [["-" if cell is None else str(cell) for cell in column] for column in zip(*rows, strict=True)]
    cells = list(zip(*(each if "".join(each).isprintable() else map(safe, each) for each in columns), strict=True))
    stop_progress()
    if not sys.stdout.isatty():
        write("\n".join([*map("\t".join, cells), ""]).encode())
    elif len(cells) > _MOST_RICH_ROWS:
        widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
        show(*("  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *cells)))
    elif cells:
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        table = Table(*(Column(Text(safe(title)), overflow="fold") for title in header), box=None, pad_edge=False)
        for row in cells:
            table.add_row(*map(Text, row))
        Console().print(table)


Outline = tuple[str, list["Outline"]]


def show_outline(outline: Outline) -> None:
    """A tree on a terminal; otherwise indented lines."""
    if not sys.stdout.isatty():

        def lines(node: Outline, indent: str) -> list[str]:
            return [indent + node[0], *(line for child in node[1] for line in lines(child, indent + "  "))]

        show(*lines(outline, ""))
        return
    from rich.console import Console
    from rich.text import Text
    from rich.tree import Tree

    def tree(node: Outline) -> Tree:
        branch = Tree(Text(safe(node[0]), "bold" if node is outline else ""), guide_style="dim")
        branch.children = list(map(tree, node[1]))
        return branch

    stop_progress()
    Console().print(tree(outline))


def size(count: int | None) -> str:
    if count is None:
        return "-"
    if count < 1024:
        return f"{count} B"
    scale = min((count.bit_length() - 1) // 10, 4)
    return f"{count / 1024**scale:.1f} {'KMGT'[scale - 1]}iB"


@lru_cache(1)
def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty()


def when(time: str) -> str:
    """Minutes are enough for a person; a program gets all of it."""
    return time[:16].replace("T", " ") + " UTC" if _is_terminal(sys.stdout) else time


def value(given: Any) -> str:
    """A text as it is, and anything else as JSON."""
    return given if isinstance(given, str) and given else json.dumps(given, ensure_ascii=False)


def assignments(values: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def short(id: str) -> str:
    return id[:12]


class _TerminalReporter(Reporter):
    def __init__(self) -> None:
        self._since: float | None = None
        self.is_writing_to_terminal = False
        self._bar: tuple[Progress, TaskID] | None = None

    def notice(self, message: str) -> None:
        say(message)

    def progress(self, label: str, done: int, total: int | None) -> None:
        self._since = self._since or time.monotonic()
        if self._bar is None and time.monotonic() - self._since > _PROGRESS_AFTER_SECONDS:
            if not sys.stderr.isatty() or self.is_writing_to_terminal:
                self._since = math.inf
                return
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar = bar, bar.add_task(label)
            bar.start()
        if self._bar is not None:
            self._bar[0].update(self._bar[1], description=label, completed=done, total=total)

    def stop(self) -> None:
        if self._bar is not None:
            self._bar[0].stop()
        self._bar = self._since = None


reporter = _TerminalReporter()
stop_progress = reporter.stop
