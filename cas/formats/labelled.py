"""A folder for each label, as rows."""

from collections.abc import Generator

from cas.errors import UsageError, command
from cas.formats.blocks import Block, RowSource
from cas.formats.input import Input
from cas.formats.media import is_media
from cas.formats.objects import batched_blocks

FILE_FIELD, LABEL_FIELD = "file_name", "label"
_MOST_BESIDE_EACH = 2  # a caption and a list of boxes, say


def labelled_files(folder: Input) -> list[str]:
    """The media, if it has any; or else all files in its subfolders. Hidden ones are left out."""
    return list(filter(is_media, shown := _shown(folder))) or [path for path in shown if "/" in path]


def _shown(folder: Input) -> list[str]:
    return [path for path in folder.files or () if "/." not in f"/{path}" and not path.startswith("__MACOSX/")]


def beside_media(folder: Input) -> list[str]:
    """The files of its labels that are no examples."""
    return sorted({path for path in _shown(folder) if "/" in path}.difference(labelled_files(folder)))


def labelled_row(path: str, file: object) -> dict[str, object]:
    return {FILE_FIELD: file, LABEL_FIELD: path.partition("/")[0]}


def label_source(folder: Input) -> RowSource:
    if folder.folder is None:
        raise UsageError(f"--label-folders takes a folder, and {folder.label} is none")
    paths, others = labelled_files(folder), beside_media(folder)
    if len(others) > _MOST_BESIDE_EACH * len(paths):
        raise UsageError(
            f"{folder.label} has media, such as {paths[0]}, among many other files, such as {others[0]}",
            "--exclude those that are no examples",
        )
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
