"""The times that `REF@{...}` takes."""

import contextlib
import re
from datetime import date, datetime, time, timedelta

from cas.errors import UsageError
from cas.store.stamp import now

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_BY_LETTER = {unit[0]: seconds for unit, seconds in _SECONDS.items()}


def parse_moment(text: str) -> datetime:
    """A time with no zone is local, as in git. A day stands for its end."""
    words = {"now": "0 days ago", "yesterday": "1 day ago"}.get(text := text.strip(), text)
    with contextlib.suppress(ValueError, OverflowError):
        if match := re.fullmatch(rf"(\d+)[ .]({'|'.join(_SECONDS)})s?[ .]ago", words):
            return now() - timedelta(seconds=int(match[1]) * _SECONDS[match[2]])
        if re.fullmatch(r"\d{4}-\d\d-\d\d", words):
            return datetime.combine(date.fromisoformat(words), time.max).astimezone()
        return datetime.fromisoformat(re.sub(" ?UTC$", "Z", words)).astimezone()
    raise UsageError(
        f"{text!r} is neither a number nor a time",
        "write @{2}, @{2027-01-31}, @{2027-01-31 14:30}, @{2027-01-31T14:30:00Z}, @{yesterday} or @{3 days ago}",
    )


def parse_duration(given: timedelta | str, flag: str) -> timedelta:
    if isinstance(given, str):
        if not (match := re.fullmatch(r"(\d{1,4}(?:\.\d+)?)([smhdw])|0", given)):
            raise UsageError(f"{given!r} is not a duration", f"{flag} 14d; the units are s, m, h, d and w")
        given = timedelta(seconds=float(match[1]) * _BY_LETTER[match[2]] if match[1] else 0)
    if given < timedelta(0):
        raise UsageError(f"{flag} must not be negative")
    return given
