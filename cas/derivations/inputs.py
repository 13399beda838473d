"""A step's inputs: what each role stands for, and how it enters the id."""

import contextlib
import os
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from blake3 import blake3

from cas.access.file_rows import has_files
from cas.access.intake import add_held
from cas.access.resolving import keepable, resolve_data
from cas.access.row_writing import checked_format, column_types
from cas.access.step_tables import as_table
from cas.datasets.ingest.seen import datasets_read_from
from cas.derivations.environment import refuse_secrets_in
from cas.derivations.step import INPUTS_FOLDER, check_role
from cas.errors import AmbiguousNameError, BadInputError, NotFoundError, UsageError
from cas.files.folders import gather
from cas.files.trees import hash_files, tree_id
from cas.formats.input import Input
from cas.graph import events, links, objects, ref_names
from cas.graph.events import WasAdded
from cas.graph.forms import SUFFIXES, Bytes, JsonLines
from cas.graph.kinds import build, record_type
from cas.graph.kinds.build import Consumed, How
from cas.graph.kinds.dataset import ids_of_bytes
from cas.graph.kinds.tree import TreeRecord
from cas.graph.links import Relation
from cas.graph.names import Pinned, Result, as_name, name_of
from cas.graph.origins import builds_of, wholes_of
from cas.graph.sightings import origins_of_added
from cas.graph.target import Target
from cas.identity.canonical import content_id
from cas.splits.gate import Gate
from cas.store import memos
from cas.store.catalogue.transaction import Transaction
from cas.store.locks.leases import Lease
from cas.store.memos import Memo, Topic
from cas.store.store import Store
from cas.support.paths import StrPath


class StepInput(NamedTuple):
    name: str
    """As the user gave it."""
    target: Target
    consumed: Consumed
    parent: str
    logical_id: str
    volatile: bool
    suffix: str
    path: Path | None
    """The user's file, if that is how it was given."""
    address: str | None = None
    """Where on the Hub it came from, with the commit."""
    table: Target | None = None
    """The rows to write in the format of the suffix, if it is not laid out as it is stored."""
    types: str | None = None

    def config(self) -> dict[str, Any]:
        """The suffix counts because programs choose a parser by it."""
        types = {"types": content_id(self.types)} if self.types else {}
        return {"id": self.logical_id, "output": self.target.output, "suffix": self.suffix, **types}

    def place(self, role: str) -> str:
        return f"{INPUTS_FOLDER}/{role}{self.suffix}"


class InStore(NamedTuple):
    """A NAME that is never taken for a path."""

    name: str

    def as_name(self) -> str:
        return self.name


class Found(NamedTuple):
    """An input that needs no looking up."""

    name: str
    target: Target
    path: Path | None = None
    suffix: str | None = None

    def as_name(self) -> str:
        return self.name


def as_consumed(txn: Transaction, record: build.BuildRecord, role: str) -> Found:
    """Just what a build had."""
    (id, how, origins), config = record.inputs[role], record.step(txn).config["inputs"][role]
    target = Target(id, objects.get_kind(txn, id), origins=origins, output=config["output"])
    target = target._replace(build=builds_of(origins)[0]) if how == "output" else target
    return Found(name_of(txn, id, origins), target, suffix=config["suffix"])


def look_at_inputs(store: Store, given: Mapping[str, Found], formats: Mapping[str, str]) -> dict[str, StepInput]:
    """As `resolve_inputs`, for a step that will not be built. It writes nothing."""
    with store.read() as txn:
        inputs = {role: _of_found(txn, found, role in formats) for role, found in given.items()}
    return inputs | {role: _converted(store, None, role, inputs[role], f".{formats[role]}") for role in formats}


def _of_found(txn: Transaction, found: Found, is_converted: bool) -> StepInput:
    input = _step_input(
        txn, found.name, found.target._replace(origins=found.target.taken(txn).origins), found.path, None
    )
    return input if found.suffix is None or is_converted else input._replace(suffix=found.suffix)


def resolve_inputs(
    lease: Lease,
    gate: Gate,
    given: Mapping[str, StrPath | Result],
    salt: str | None,
    secrets: Mapping[str, str],
    formats: Mapping[str, str],
    unseen: Collection[str],
) -> dict[str, StepInput]:
    """A string is a NAME, a path or an address on the Hub. The lease then holds them all.

    Nobody gets the rows of the `unseen` roles, so a test pile among them needs no purpose.
    """
    store, inputs = lease.store, {}
    for role in formats.keys() - given.keys():
        raise UsageError(f"--format names the role {role}, which no input has")
    for role, value in given.items():
        check_role(role)
        name, path, address = os.fspath(value) if isinstance(value, os.PathLike) else as_name(value), None, None
        is_there = isinstance(value, (str, os.PathLike)) and not isinstance(value, Pinned) and os.path.exists(name)
        if isinstance(value, Found):
            target = value.target
        elif isinstance(value, str) and name.startswith("hf://"):
            target, address = _from_hub(lease, name)
        elif not isinstance(value, os.PathLike) and (
            found := _named(store, role in unseen or gate, name, salt, is_there)
        ):
            target = found
        elif is_there:
            refuse_secrets_in(secrets, path := Path(name), name, "the input")
            target = add_held(store, lease, Input(path), {})
        else:
            raise NotFoundError(f"there is no file {name}")
        if not record_type(target.kind).is_step_input:
            raise UsageError(f"the input {role} is a {target.kind}, which is no file")
        with store.write() as txn:
            if target.unstored:
                keepable(store, target)(txn)
            target = target._replace(origins=target.taken(txn).origins)
            for id in target.needs:
                objects.get_kind(txn, id)  # a gc may have purged it since it was found
            lease.hold(txn, target.needs)
            inputs[role] = (
                _of_found(txn, value, role in formats)
                if isinstance(value, Found)
                else _step_input(txn, name, target, path, address)
            )
        if role in formats:
            inputs[role] = _converted(store, lease, role, inputs[role], f".{checked_format(formats[role])}")
    if len({input.place(role) for role, input in inputs.items()}) < len(inputs):
        raise UsageError("two inputs would get the same file name", "rename one of the roles")
    return inputs


def _converted(store: Store, lease: Lease | None, role: str, input: StepInput, suffix: str) -> StepInput:
    if suffix == input.suffix.lower():
        return input
    table = as_table(store, input.name, input.target, reads=lease is not None, path=f"{role}{input.suffix}")
    with store.write() if lease else store.read() as txn:
        if not isinstance(form := table.form(txn), JsonLines):
            raise UsageError(f"the input {role} is a {table.kind}, which has no rows", "leave out its --format")
        if lease:
            lease.hold(txn, [table.id])
        types = column_types(txn, table) if suffix == ".parquet" and not form.are_traces else None
    return input._replace(suffix=suffix, table=table, types=types)


def _named(store: Store, locks: bool | Gate, name: str, salt: str | None, is_path_too: bool) -> Target | None:
    try:
        target = resolve_data(store, name, salt, locks=locks)
    except NotFoundError:
        if is_path_too:
            return None
        raise
    if is_path_too and not _has_content_of(store, target, Input(name)):
        with store.read() as txn:
            version = ref_names.lookup(txn, name)
        stored = f"{name}@{{0}}" if version else target.id
        raise AmbiguousNameError(
            f"{name} is both a name in the store and a path here, and they may differ",
            f"say {shlex.quote(f'./{name}')} for the path, or {shlex.quote(stored)} for what is stored",
        )
    return target


def _has_content_of(store: Store, target: Target, file: Input) -> bool:
    if file.folder:
        with contextlib.suppress(BadInputError):
            return (
                tree_id(file) == target.id
                if target.kind == TreeRecord.object_kind
                else _has_rows_of(store, target, file)
            )
    if file.path is None:
        return False
    digest = file.digest()
    with store.read() as txn:
        return target.record(txn).bytes_digest() == digest or target.id in datasets_read_from(txn, digest)


def _has_rows_of(store: Store, target: Target, folder: Input) -> bool:
    """Whether `add --label-folders` would give just this dataset again."""
    from cas.formats.labelled import labelled_files, labelled_row
    from cas.formats.values import encode_rows

    gather(folder)
    files = hash_files({path: f"{folder.folder}/{path}" for path in labelled_files(folder)})
    rows = [labelled_row(path, {"blob": files[path][0], "path": path}) for path in labelled_files(folder)]
    with store.read() as txn:
        return bool(rows) and target.id in ids_of_bytes(txn, blake3(encode_rows(rows)[0]).hexdigest())


def _from_hub(lease: Lease, text: str) -> tuple[Target, str]:
    from cas.formats.hub import Address

    store, address = lease.store, Address.parse(text).pinned()
    with store.write() as txn:
        if known := memos.recall(txn, Topic.HUB, str(address)):
            lease.hold(txn, [known.owner])
            origins = origins_of_added(txn, known.owner, [str(address)])
            return Target(known.owner, objects.get_kind(txn, known.owner), origins=origins), str(address)
    target = add_held(store, lease, address.download(), {})
    with store.write() as txn:
        memos.remember(txn, Topic.HUB, {str(address): Memo(target.id)})
    return target, str(address)


def _step_input(txn: Transaction, name: str, target: Target, path: Path | None, address: str | None) -> StepInput:
    origins, suffix = target.origins or (), _suffix(txn, target, path or address)
    if target.build:
        made, parent = build.state(txn, target.build), build.load_build(txn, target.build).derivation
        consumed = Consumed(target.id, "output", origins)
        return StepInput(name, target, consumed, parent, made.logical_id, made.volatile, suffix, path)
    is_pile = not record_type(target.kind).keeps_makers
    is_cut = is_pile or any(links.of(txn, whole, Relation.PILE) for whole in wholes_of(origins))
    how: How = "part" if is_cut else "object"
    # Volatility passes through a split.
    makers = builds_of(origins) if is_pile and all(origin.build for origin in origins) else []
    volatile = bool(makers) and all(build.state(txn, id).volatile for id in makers)
    return StepInput(
        name, target, Consumed(target.id, how, origins), target.id, target.id, volatile, suffix, path, address
    )


def _suffix(txn: Transaction, target: Target, path: Path | str | None) -> str:
    if not isinstance(form := target.form(txn), Bytes):
        return "" if has_files(txn, form) else SUFFIXES[type(form)]
    added = (file.path for event in events.of(txn, target.id, WasAdded) for file in event.files)
    given = target.output or path or target.inner_path or (target.version and target.version.source)
    suffixes = PurePath(given or next(added, None) or "").suffixes
    return "".join(suffixes[-2:] if suffixes[-1:] in ([".gz"], [".zst"]) else suffixes[-1:])
