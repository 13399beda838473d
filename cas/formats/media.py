"""Which files are pictures, sounds or films."""

import os

IMAGES = frozenset(".png .jpg .jpeg .jfif .gif .bmp .tif .tiff .webp .avif .ppm .pgm .pbm .jp2 .ico".split())  # noqa: SIM905
SOUNDS = frozenset(".wav .flac .mp3 .ogg .oga .opus .m4a .aac .aif .aiff .au .sph .wma".split())  # noqa: SIM905
MEDIA = IMAGES | SOUNDS | frozenset(".mp4 .mov .mkv .avi .webm .mpg .heic .dcm".split())  # noqa: SIM905


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def is_media(name: str) -> bool:
    return suffix_of(name) in MEDIA


def suffix_for(data: bytes) -> str:
    """By its first bytes; empty if it is no media."""
    import filetype

    suffix = f".{filetype.guess_extension(data[:8192])}" if data else ""
    return suffix if suffix in MEDIA else ""
