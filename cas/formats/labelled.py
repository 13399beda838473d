"""A folder for each label, as rows."""

from collections.abc import Generator

from cas.errors import UsageError, command
from cas.formats.blocks import Block, RowSource
from cas.formats.input import Input
from cas.formats.media import is_media
from cas.formats.objects import batched_blocks

FILE_FIELD, LABEL_FIELD = "file_name", "label"


def labelled_files(folder: Input) -> list[str]:
    """The media, if it has any; or else all files in its subfolders. Hidden ones are left out."""
    shown = [path for path in folder.files or () if "/." not in f"/{path}" and not path.startswith("__MACOSX/")]
    return list(filter(is_media, shown)) or [path for path in shown if "/" in path]


def labelled_row(path: str, file: object) -> dict[str, object]:
    return {FILE_FIELD: file, LABEL_FIELD: path.partition("/")[0]}


def label_source(folder: Input) -> RowSource:
    if folder.folder is None:
        raise UsageError(f"--label-folders takes a folder, and {folder.label} is none")
    paths = labelled_files(folder)
    for path in (path for path in paths if path.count("/") != 1):
        first = f"{folder.label.rstrip('/')}/{path.partition('/')[0]}"
        raise UsageError(
            f"{path} does not lie directly in a folder of {folder.label}, so its label is not clear",
            f"if that is one split: {command('add', first, '--label-folders')}"
            if "/" in path
            else "move it, or --exclude it",
        )

    def blocks() -> Generator[Block, None, None]:
        return batched_blocks(labelled_row(path, path) for path in paths)

    return RowSource(folder.label, blocks, folder, "row", "label folders")
