"""It sends only what the remote lacks, and no row that the refs do not need. They do need their earlier versions and
their inputs, unless --shallow is given. Sending test rows is logged. Erasures always go, ahead of the refs.

A ref that has moved on both sides is refused, and the others go. If salts or assignments conflict, nothing goes.
After an interruption, the same command goes on where it stopped.

$ cas push
$ cas push origin count --shallow --dry-run
"""

from functools import partial

from cas.cli.common import Json, Purpose, repository
from cas.cli.erasures import ask
from cas.cli.exchanging import DryRun, Force, Shallow, Words, Yes, remote_and_refs, report


def run(
    words: Words = None,
    force: Force = False,
    shallow: Shallow = False,
    dry_run: DryRun = False,
    purpose: Purpose = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Send refs to a remote, with their history, inputs, splits, labels and verdicts."""
    store = repository()
    push = partial(store.push, force=force, shallow=shallow, dry_run=dry_run, purpose=purpose, consent=yes or ask)
    report("push", partial(push, *remote_and_refs(store, words)), json)
