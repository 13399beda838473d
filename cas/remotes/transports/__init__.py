"""Folders and buckets."""

from cas.remotes.transports.interface import S3_SCHEME, Transport


def connect(url: str, patient: bool = True) -> Transport:
    """Unless it is `patient`, it soon gives up on a server that does not answer."""
    if url.startswith(S3_SCHEME):
        from cas.remotes.transports.s3 import open_bucket

        return open_bucket(url, patient)
    from cas.remotes.transports.folder import FolderTransport

    return FolderTransport(url)
