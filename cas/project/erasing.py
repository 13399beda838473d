"""Tracked files follow an erasure."""

import os
from typing import TYPE_CHECKING

from cas.access.replacing import is_outlived
from cas.access.writing import write_object
from cas.errors import command
from cas.formats.input import Input
from cas.formats.lockfile import Entry
from cas.graph import erasures, names, objects
from cas.project import versions
from cas.project.workspace import Project
from cas.splits.gate import Gate

if TYPE_CHECKING:
    from cas.erasing.report import Erased


def write_rest(project: Project, path: str, purpose: str | None = None) -> bool:
    """Puts the successor in the place of a file of JSON Lines, if nothing else is lost by that."""
    store, entry, place = project.store, project.entries[path], project.top / path
    with store.read() as txn:
        digest = (
            names.stored_target(txn, entry.id).record(txn).bytes_digest()
            if entry.rows and objects.exists(txn, entry.id)
            else None
        )
        if not (digest and versions.are_its_rows(entry, digest) and is_outlived(txn, digest)):
            return False
        rest = names.stored_target(txn, erasures.standing_for(txn, entry.id))
        harmless = digest, rest.record(txn).bytes_digest()
    if os.path.realpath(place) != str(place):
        return False
    if place.exists() and not (place.is_file() and Input(place).digest() in harmless):
        return False
    place.parent.mkdir(parents=True, exist_ok=True)
    write_object(store, Gate(store, "checkout", purpose), path, rest, place, follow=False, executable=entry.executable)
    project.forget_files()
    return True


def way_on(project: Project, path: str, entry: Entry, is_written: bool = False) -> str:
    shown = os.path.relpath(project.top / path)
    if entry.build:
        return f"{'' if is_written else f'delete {shown}, and '}run `{command('repro', entry.ref)}`"
    return f"{'' if is_written else f'take it out of {shown}, and '}run `{command('add', shown)}`"


def after_erase(project: Project, report: "Erased", moves_lock: bool = True) -> None:
    """After a colleague's erasure, the new lock comes through git."""
    from cas.erasing.report import Place
    from cas.project.tracking import add_again

    listed, written = {place.id for place in report.places}, []
    for path, entry in list(project.entries.items()):
        with project.store.read() as txn:
            is_hit = not listed.isdisjoint((entry.id, entry.bytes_id)) or versions.is_erased(txn, entry)
        if not is_hit or not project.look(path):
            continue
        if not report.deleted or write_rest(project, path):
            report.places.append(Place("tracked file", path, entry.id))
            written += [path] * (report.deleted and moves_lock and not entry.build)
        else:
            report.left.append(f"the tracked {path}: {way_on(project, path, entry)}")
    if written:
        add_again(project, written)
