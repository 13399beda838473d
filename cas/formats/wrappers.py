"""The names that `torch.compile` and DataParallel put into a state dict."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

_COMPILED, _PARALLEL = "_orig_mod", "module."


def unwrapped(state: Mapping[str, T]) -> dict[str, T]:
    """It does not say what was a wrapper, so `module` goes only if every name begins with it."""
    names = [".".join(part for part in name.split(".") if part != _COMPILED) for name in state]
    while names and all(name.startswith(_PARALLEL) for name in names):
        names = [name.removeprefix(_PARALLEL) for name in names]
    return dict(zip(names, state.values(), strict=True)) if len(set(names)) == len(names) else dict(state)
