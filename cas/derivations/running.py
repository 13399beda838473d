"""Running a command in its fresh folder, and deciding whether what it left there can be trusted."""

import fnmatch
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from cas.derivations.code import Code
from cas.derivations.step import Workspace
from cas.derivations.watching import launch
from cas.derivations.watching.activity import Activity
from cas.derivations.watching.agent import log
from cas.derivations.watching.missing import Missing
from cas.errors import CasError, CommandFailedError
from cas.support.paths import is_within
from cas.support.phrases import first_few

# Such as `*.csv` and `part-*`, and the ".csv" of `endswith`.
_PATTERN = re.compile(r"""(?<![\w./*-])(?:\./|\*\*/)?([\w.-]*\*\.\w+|\w[\w.-]+\*)(?![\w*])|["'](\.\w+)["']""")


def run_command(
    words: Sequence[str],
    space: Workspace,
    variables: Mapping[str, str],
    log_path: Path,
    code: Code,
    texts: Iterable[str],
    notice: Callable[[str], None],
) -> Activity:
    """`texts` are the step's words and code, and are read only if it lists its folder."""
    told: set[str] = set()

    def missing_in(activity: Activity) -> Missing:
        return Missing(activity, log_path.parent, space.folder, code.folder, list(space.outputs))

    def look() -> None:
        if paths := [path for path in missing_in(Activity(log_path, space.folder)).paths() if path not in told]:
            told.update(paths)
            notice(f"warning: {_complaint(paths)}; unless it makes its own, the step will be refused when it ends")

    start = log_path.stat().st_size
    status = launch.run(words, space.folder, variables, log_path, look)
    activity = Activity(log_path, space.folder, attempt_from=start)
    for program, cause in activity.now[log.CANNOT_RUN]:
        raise CommandFailedError(f"cannot run {program}: {cause}")
    missing = missing_in(activity)
    unlisted = missing.unlisted_at_top()
    made = [Path(path).name for path in activity.made if Path(path) not in space.outputs.values()]
    paths = missing.paths() + _sought(unlisted, texts, made)
    ending = f"exited with {status}" if status > 0 else f"was killed by signal {-status}"
    if paths:
        raise (CommandFailedError if status else CasError)(
            f"the command {ending}; {_complaint(paths)}" if status else _complaint(paths), _way_out(code, paths[0])
        )
    if status:
        unread = [
            f"its folder starts without {name}, so give the old one with --in" for name in missing.unread_outputs()
        ]
        raise CommandFailedError(
            f"the command {ending}", next(iter(unread), "it sees only runtime variables and --env")
        )
    activity.not_here_either = missing.not_here_either()
    if unlisted:
        notice(f"the step listed its folder, which holds only its inputs and code, and not {first_few(unlisted)}")
    for program, files in activity.now[log.LINGERED]:
        if any(is_within(file, str(output)) for file in files.split("\n") for output in space.outputs.values()):
            raise CasError(
                f"the command ended while {program} was still writing an output", "have it wait for what it starts"
            )
    if lingered := sorted({program for program, _ in activity.now[log.LINGERED]}):
        notice(f"warning: stopped {first_few(lingered)}, which the command left running")
    return activity


def _sought(unlisted: list[str], texts: Iterable[str], made: list[str]) -> list[str]:
    """Of the caller's files that a listing lacked, those that fit a pattern which was not for the step's own."""
    matches = (match for text in (texts if unlisted else ()) for match in _PATTERN.finditer(text))
    patterns = {match[1] or f"*{match[2]}" for match in matches}
    fitting = (fnmatch.filter(unlisted, pattern) for pattern in patterns if not fnmatch.filter(made, pattern))
    return sorted({name for names in fitting for name in names})


def _way_out(code: Code, path: str) -> str:
    word = shlex.quote(path)
    stored = f"--code {word}, or --in data={word} with {{data}} in the command"
    if code.is_private(Path(os.path.normpath(code.folder / path))):
        return f"if it holds secrets, give --untracked {word} or --secret VAR; it is stored and pushed with {stored}"
    return f"declare it with {stored}; or give --untracked {word}"


def _complaint(paths: list[str]) -> str:
    return f"the step looked for {first_few(paths)}, which your folder has and its fresh folder lacks"
