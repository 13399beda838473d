"""Storing the files that rows name, and putting their ids into those rows."""

import base64
import binascii
import contextlib
import os
import shlex
import stat
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.paths import dotted_name, follow
from cas.datasets.mapping.recognise import Choice
from cas.datasets.read.normalised import parse_stored
from cas.errors import BadInputError
from cas.files.staging import FileWriter
from cas.formats.blocks import Block, Problem, RowSource, UnreadableError
from cas.formats.input import FileSource
from cas.formats.jsonl import tidy
from cas.formats.media import is_media, suffix_for
from cas.formats.values import encode_rows
from cas.graph import objects
from cas.identity.files import FILE_IN_ROW, is_file
from cas.store.writer import Writer

_ROWS_LOOKED_AT = 200


class _Slot(NamedTuple):
    """A place in a row that names a file."""

    line: int
    value: dict[str, Any]
    """What stands there now. It gets its blob once that is known."""
    source: FileSource | None


class Attacher:
    """For one dataset. If it `asks`, an input that names media which are not to be stored is refused."""

    def __init__(
        self, writer: Writer, files: FileWriter, sources: Sequence[RowSource], root: str | None, asks: bool
    ) -> None:
        self._writer, self._files, self._sources, self._asks = writer, files, sources, asks
        self._root = None if root is None else os.path.abspath(root)
        if self._root and not os.path.isdir(self._root):
            raise BadInputError(f"--root {root} is no folder")
        self._real = cache(os.path.realpath)
        self.paths: dict[str, str] = {}
        """Where each blob was read from, if from a file."""
        self._folders: set[str] = set()

    def __call__(
        self, choice: Choice, sample: list[dict[str, Any]], blocks: Iterator[tuple[int, Block]]
    ) -> Iterator[tuple[int, Block]]:
        if self._asks:
            self._refuse_names(choice.mapping, sample)
        if not choice.mapping.files:
            return blocks
        for path in choice.mapping.files:
            if sample and path[0] not in {key for row in sample for key in row}:
                fields = ", ".join(map(shlex.quote, list(sample[0])[:30]))
                raise BadInputError(f"the first rows have no field {dotted_name(path)!r}", f"they have {fields}")
        return ((index, self._attached(choice.mapping, self._sources[index], block)) for index, block in blocks)

    def _base(self, source: RowSource) -> str:
        file = source.file
        return os.path.abspath((file and (file.folder or (file.path and file.path.parent))) or ".")

    def _refuse_names(self, mapping: Mapping, sample: list[dict[str, Any]]) -> None:
        bases = {self._base(self._sources[0]), os.getcwd()}
        for row in sample[:_ROWS_LOOKED_AT]:
            paths = [(key,) for key in row] if mapping.input == ((),) else mapping.input
            for path, value in ((path, follow(row, path)) for path in paths):
                names = (x for x in (value if type(value) is list else [value]) if type(x) is str and is_media(x))
                if name := next(
                    (x for x in names if any(os.path.isfile(os.path.join(base, x)) for base in bases)), None
                ):
                    field = shlex.quote(dotted_name(path))
                    raise BadInputError(
                        f"the input {dotted_name(path)!r} names files, such as {name}, and only the names would count",
                        f"give --file {field} to store them, and know each by its bytes; or --file '' for the names",
                    )

    def _attached(self, mapping: Mapping, source: RowSource, block: Block) -> Block:
        try:
            text, problems = block.to_lines()
        except UnreadableError:
            return block  # it fails again in its turn, where its line is known
        rows: dict[int, dict[str, Any]] = {}
        slots: list[_Slot] = []
        lines, base = text.split(b"\n")[:-1], self._base(source)
        for number, line in enumerate(map(tidy, lines)):
            try:
                if line:
                    if type(row := parse_stored(line)) is not dict:
                        raise BadInputError("the row is not a JSON object")
                    slots += self._slots(mapping, source, base, number, row)
                    rows[number] = row
            except BadInputError as error:
                problems.append(Problem(number, error.message, error.hint))
        for number, cause in self._store(slots):
            problems += [Problem(number, cause)] if rows.pop(number, None) is not None else []
        encoded, failures = encode_rows(list(rows.values()))
        numbers, written = list(rows), dict(zip(rows, encoded.split(b"\n"), strict=False))
        problems += [problem._replace(line=numbers[problem.line]) for problem in failures]
        text = b"\n".join([*(written.get(number, b"") for number in range(len(lines))), b""])
        if len(FILE_IN_ROW.findall(text)) != sum(bool(written.get(slot.line)) for slot in slots):
            raise BadInputError(
                f"{source.label}: another field has objects of `blob` and `path` too", "give it with --file"
            )
        return Block(text, len(text), problems=sorted(problems, key=lambda problem: problem.line))

    def _slots(self, mapping: Mapping, source: RowSource, base: str, line: int, row: dict[str, Any]) -> list[_Slot]:
        slots: list[_Slot] = []
        for path in mapping.files:
            if (value := follow(row, path)) is None:
                continue
            own = [
                _Slot(line, *self._found(source, base, each)) if each not in (None, "") else None
                for each in (value if type(value) is list else [value])
            ]
            values = [slot and slot.value for slot in own]
            follow(row, path[:-1])[path[-1]] = values if type(value) is list else values[0]
            slots += filter(None, own)
        return slots

    def _found(self, source: RowSource, base: str, value: Any) -> tuple[dict[str, Any], FileSource | None]:
        if type(value) is not str:
            if is_file(value):
                return {"blob": value["blob"], "path": value.get("path", "")}, None
            if (
                type(value) is not dict
                or value.keys() != {"bytes", "path"}
                or not isinstance(value["path"], str | None)
            ):
                raise BadInputError(f"a file is named by its path, not by {value!r:.40}")
            if value["bytes"] is not None:
                return _embedded(value["bytes"], value["path"])
            if source.file is None and os.path.isabs(name := value["path"] or "") and os.path.isfile(name):
                return {"blob": "", "path": os.path.basename(name)}, name  # the caller's own column of pictures
            value = value["path"] or ""
        try:
            place, name = self._place(source, base, value)
        except BadInputError:
            with contextlib.suppress(BadInputError):
                if (embedded := _embedded(value.rpartition(";base64,")[2], None))[0]["path"]:  # a column of bytes
                    return embedded
            raise
        return {"blob": "", "path": name}, place

    def _place(self, source: RowSource, base: str, given: str) -> tuple[str, str]:
        """Where a file lies, and its path in the row."""
        found = {}
        for top in (base, self._root) if self._root else (base,):
            for name in (given, given.replace("\\", "/")) if "\\" in given else (given,):
                with contextlib.suppress(OSError, ValueError):
                    mode = os.lstat(place := os.path.normpath(os.path.join(top, name))).st_mode
                    if stat.S_ISREG(mode) or os.path.isfile(place):
                        found[place] = stat.S_ISLNK(mode)
        if len(found) != 1:
            raise BadInputError(
                f"{given!r:.200} is a file both here and under --root" if found else f"there is no file {given!r:.200}",
                None
                if found
                else "paths start at the manifest's folder, or at --root DIR; --skip-invalid leaves such rows out",
            )
        [(place, is_link)], tops = found.items(), [top for top in (base, self._root) if top]
        folder, _, name = place.rpartition("/")
        real = os.path.realpath(place) if is_link else f"{self._real(folder or '/')}/{name}"
        is_listed = source.file is not None and (source.file.folder or source.file.address)
        if not is_listed and not any(real.startswith(self._real(top).rstrip("/") + "/") for top in tops):
            common = os.path.commonpath([self._real(base), real])
            raise BadInputError(
                f"{given!r:.200} lies outside {'--root' if self._root else 'the folder of the manifest'}",
                f"if you mean it, give --root {shlex.quote(common if common != '/' else os.path.dirname(real))}",
            )
        top = next((top.rstrip("/") for top in tops if place.startswith(top.rstrip("/") + "/")), folder)
        return place, place[len(top) + 1 :]

    def _store(self, slots: list[_Slot]) -> Iterator[tuple[int, str]]:
        """Gives the lines that name a blob which the store lacks."""
        keys = [f"\0{at}" if isinstance(slot.source, bytes) else slot.source for at, slot in enumerate(slots)]
        sources = {str(key): slot.source for key, slot in zip(keys, slots, strict=True) if slot.source is not None}
        entries, _ = self._files.blobs(sources)
        self._folders.update(x.rpartition("/")[0] or "/" for x in sources.values() if isinstance(x, str))
        for key, slot in zip(keys, slots, strict=True):
            if key is not None:
                slot.value["blob"] = entries[str(key)][0]
                self.paths |= {slot.value["blob"]: slot.source} if isinstance(slot.source, str) else {}
        if stored := [slot for slot in slots if slot.source is None]:
            with self._writer.store.write() as txn:
                held = {
                    id
                    for id in {slot.value["blob"] for slot in stored}
                    if objects.kind_of(txn, id) == "blob" and objects.has_contents(txn, id)
                }
                self._writer.lease.hold(txn, held)
            yield from (
                (slot.line, "the store lacks a file that it names") for slot in stored if slot.value["blob"] not in held
            )

    def folder(self) -> Path | None:
        """The innermost that has all the files."""
        return Path(os.path.commonpath(list(self._folders))) if self._folders else None


def _embedded(text: Any, path: str | None) -> tuple[dict[str, Any], bytes]:
    """The path is only a name here. If there is none, a suffix stands for it."""
    try:
        data = base64.b64decode(text, validate=True)
    except (binascii.Error, ValueError, TypeError):
        raise BadInputError("the bytes of a file are not in base64") from None
    return {
        "blob": "",
        "path": os.path.basename(path) if path and os.path.isabs(path) else path or suffix_for(data),
    }, data
