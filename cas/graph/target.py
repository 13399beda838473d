"""An object, together with the way in which the user named it."""

from typing import NamedTuple

from cas.graph.refs import Version


class Target(NamedTuple):
    id: str
    kind: str
    version: Version | None = None
    """The version of a ref through which it was named."""
    derivation: str | None = None
    output: str | None = None
    """The output of `derivation` that it is."""
