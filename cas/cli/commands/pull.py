"""A ref that has moved on both sides is refused, and the others come. If salts or assignments conflict, nothing comes.
Access logs merge. Only an erasure removes anything here, and someone else's asks first.

A REF may also be an id, a version or a pile. Then only its bytes come, with the records of its history.

$ cas pull
$ cas pull origin questions --force
$ cas pull origin questions:train
"""

from functools import partial

from cas.cli.common import Json, repository
from cas.cli.erasures import ask
from cas.cli.exchanging import DryRun, Force, Shallow, Words, Yes, remote_and_refs, report


def run(
    words: Words = None,
    force: Force = False,
    shallow: Shallow = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Take refs from a remote, with all that they need. Everything is checked against its id."""
    store = repository()
    pull = partial(store.pull, force=force, shallow=shallow, dry_run=dry_run, consent=yes or ask)
    report("pull", partial(pull, *remote_and_refs(store, words, is_pull=True)), json)
