"""Someone else's command runs only once it has been shown, and agreed to."""

import shlex
from collections.abc import Callable
from typing import NamedTuple

from cas.errors import CasError
from cas.graph import events
from cas.graph.events import WasBuilt
from cas.project.steps import Recorded
from cas.store.stamp import current_user
from cas.store.store import Store


class Proposal(NamedTuple):
    ref: str
    author: str
    command: list[str]
    variables: list[str]
    """Those of yours that it would get, secrets among them."""

    def __str__(self) -> str:
        given = f" (it gets ${', $'.join(self.variables)})" if self.variables else ""
        return f"{self.ref} is {self.author}'s command{given}: {shlex.join(self.command)}"


Consent = bool | Callable[[Proposal], bool]


class NoConsentError(CasError):
    """Someone else's command would have run."""


def require(store: Store, step: Recorded, consent: Consent) -> None:
    if step.derivation.built_in:
        return
    with store.read() as txn:
        author = step.recipe.author if step.recipe else events.of(txn, step.build, WasBuilt)[-1].by.user
    if author == current_user():
        return
    options = step.recipe.options if step.recipe else {}
    command = (step.recipe and step.recipe.command) or step.derivation.config["command"]
    proposal = Proposal(step.ref, author, command, [*options.get("env", ()), *options.get("secrets", ())])
    if consent is True:
        store.reporter.notice(str(proposal))
    elif not (consent and consent(proposal)):
        raise NoConsentError(f"{proposal}", "nothing of it has run; if you trust it, give --yes")
