"""One error class per cause. Each carries a one-line message and, if there is a way out, a hint."""

import shlex


class CasError(Exception):
    """The base of every error that cas raises on purpose."""

    exit_code = 128

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return self.message if self.hint is None else f"{self.message}\nhint: {self.hint}"


class UsageError(CasError):
    """The arguments contradict each other or make no sense."""

    exit_code = 129


class BadInputError(CasError):
    """A file, row or value cannot be stored as it is."""


class NotFoundError(CasError):
    """There is no such store, ref or object."""


class AmbiguousNameError(CasError):
    """A name fits more than one object."""


class ConflictError(CasError):
    """The request contradicts what the store already holds."""


class ErasedError(ConflictError):
    """What was erased would have come back."""


class DamagedError(CasError):
    """Stored bytes are missing or fail their checksum."""

    def __init__(self, message: str, hint: str | None = "cas fsck") -> None:
        super().__init__(message, hint)


class StoreError(CasError):
    """The store cannot be used: it is too new, locked, full or on an unsafe filesystem."""


class ReadOnlyError(StoreError):
    """This user may read the store but not write it."""


class CommandFailedError(CasError):
    """A step's command could not start, or exited with an error."""


def command(*words: object) -> str:
    """A cas command line that is safe to paste into a shell."""
    return shlex.join(["cas", *map(str, words)])


def missing_extra(feature: str, extra: str) -> CasError:
    return CasError(f"{feature} support is not installed", f"in cas's checkout, run: pip install '.[{extra}]'")
