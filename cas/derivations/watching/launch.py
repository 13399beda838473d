"""Running a command under the supervisor."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

_BOOT = "import sys; sys.path.append(sys.argv[1]); from agent.supervisor import main; main(*sys.argv[2:])"
_FIRST_LOOK_SECONDS = 10


def supervised(log_path: Path, role: str, program: str, words: Sequence[str]) -> list[str]:
    """The command that runs `program` with these words."""
    return [sys.executable, "-I", "-S", "-c", _BOOT, os.path.dirname(__file__), str(log_path), role, program, *words]


def run(
    words: Sequence[str], folder: Path, variables: Mapping[str, str], log_path: Path, look: Callable[[], None]
) -> int:
    """Gives its status, as `subprocess` does. `look` is called now and then, ever more rarely."""
    # Its stdout goes to our stderr: ours is for the id.
    command = supervised(log_path, "step", words[0], words)
    process = subprocess.Popen(command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=2)
    try:
        ended, seconds = threading.Event(), _FIRST_LOOK_SECONDS
        # With a timeout, `Popen.wait` polls, and so is up to 50 ms late.
        threading.Thread(target=lambda: (process.wait(), ended.set()), daemon=True).start()  # type: ignore[func-returns-value]
        while not ended.wait(seconds):
            look()
            seconds *= 4
        return process.wait()
    except BaseException as error:
        _stop(process, signal.SIGINT if isinstance(error, KeyboardInterrupt) else signal.SIGTERM)
        raise


def _stop(process: "subprocess.Popen[bytes]", number: int) -> None:
    """The supervisor gives the step a while to save its state, unless it is told twice."""
    while True:
        try:
            process.send_signal(number)
            process.wait()
            return
        except (KeyboardInterrupt, SystemExit):
            continue
