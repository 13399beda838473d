"""How the library tells its caller what is going on. It never prints."""


class Reporter:
    """Ignores everything. Subclass it to show messages or progress."""

    def notice(self, message: str) -> None:
        """Something that the user should know now, such as whom a command is waiting for."""

    def progress(self, label: str, done: int, total: int | None) -> None:
        """`done` of `total` units of the work called `label` are finished."""
