"""What a failed request means. obstore has few classes of error, so this reads their text."""

import re
from typing import NamedTuple

RETRIES, FEW_RETRIES = 15, 2
_AGAIN = "run the command again later: it goes on where it stopped"
_TRUST = "name the file of its authority in REQUESTS_CA_BUNDLE, or for S3 in AWS_CA_BUNDLE"
_PASSING_STATUSES = {408, 409, 429, 500, 502, 503, 504}
# S3 sends these with the status 400, or even 200.
_PASSING_CODES = {"RequestTimeout", "IncompleteBody", "SlowDown", "InternalError", "Throttling", "ThrottlingException"}


class Failure(NamedTuple):
    cause: str
    hint: str
    retries: int = 0
    """How often the request is worth repeating."""


def is_panic(error: BaseException) -> bool:
    """Rust's is no Exception, and its class cannot be imported."""
    return type(error).__name__ == "PanicException"


def diagnose(error: BaseException, action: str, settings_hint: str) -> Failure:
    """No cause quotes a request's URL, which can hold a signature."""
    if is_panic(error):
        return Failure("a setting cannot be put into a request", settings_hint)
    text, _, detail = str(error).partition("\n\nDebug source")
    server = _found(r"https?://(?:[^/\s@]*@)?([^/\s?]+)", text) or "the server"
    if "CaUsedAsEndEntity" in detail:
        return Failure(
            f"the certificate of {server} is that of an authority, and cannot be a server's own",
            f"give the server a certificate with CA:FALSE, and {_TRUST}",
        )
    if flaw := _found(r"InvalidCertificate\(\s*(\w+)", detail):
        return Failure(f"the certificate of {server} is not trusted: {flaw}", _TRUST)
    if "InvalidMessage" in detail:
        return Failure(f"{server} does not speak TLS", "begin the endpoint with http://, or give its TLS port")
    if "BareRedirect" in detail:
        return Failure(f"{server} says that the bucket is elsewhere", settings_hint)
    code, message = (_found(f"<{tag}>([^<\n]*)", text) for tag in ("Code", "Message"))
    status = _found(r"status code: (\d+[^:\n]*)", text)
    is_unanswered = not status and bool(re.search(r"HttpError|reqwest::Error", detail))
    if is_unanswered:
        reason = (
            "timed out" if "Timeout" in detail or "TimedOut" in detail else _found(r'(?:message|error): "(.*)"', detail)
        )
        cause = f"no answer from {server}: {reason or 'the connection was lost'}"
    else:
        summary = re.sub(r"^Generic \w+ error: |\?\S+", "", text.strip().partition("\n")[0])
        cause = ": ".join(filter(None, (code, message))) or status or summary
    is_passing = is_unanswered or int(status[:3] or 0) in _PASSING_STATUSES or code in _PASSING_CODES
    if "token request" in text:  # most often there are no credentials, and no service that gives any
        return Failure(f"cannot get credentials: {cause}", settings_hint, FEW_RETRIES if is_passing else 0)
    if is_passing:
        return Failure(cause, f"check the network and the endpoint, or {_AGAIN}" if is_unanswered else _AGAIN, RETRIES)
    if status.startswith("403"):
        return Failure(cause, f"this needs the right to {action}; {settings_hint}")
    return Failure(cause, settings_hint)


def _found(pattern: str, text: str) -> str:
    return match[1].strip() if (match := re.search(pattern, text)) else ""
