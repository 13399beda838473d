"""The `cas` command: finds the subcommand, and turns errors into messages and exit codes."""

import atexit
import errno
import gc
import inspect
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Annotated, Any, NoReturn, get_args

import typer
from typer.core import TyperGroup
from typer.models import ArgumentInfo

from cas.cli import common, terminal
from cas.cli.registry import NAMES, module_of
from cas.errors import CasError, UsageError
from cas.version import __version__

# What users of git and DVC will try.
_ELSEWHERE = {
    "commit": "there is no staging: `cas add FILE -m TEXT` makes the version",
    "untrack": "cas track --stop PATH",
    "fetch": "cas pull",
}


def _spelled_out(words: list[str]) -> list[str]:
    """typer has no options whose value may be left out, as in git's `--short[=N]` and our `--remote [REMOTE]`."""
    end = words.index("--") if "--" in words else len(words)
    spelled = []
    for word, following in zip(words[:end], [*words[1:], "-"], strict=False):
        if word.startswith("--short="):
            spelled += ["--short", word.replace("short", "digits", 1)]
        elif word == "--dedupe" and following not in ("exact", "near"):
            spelled.append("--dedupe=exact")
        elif word == "--sample" and words[0] == "show" and following.isdecimal() and len(words[1:]) > 2:
            spelled += [word, "-n"]
        else:
            spelled.append("--remote=" if word == "--remote" and following.startswith("-") else word)
    return spelled + words[end:]


def _brief_help(name: str | None) -> str:
    from cas.cli import manual

    return manual.as_text(manual.page_of(app, name, brief=True), brief=True).rstrip()


def _parse_once(command: Any, ctx: Any, words: list[str]) -> Any:
    _refuse_repeats(command, ctx, words)
    return type(command).parse_args(command, ctx, words)


def _refuse_repeats(command: Any, ctx: Any, words: list[str]) -> None:
    """typer would let the last of two values win, and drop the other without a word."""
    given = [] if ctx.resilient_parsing else command.make_parser(ctx).parse_args(list(words))[2]
    for option in given:
        if option.param_type_name == "option" and not (option.multiple or option.is_flag) and given.count(option) > 1:
            raise UsageError(f"{option.opts[0]} takes one value, and is given twice")


class LazyGroup(TyperGroup):
    """Imports only the command that runs. A command's module has a function `run`, or a Typer `app`."""

    def list_commands(self, ctx: Any) -> list[str]:
        return NAMES

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in NAMES:
            self.commands = dict.fromkeys(NAMES)  # type: ignore[assignment]  # for "did you mean"
            return None
        app = getattr(module := module_of(cmd_name), "app", None)
        if app is None:
            app = typer.Typer(add_completion=False)
            app.command(cmd_name)(module.run)
        command: Any = typer.main.get_command(app)
        command.name = cmd_name
        for each in (command, *getattr(command, "commands", {}).values()):
            each.get_help = lambda _: _brief_help(cmd_name)
            each.parse_args = partial(_parse_once, each)
        return command

    def parse_args(self, ctx: Any, args: list[str]) -> Any:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)

    def get_help(self, ctx: Any) -> str:
        return _brief_help(None)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in _ELSEWHERE and not ctx.resilient_parsing:
            raise UsageError(f"there is no command {args[0]!r}", _ELSEWHERE[args[0]])
        return super().resolve_command(ctx, _spelled_out(args))

    def invoke(self, ctx: Any) -> Any:
        with _ending_quietly():
            return super().invoke(ctx)


@contextmanager
def _ending_quietly() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # `| head`; typer would exit with 1, which is our negative answer
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(128 + signal.SIGPIPE) from None
    except KeyboardInterrupt:
        raise typer.Exit(128 + signal.SIGINT) from None


app = typer.Typer(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        terminal.show(f"cas {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    folder: Annotated[str | None, typer.Option("-C", metavar="DIR", help="Run as if started in DIR.")] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A git-like content-addressed store for machine-learning data."""
    if folder:
        os.chdir(folder)


def _plain_call(arguments: list[str]) -> Callable[[], object] | None:
    """To parse anything, typer imports pydantic, which doubles the time of a look-up. Names alone need no parsing."""
    if not arguments or arguments[0] not in NAMES or any(word.startswith("-") for word in arguments):
        return None
    if (command := getattr(module_of(arguments[0]), "run", None)) is None:
        return None
    given: dict[str, object] = {}
    words = arguments[1:]
    for name, parameter in inspect.signature(command).parameters.items():
        sort, *hints = get_args(parameter.annotation)
        if words and any(isinstance(hint, ArgumentInfo) for hint in hints):
            if sort not in (str, str | None, list[str], list[str] | None):
                return None
            given[name], words = (words[0], words[1:]) if sort in (str, str | None) else (words, [])
        elif parameter.default is parameter.empty:
            return None
    return None if words else partial(command, **given)


def _dispatch(arguments: list[str]) -> object:
    if (call := _plain_call(arguments)) is None:
        return typer.main.get_command(app).main(arguments, "cas", standalone_mode=False)
    with _ending_quietly():
        return call()


def run(arguments: list[str]) -> int:
    if not arguments and "_CAS_COMPLETE" not in os.environ:
        terminal.show(*_brief_help(None).split("\n"))
        return UsageError.exit_code
    try:
        try:
            status = _dispatch(arguments)
        finally:
            terminal.stop_progress()
            common.show_notes()
        return status if isinstance(status, int) else 0
    except typer.Exit as ending:
        return ending.exit_code
    except CasError as error:
        return terminal.fail(error)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        path = context.command_path if context else "cas"
        hint = f"{path} --help"
        if path in ("cas derive", "cas judge") and "--" not in arguments:
            hint = f"put `--` ahead of the command to run; see {hint}"
        return terminal.fail(UsageError(error.format_message(), hint))
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, (str, bytes)) else ""
        advice = "`cas gc` shows what can be freed" if error.errno in (errno.ENOSPC, errno.EDQUOT) else None
        return terminal.fail(CasError(f"{place}{error.strerror or error}", advice))
    except MemoryError:
        return terminal.fail(CasError("out of memory"))


def _leave(ending: list[int]) -> None:
    """Spares the 10 ms in which Python takes every module apart."""
    for status in ending:
        with suppress(OSError, ValueError, AttributeError):  # then Python's own ending reports it
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so that drafts are removed
    common.users_environment.update(os.environ)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy would start a spinning thread per core
    gc.freeze()  # what was imported stays, and need not be scanned again

    ending: list[int] = []
    atexit.register(_leave, ending)  # first, so that it runs last
    ending.append(run(sys.argv[1:]))
    sys.exit(ending[0])
