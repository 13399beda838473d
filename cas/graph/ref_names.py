"""Which ref a user means by a name or a pattern, and the name by which that user finds a version."""

import unicodedata
from collections.abc import Callable

from cas.graph import owners, refs
from cas.graph.refs import MAX_NAME_BYTES, ROOTS, SPLITS, TAGS, Version
from cas.store.catalogue.transaction import Transaction
from cas.store.stamp import current_user


def lookup(txn: Transaction, name: str, *, removed_too: bool = False) -> Version | None:
    """The last version of a ref whose prefix may be left out.

    The user's own USER/NAME comes first, and OWNER/NAME finds the one that it hides.
    """
    name = unicodedata.normalize("NFC", name)
    if len(name.encode(errors="surrogatepass")) > MAX_NAME_BYTES + len(SPLITS) or "\0" in name:
        return None
    last = refs.newest if removed_too else refs.current
    candidates = (_own(txn, name, last), ROOTS + name, TAGS + name, SPLITS + name, name, "refs/" + name)
    if found := next(filter(None, (last(txn, ref) for ref in candidates if ref)), None):
        return found
    owner, _, rest = name.partition("/")
    hidden = last(txn, ROOTS + rest) if rest else None
    return hidden if hidden and refs.folder_of(hidden.user) == owner and _own(txn, rest, last) else None


def _own(txn: Transaction, name: str, last: Callable[[Transaction, str], Version | None] = refs.current) -> str | None:
    """The ref that this user got in place of a colleague's. One that is merely in a folder of their name is not."""
    ref = f"{ROOTS}{refs.folder_of(current_user())}/{name}"
    return ref if refs.is_aside(txn, ref) and last(txn, ref) else None


def ref_to_move(txn: Transaction, name: str, is_default: bool) -> str:
    """The root that a command moves. A default name never moves a colleague's, and becomes USER/NAME."""
    ref = refs.root_ref(name)
    if own := _own(txn, refs.short_name(ref)):
        return own
    if is_default and (old := refs.current(txn, ref)) and owners.is_colleague(txn, old.user):
        return refs.root_ref(f"{refs.folder_of(current_user())}/{refs.short_name(ref)}")
    return ref


def visible_name(txn: Transaction, version: Version) -> str:
    """The name by which this user finds its ref."""
    if not (version.ref.startswith(ROOTS) and _own(txn, version.name)):
        return version.name
    return f"{refs.folder_of((refs.newest(txn, version.ref) or version).user)}/{version.name}"


def label(txn: Transaction, version: Version) -> str:
    """The NAME of a version: `data` for the newest, else `data@{N}`."""
    age = refs.next_number(txn, version.ref) - 1 - version.number
    return visible_name(txn, version) + (f"@{{{age}}}" if age else "")


def is_pattern(name: str) -> bool:
    return not set(name).isdisjoint("*?[")


def fitting(txn: Transaction, name: str) -> list[Version] | None:
    """The refs and tags that fit a pattern. None if it is no pattern, or is itself a ref's name."""
    if not is_pattern(name) or lookup(txn, name):
        return None
    from fnmatch import fnmatchcase

    return [version for version in refs.all_named_by_users(txn) if fnmatchcase(version.name, name)]
