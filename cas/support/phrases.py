"""Counts and lists, as messages give them."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def and_more(count: int) -> str:
    return f" and {count:,} more" if count > 0 else ""


def first_few(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + and_more(len(names) - most)
