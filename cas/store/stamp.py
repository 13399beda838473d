"""Who is acting, where and when."""

import os
import pwd
from datetime import UTC, datetime
from functools import cache


@cache
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # containers often run as a uid without a name
        return f"uid-{uid}"


def current_user() -> str:
    return os.environ.get("CAS_USER") or user_name(os.getuid())


def now() -> datetime:
    return datetime.now(UTC)


def stamp() -> dict[str, str]:
    return {"user": current_user(), "host": os.uname().nodename, "time": now().isoformat(timespec="seconds")}
