from functools import partial

from cas.cli.common import Json, Purpose, repository
from cas.cli.exchanging import DryRun, Force, Shallow, Words, remote_and_refs, report


def run(
    words: Words = None,
    force: Force = False,
    shallow: Shallow = False,
    dry_run: DryRun = False,
    purpose: Purpose = None,
    json: Json = False,
) -> None:
    """Send refs to a remote, with their history, inputs, splits, labels and verdicts."""
    store = repository()
    push = partial(store.push, force=force, shallow=shallow, dry_run=dry_run, purpose=purpose)
    report("push", partial(push, *remote_and_refs(store, words)), json)
