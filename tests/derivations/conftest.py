import os
import socket
import sys
import threading
from pathlib import Path

import pytest


@pytest.fixture
def away(project, monkeypatch):
    """A folder outside the project. `python` is ours, and programs in `away/bin` are on the path."""
    folder = project.parent / "away"
    (folder / "bin").mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{folder}/bin:{Path(sys.executable).parent}:/usr/bin:/bin")
    monkeypatch.setenv("HOME", str(project.parent / "home"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    for name in [name for name in os.environ if name.startswith(("HF_", "XDG_"))]:
        monkeypatch.delenv(name)
    return folder


@pytest.fixture
def server():
    """The port of one that tells each caller how many there have been."""

    def serve():
        for count in range(1, 100):
            try:
                caller, _ = listening.accept()
            except OSError:
                return
            with caller:
                caller.sendall(b"%d" % count)

    with socket.create_server(("127.0.0.1", 0)) as listening:
        threading.Thread(target=serve, daemon=True).start()
        yield listening.getsockname()[1]
        listening.shutdown(socket.SHUT_RDWR)
