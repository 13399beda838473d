"""Building a step: lays out its folder, runs it under watch, and stores what it read and wrote."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from cas.access.likely_bases import likely_bases
from cas.access.row_writing import format_for, write_rows
from cas.access.writing import release_rows, row_blocks, write_object
from cas.derivations import attempts, cache, metrics, restore
from cas.derivations.attempts import Attempt
from cas.derivations.environment import refuse_secrets
from cas.derivations.inputs import StepInput
from cas.derivations.outputs import store_outputs
from cas.derivations.request import Request
from cas.derivations.step import INPUTS_FOLDER, Derived, Workspace
from cas.derivations.watching.activity import Activity
from cas.derivations.watching.agent import log
from cas.derivations.watching.notes import UNPINNED, Note, Notes, Sort
from cas.derivations.watching.noting import notes_of
from cas.derivations.watching.present import Present
from cas.errors import CasError
from cas.files.bases import Likely
from cas.files.folders import is_program
from cas.files.staging import FileWriter
from cas.formats.input import Input
from cas.graph.forms import JsonLines
from cas.graph.kinds.build import BuildRecord, Watched, is_executable
from cas.graph.kinds.tree import TreeRecord
from cas.graph.origins import Origins, builds_of
from cas.graph.sightings import makers_of, makers_of_files
from cas.graph.target import Target
from cas.identity.canonical import content_id
from cas.identity.config import as_hashed
from cas.identity.formulas import blob_id_of
from cas.store.catalogue.tables import Table
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.writer import Writer
from cas.version import __version__

_CODE_SUFFIXES = (".py", ".sh")


def build(request: Request, why: Callable[[], Sequence[str]]) -> Derived:
    """`why` can compare the step's code once that is stored."""
    store, step = request.store, request.step
    assert step.run
    restore.check_clear(request)
    code_origins, reasons = _store_code(request), why()
    runtime = {**step.runtime, "cas": __version__, "git_commit": (commit := step.code.checkout.commit())}
    sources = [*step.defined_in, *(file for file in step.code.files.values() if isinstance(file, Path))]
    uncommitted = step.code.checkout.lacking(commit, sources)
    inputs = (input.id for input in request.consumed.values())
    likely = likely_bases(store, request.options.get("base"), request.ref, inputs)
    attempt, space = _prepare(request)
    store.reporter.notice(f"building {request.name}: {'; '.join(reasons)}")
    with attempts.kept_on_failure(store, attempt):
        started = time.monotonic()
        activity = step.run(space, attempt.log_path)
        seconds = round(time.monotonic() - started, 3)
        metrics.check_written(space.folder, list(map(str, request.options.get("metrics", ()))))
        outputs = store_outputs(request, space, likely)
        for path in outputs.from_outside:
            activity.take(log.READ, path, log.signature(path))
            activity.listed.update({path: log.names_in(path)} if os.path.isdir(path) else {})
        notes, watched = _note(request, attempt, activity)
        record = BuildRecord(request.id, request.consumed, outputs.ids, code_origins, watched, outputs.executables)
        ran = (Path(note.name) for note in notes.items if note.sort == Sort.FILE and note.name.endswith(_CODE_SUFFIXES))
        uncommitted += step.code.checkout.lacking(commit, (file for file in ran if step.code.folder in file.parents))
        downloads = {role: input.address for role, input in request.inputs.items() if input.address}
        optional: dict[str, Any] = {"git_lacks": sorted(set(uncommitted)), "downloads": downloads}
        runtime |= {key: value for key, value in optional.items() if value}
        facts = {"seconds": seconds, "ref": request.name, "runtime": runtime, "folder": str(step.code.folder)}
        with store.write() as txn:
            id = cache.record_build(txn, request.record, record, request.logical_id, request.volatile, **facts)
            request.name_build(txn, id)
    attempts.discard(store, attempt)
    is_unsure = _warn_of(request, notes, watched)
    restore.restore(request, record)
    return request.result(record, reasons, is_unsure)


def replay(request: Request) -> dict[str, str]:
    """Runs a step whose code is stored, and gives its outputs, which the lease holds. It records no build."""
    assert request.step.run
    attempt, space = _prepare(request)
    with attempts.discarded_on_failure(request.store, attempt):
        request.step.run(space, attempt.log_path)
        outputs = store_outputs(request, space, Likely())
    attempts.discard(request.store, attempt)
    return outputs.ids


def _store_code(request: Request) -> Origins:
    """Gives the builds that made some of it, such as a model that the command names."""
    if (id := request.record.code) is None:
        return ()
    refuse_secrets(request.secrets, files := request.step.code.files, "the code")
    with Writer(request.store) as writer:
        if FileWriter(writer, ChunkWriter(writer), find_tensors=False).tree(files).id != id:
            raise CasError("the step's code changed while it was being read", "run the command again")
        with writer.publish() as txn:
            origins = makers_of_files(txn, id, "")
            request.lease.hold(txn, [id, *builds_of(origins)])
    return origins


def _prepare(request: Request) -> tuple[Attempt, Workspace]:
    which = request.store, request.id, request.name, content_id(request.given)
    if attempt := attempts.find(*which, request.options.get("resume", False)):
        attempts.remove(attempt.folder / INPUTS_FOLDER)  # the step may have changed them
        return attempt, _lay_out(request, attempt.folder)
    code, project = request.step.code, request.store.path.parent
    depth = max(
        code.checkout.depth, len(code.folder.parts) - len(project.parts) if project in code.folder.parents else 0
    )
    attempt = attempts.begin(*which, "/".join(code.folder.parts[len(code.folder.parts) - depth :]))
    with attempts.discarded_on_failure(request.store, attempt):
        return attempt, _lay_out(request, attempt.folder)


def _lay_out(request: Request, folder: Path) -> Workspace:
    """The code comes from the store, so what runs is what was hashed."""
    store, gate = request.store, request.gate
    if request.record.code is not None:
        write_object(store, gate, "the code", Target(request.record.code, TreeRecord.object_kind), folder)
    (folder / INPUTS_FOLDER if request.inputs else folder).mkdir(parents=True, exist_ok=True)
    inputs = {role: folder / input.place(role) for role, input in request.inputs.items()}
    outputs = {name: folder / name for name in request.outputs}
    for role, input in request.inputs.items():
        if input.table:
            _write_table(request, input, input.table, inputs[role])
            continue
        write_object(store, gate, input.name, input.target, path := inputs[role])
        with store.read() as txn:
            was_executable = is_executable(txn, input.consumed.origins)
        if path.is_file() and (was_executable or is_program(path)):  # a file's own mode is not in the id
            path.chmod(path.stat().st_mode | 0o100)
    for path in outputs.values():
        path.parent.mkdir(parents=True, exist_ok=True)
    return Workspace(inputs, outputs, as_hashed(request.options.get("config", {})), folder)


def _write_table(request: Request, input: StepInput, table: Target, path: Path) -> None:
    with request.store.read() as txn:
        form = cast(JsonLines, table.form(txn))
    blocks = row_blocks(release_rows(request.store, request.gate, input.name, form))
    with open(path, "wb") as file:
        write_rows(request.store, blocks, file, format_for(path), input.types)


def _note(request: Request, attempt: Attempt, activity: Activity) -> tuple[Notes, Watched]:
    code, present = request.step.code, request.present()
    untracked = [os.path.normpath(code.folder / path) for path in request.options.get("untracked", ())]
    notes = notes_of(activity, present, [attempt.scratch, *untracked], code.engines)
    # The id covers the command's program, and a module that was imported from where it lies.
    hashed = {str(file): request.code_files[name][0] for name, file in code.files.items() if isinstance(file, Path)}
    program = request.record.config.get("program")

    def is_in_id(note: Note) -> bool:
        if note.sort == Sort.PROGRAM:
            return "/" in note.name and note.state == program
        return (
            note.name in hashed
            and note.sort in (Sort.FILE, Sort.GLANCE)
            and hashed[note.name] == blob_id_of(note.state)
        )

    notes = notes._replace(items=[note for note in notes.items if not is_in_id(note)])
    blob, origins = _store_notes(request, present, notes) if notes.items else (None, ())
    return notes, Watched(activity.watcher, blob, origins, _lacking(request, notes))


def _store_notes(request: Request, present: Present, notes: Notes) -> tuple[str, Origins]:
    refuse_secrets(request.secrets, {"": (data := notes.to_bytes())}, "the name of a file that it read")
    with Writer(request.store) as writer:
        blob = FileWriter(writer, ChunkWriter(writer)).file(Input(data)).id
        with request.store.read() as txn:
            could_be_made = bool(txn.keys(Table.OUTPUT_FILES, limit=1))
        read = {blob_id_of(note.state): note for note in notes.items if could_be_made and note.sort == Sort.FILE}
        paths, digests = ({id: note[part] for id, note in read.items()} for part in (1, 2))
        with writer.publish() as txn:
            origins = makers_of(txn, paths, digests=digests)
            request.lease.hold(txn, [blob, *builds_of(origins)])
            present.digests.remember(txn, blob)
    return blob, origins


def _lacking(request: Request, notes: Notes) -> str | None:
    """gc takes an output only if the store could make it again."""
    found = [f"the untracked {path}" for path in request.record.untracked]
    found += [f"the value of {name}" for name in request.options.get("env", ())]
    for note in notes.items:
        if note.is_outside_data or note.sort == Sort.UNSEEN or note.state == UNPINNED:
            found.append("what it read unseen" if note.sort == Sort.UNSEEN else note.name)
            break
    return next((os.fsencode(each).decode(errors="replace") for each in found), request.step.lacks)


def _warn_of(request: Request, notes: Notes, watched: Watched) -> bool:
    """Whether the build will never be a hit."""
    if watched.by == "hooks":
        request.warn("the kernel would not let cas watch, so only Python's audit hooks did; other reads are unseen")
    unseen = [note.name for note in notes.items if note.sort == Sort.UNSEEN]
    if unseen:
        request.warn(f"{unseen[0]}, so this build will not be reused")
    addresses = [note.name for note in notes.items if (note.sort, note.state) == (Sort.ADDRESS, UNPINNED)]
    if addresses:
        request.warn(
            f"it connected to {', '.join(addresses[:3])}, so it is built every time. If it reads data there, give it "
            "--source NAME, or --in ROLE=hf://ORG/MODEL for the Hub. If it only reports, give --ignore-network"
        )
    return bool(unseen or addresses)
