"""A git-like content-addressed store for machine-learning data. Start with `cas.open()`."""

from cas.errors import CasError
from cas.repository import Repository, clone, fingerprint, init, open
from cas.support.reporting import Reporter
from cas.version import __version__

__all__ = ["CasError", "Reporter", "Repository", "__version__", "clone", "fingerprint", "init", "open"]
