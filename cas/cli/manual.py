"""Manual pages, made from the command line itself. `python -m tests.write_manual` writes them all.

In a command's docstring, a paragraph of lines that begin with `$ ` holds examples, and one that begins with `Exit 1: `
gives that exit code a meaning.
"""

import re
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import typer

from cas.cli.registry import COMMANDS, FIRST, NAMES, module_of
from cas.errors import UsageError
from cas.version import RELEASE_DATE, __version__

_WIDTH, _TERM_WIDTH = 78, 26
_NEGATIVE = "Exit 1: "
_OVERVIEW = """cas names data by its content, locks examples into train, dev and test, caches the steps that are run on
them, and frees space without costing anyone their work. The store is the nearest folder `.cas` upward from here.

A NAME is a ref, `REF@{N}` for the version N before its newest, `REF@{TIME}` for the one that was current then, an id,
or a unique prefix of an id with at least 4 digits. A dataset may be followed by `:train`, `:dev` or `:test`, a step by
`:OUTPUT`, and a folder or an output by the path of any file or subfolder in it.

Results go to standard output, and everything else to standard error. A command that makes an object prints its id.

$ cas add questions.jsonl
$ cas split questions
$ cas export questions:train -o train.jsonl
$ cas describe questions
$ cas gc

Exit 1: a negative answer, from the commands whose pages list it.
"""
_ENVIRONMENT = {
    "CAS_DIR": "The store's folder, in place of the nearest `.cas`.",
    "CAS_USER": "Who is recorded as acting; by default the login name.",
    "AWS_PROFILE, AWS_REGION, AWS_ENDPOINT_URL": "These and the other AWS settings apply to S3 remotes.",
}


class Entry(NamedTuple):
    term: str
    text: str


class Code(NamedTuple):
    lines: list[str]


class Page(NamedTuple):
    name: str
    sections: dict[str, list[str | Entry | Code]]


def page_of(app: typer.Typer, name: str | None, brief: bool = False) -> Page:
    root: Any = typer.main.get_command(app)
    if name is not None and name not in NAMES:
        raise UsageError(f"there is no command {name!r}", "cas help")
    command = root if name is None else root.get_command(None, name)
    text = _OVERVIEW if name is None else module_of(name).__doc__ or ""
    paragraphs, title = text.strip().split("\n\n"), "-".join(filter(None, ["cas", name]))
    summary = command.help.partition(". ")[0].rstrip(".")
    parts = {f"cas {name} {sub}": each for sub, each in getattr(command, "commands", {}).items()} if name else {}
    sections: dict[str, list[str | Entry | Code]] = {
        "NAME": [f"{title} - {summary[0].lower()}{summary[1:]}"],
        "SYNOPSIS": [Code([_synopsis(*part) for part in (parts or {f"cas {name or ''}": command}).items()])],
        "DESCRIPTION": [command.help, *(p for p in paragraphs if not p.startswith(("$ ", _NEGATIVE)))],
    }
    for line, part in parts.items():
        sections[line.upper()] = [part.help, *(entry for _, entry in _parameters(part))]
    for heading, entry in () if parts else _parameters(command):
        sections.setdefault(heading, []).append(entry)
    for panel, names in () if name else ({"First commands": FIRST} if brief else COMMANDS).items():
        sections[panel.upper()] = [Entry(each, root.get_command(None, each).help) for each in names]
    if brief and name is None:
        others = {panel: [each for each in names if each not in FIRST] for panel, names in COMMANDS.items()}
        sections["OTHER COMMANDS"] = [Entry(panel, ", ".join(names)) for panel, names in others.items()]
    if name is None:
        sections["ENVIRONMENT"] = [Entry(*item) for item in _ENVIRONMENT.items()]
    sections["EXAMPLES"] = [Code([line[2:] for p in paragraphs if p.startswith("$ ") for line in p.splitlines()])]
    negative = [p.removeprefix(_NEGATIVE) for p in paragraphs if p.startswith(_NEGATIVE)]
    sections["EXIT STATUS"] = [
        Entry("0", "Done."),
        *(Entry("1", meaning[0].upper() + meaning[1:]) for meaning in negative),
        Entry("128", "A fatal error. Its message names the cause."),
        Entry("129", "Wrong usage."),
        *([] if name else [Entry("130, 141", "Ctrl-C; a closed pipe.")]),
    ]
    sections["SEE ALSO"] = ["`cas`(1)" if name else "`cas help COMMAND`, or `man cas-COMMAND`."]
    return Page(title, sections)


def _synopsis(line: str, command: Any) -> str:
    words = [line.strip(), *(["[OPTIONS]"] if any(p.param_type_name == "option" for p in command.params) else [])]
    words += [_term(p) for p in command.params if p.param_type_name == "option" and p.required]
    words += [p.metavar for p in command.params if p.param_type_name == "argument"]
    return " ".join([*words, "COMMAND [ARGS]..."] if hasattr(command, "commands") else words)


def _term(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar)
    return str(parameter.get_help_record(typer.Context(typer.core.TyperCommand("cas")))[0])


def _parameters(command: Any) -> Iterator[tuple[str, Entry]]:
    for parameter in sorted(command.params, key=lambda parameter: parameter.param_type_name):
        heading = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name}s"
        has_default = parameter.default not in (None, False, "-") and not callable(parameter.default)
        default = f" The default is {parameter.default}." if has_default else ""
        yield heading.upper(), Entry(_term(parameter), parameter.help + default)


def _wrapped(text: str, indent: int) -> list[str]:
    lines = textwrap.wrap(" ".join(text.split()), _WIDTH - indent, break_on_hyphens=False, break_long_words=False)
    return [" " * indent + line for line in lines]


def as_text(page: Page, brief: bool = False) -> str:
    lines = []
    for heading, blocks in page.sections.items():
        if brief and heading in ("NAME", "ENVIRONMENT", "EXIT STATUS", "SEE ALSO"):
            continue
        lines += ["", heading]
        for index, block in enumerate(blocks[:1] if brief and heading == "DESCRIPTION" else blocks):
            if isinstance(block, Code):
                lines += [f"  {line}" for line in block.lines]
            elif isinstance(block, Entry):
                term, (first, *rest) = f"  {block.term}", _wrapped(block.text, _TERM_WIDTH)
                lines += [term + first[len(term) :], *rest] if len(term) < _TERM_WIDTH - 1 else [term, first, *rest]
            else:
                lines += [""] * (index > 0) + _wrapped(block, 2)
    if brief:
        lines += ["", f"`cas help {page.name.partition('-')[2] or 'COMMAND'}` tells more."]
    return "\n".join(lines[1:]) + "\n"


def _escaped(text: str) -> str:
    """Hyphens and quotes stay ASCII, so that they can be pasted."""
    return text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq").replace("^", r"\(ha")


def _prose(text: str) -> list[str]:
    marked = re.sub("`(.*?)`", r"\\fB\1\\fR", _escaped(" ".join(text.split())))
    return [r"\&" * line.startswith(".") + line for line in _wrapped(marked, 0)]


def as_roff(page: Page) -> str:
    lines = [f'.TH {page.name.upper()} 1 {RELEASE_DATE} "cas {__version__}" "cas manual"', ".nh", ".ad l"]
    for heading, blocks in page.sections.items():
        lines.append(f".SH {heading}")
        for index, block in enumerate(blocks):
            if isinstance(block, Entry):
                lines += [".TP", rf"\fB{_escaped(block.term)}\fR", *_prose(block.text)]
            else:
                lines += [".PP"] * (index > 0)
                lines += [".nf", *map(_escaped, block.lines), ".fi"] if isinstance(block, Code) else _prose(block)
    return "\n".join(lines) + "\n"


def all_pages(app: typer.Typer) -> dict[str, str]:
    """By file name."""
    pages = (page_of(app, name) for name in [None, *NAMES])
    return {f"{page.name}.1": as_roff(page) for page in pages}
