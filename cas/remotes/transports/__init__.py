"""Folders and buckets."""

import importlib
from typing import TYPE_CHECKING

from cas.errors import missing_extra
from cas.remotes.transports.interface import Transport

if TYPE_CHECKING:
    from cas.remotes.transports.cloud import Cloud

# A scheme is also the name of the extra that it needs. Each class lies in a module of its name.
_CLOUDS = {"s3": "S3", "gs": "Google", "az": "Azure"}


def is_bucket(url: str) -> bool:
    return url.startswith(tuple(f"{scheme}://" for scheme in _CLOUDS))


def cloud_of(url: str) -> "type[Cloud]":
    name = _CLOUDS[scheme := url.partition("://")[0]]
    try:
        cloud: type[Cloud] = getattr(importlib.import_module(f"{__name__}.{name.lower()}"), name)
    except ImportError:
        raise missing_extra(name, scheme) from None
    return cloud


def connect(url: str, patient: bool = True) -> Transport:
    """Unless it is `patient`, it soon gives up on a server that does not answer."""
    if is_bucket(url):
        cloud_of(url)  # names the missing extra, ahead of the import that would fail
        from cas.remotes.transports.bucket import open_bucket

        return open_bucket(url, patient)
    from cas.remotes.transports.folder import FolderTransport

    return FolderTransport(url)
