"""A git-like content-addressed store for machine-learning data. Start with `cas.open()`."""

import importlib
from typing import TYPE_CHECKING

from cas.errors import CasError
from cas.repository import Repository, clone, fingerprint, init, open
from cas.support.reporting import Reporter
from cas.version import __version__

__all__ = ["CasError", "Reporter", "Repository", "__version__", "clone", "fingerprint", "init", "open"]

if TYPE_CHECKING:
    from cas.results import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """The result types are imported when one is first asked for, to keep start-up short."""
        if name[:1].isupper() and name in (results := importlib.import_module("cas.results")).__all__:
            return getattr(results, name)
        raise AttributeError(f"module 'cas' has no attribute {name!r}")
