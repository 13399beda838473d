"""`derive`: names a step by all that goes into it, then reuses its outputs or builds them."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from cas.access.intake import AddOptions, add_held
from cas.access.writing import write_object
from cas.derivations import cache, changes, engines, restore, sources
from cas.derivations.environment import pick, refuse_secrets, refuse_secrets_in
from cas.derivations.inputs import resolve_inputs
from cas.derivations.step import INPUTS_FOLDER, Derived, DeriveOptions, Step, StrPath, Workspace, output_names
from cas.errors import CasError, ConflictError, DamagedError, UsageError
from cas.files.staging import FileWriter
from cas.files.trees import tree_id
from cas.graph import objects, refs
from cas.graph.kinds.build import BuildRecord, load_build
from cas.graph.kinds.derivation import DerivationRecord
from cas.graph.kinds.tree import TreeRecord
from cas.graph.origins import Origins, Use, builds_of
from cas.graph.sightings import makers_of_files
from cas.graph.target import Target
from cas.splits.gate import Gate
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.locks.claims import claim
from cas.store.locks.leases import Lease
from cas.store.store import Store
from cas.store.writer import Writer
from cas.version import __version__

Work = Sequence[str] | Callable[[Workspace], object]
Fetch = Callable[[Lease, Callable[[Transaction], str | None]], tuple[str, str] | None]
"""Brings the build that a function picks from another catalogue, if there is one. Gives that remote and build."""


def derive(
    store: Store, work: Work, kind: str, outputs: Sequence[StrPath], options: DeriveOptions, fetch: Fetch | None
) -> Derived:
    if options.get("policy", "exact") not in ("exact", "logical"):
        raise UsageError(f"there is no policy {options['policy']!r}", "use exact or logical")
    ref, names = refs.root_ref(options.get("name") or kind), output_names(outputs)
    with store.read() as txn:
        old = refs.current(txn, ref)
        refs.refuse_move(txn, ref)
    if old is not None and old.build is None and not options.get("name"):
        raise ConflictError(f"the ref {old.name} names a {old.kind}", "give the step another --name")
    with Lease(store) as lease:
        derivation = _Derivation(store, lease, work, kind, ref, names, options)
        with claim(store, derivation.id, "waiting for another process that is building the same derivation"):
            return derivation.reuse() or (fetch and derivation.reuse_remote(fetch)) or derivation.build()


class _Derivation:
    def __init__(
        self,
        store: Store,
        lease: Lease,
        work: Work,
        kind: str,
        ref: str,
        outputs: list[str],
        options: DeriveOptions,
    ) -> None:
        self._store, self._lease, self._ref, self._outputs, self._options = (
            store,
            lease,
            ref,
            outputs,
            options,
        )
        self._gate = Gate(store, "derive", options.get("purpose"))
        copy_to = options.get("copy_to", None if callable(work) else ".")
        self._copy_to = None if copy_to is None else Path(copy_to).absolute()
        self._secrets = pick(options.get("environment", os.environ), options.get("secrets", ()), "--secret")
        self._inputs = resolve_inputs(
            store, lease, self._gate, options.get("inputs", {}), options.get("salt"), self._secrets
        )
        for input in self._inputs.values():
            self._gate.require_purpose(input.name, input.target.id)
        self._consumed = {role: input.consumed for role, input in self._inputs.items()}
        self._warnings: list[str] = []
        with store.read() as txn:
            pins, warnings = sources.freeze(txn, options.get("sources", ()), options.get("fingerprints", {}))
            wanted_engines = [*options.get("engines", ()), *engines.configured(txn).get(kind, ())]
        for warning in warnings:
            self._warn(warning)
        self._step = self._make_step(work, wanted_engines)
        self._volatile = sources.VOLATILE in pins.values() or any(i.volatile for i in self._inputs.values())
        self._code = tree_id(self._step.code) if self._step.code else None
        optional = {
            "code": self._code,
            "inputs": {role: input.config() for role, input in self._inputs.items()},
            "set": options.get("config"),
            "fields": options.get("fields"),
        }
        logical_parents = {input.parent: input.logical_id for input in self._inputs.values()}
        self._record = DerivationRecord.of(
            kind=kind,
            config={**self._step.config, "outputs": outputs, **{k: v for k, v in optional.items() if v}},
            parents=list(logical_parents),
            source_pins=pins,
            engine_versions=self._step.engines,
        )
        self.id, self._logical_id = self._record.id, self._record.logical_id(logical_parents.values())
        said = json.dumps([self._record.config, ref, options.get("message")], ensure_ascii=False)
        refuse_secrets(self._secrets, {"": said.encode()}, "the command line")
        self._reasons: list[str] = []

    def _make_step(self, work: Work, wanted_engines: list[str]) -> Step:
        if callable(work):
            from cas.derivations.function import function_step

            return function_step(work, wanted_engines, self._options)
        from cas.derivations.command import command_step

        files = {role: input.path for role, input in self._inputs.items() if input.path}
        return command_step(work, self._outputs, files, wanted_engines, self._options)

    def _warn(self, message: str) -> None:
        self._warnings.append(message)
        self._store.reporter.notice(f"warning: {message}")

    def _look_up(self, txn: Transaction, preferred: str | None) -> cache.Lookup:
        if self._options.get("force"):
            return cache.Lookup(None, "--force was given")
        if self._volatile:
            return cache.Lookup(None, cache.NO_PIN)
        found = cache.look_up(txn, self.id, self._consumed, preferred)
        if not found.hit and self._options.get("policy") == "logical":
            return found._replace(hit=cache.newest_alike(txn, self._logical_id, self._consumed, preferred))
        return found

    def _own_build(self) -> str | None:
        """A ref stays with its build for as long as that fits, whatever was built under other names."""
        with self._store.read() as txn:
            version = refs.current(txn, self._ref)
        return version and version.build

    def reuse_remote(self, fetch: Fetch) -> Derived | None:
        if self._volatile or self._options.get("force"):
            return None
        own = self._own_build()
        if (fetched := fetch(self._lease, lambda txn: self._look_up(txn, own).hit)) is None:
            return None
        derived = self.reuse(fetched[1])
        return derived and replace(derived, remote=fetched[0])

    def reuse(self, preferred: str | None = None) -> Derived | None:
        with self._store.write() as txn:
            id, why_not = self._look_up(txn, preferred or self._own_build())
            if id is None:
                self._reasons = [why_not] if self._options.get("force") or objects.exists(txn, self.id) else []
                return None
            self._lease.hold(txn, [id])
            record = load_build(txn, id)
            theirs = record.step(txn).engine_versions
        if record.derivation != self.id:
            self._warn(
                f"ENGINE-DRIFT REUSE: {record.derivation[:12]} was built with {_listed(theirs)}, and this step has "
                f"{_listed(self._record.engine_versions)}"
                + (", but its inputs have other engines" if theirs == self._record.engine_versions else "")
            )
        try:
            self._restore(record.outputs)
        except DamagedError as error:
            self._reasons = [f"its stored outputs are damaged ({error.message})"]
            return None
        with self._store.write() as txn:
            self._name(txn, id)
            self._lease.end(txn)
        return self._result(record, hit=True)

    def build(self) -> Derived:
        store, step = self._store, self._step
        if self._copy_to is not None and not self._options.get("overwrite"):
            restore.check_clear(store, self._copy_to, self._outputs)
        code_origins = self._store_code()
        self._reasons = self._reasons or self._changes()
        with tempfile.TemporaryDirectory(prefix="cas-", ignore_cleanup_errors=True) as scratch:
            space = self._lay_out(Path(scratch, "step").resolve())  # so that `..` finds nothing either
            store.reporter.notice(f"building {refs.short_name(self._ref)}: {'; '.join(self._reasons)}")
            started = time.monotonic()
            step.run(space)
            seconds = round(time.monotonic() - started, 3)
            record = BuildRecord(self.id, self._consumed, self._store_outputs(space), code_origins)
        runtime = {**step.runtime, "cas": __version__, "git_commit": _git_commit()}
        facts = {"seconds": seconds, "ref": refs.short_name(self._ref), "runtime": runtime, "folder": os.getcwd()}
        with store.write() as txn:
            self._name(txn, cache.record_build(txn, self._record, record, self._logical_id, self._volatile, **facts))
        self._restore(record.outputs)
        return self._result(record, hit=False)

    def _store_code(self) -> Origins:
        """Gives the builds that made some of it, such as a model that the command names."""
        if self._code is None:
            return ()
        refuse_secrets(self._secrets, self._step.code, "the code")
        with Writer(self._store) as writer:
            if FileWriter(writer, ChunkWriter(writer), find_tensors=False).tree(self._step.code).id != self._code:
                raise CasError("the step's code changed while it was being read", "run the command again")
            with writer.publish() as txn:
                origins = makers_of_files(txn, self._code, "")
                self._lease.hold(txn, [self._code, *builds_of(origins)])
        return origins

    def _changes(self) -> list[str]:
        with self._store.read() as txn:
            last = refs.newest(txn, self._ref)
            if last is None or (old := objects.find_as(txn, last.id, DerivationRecord)) is None:
                return ["it was never built"]
            return changes.reasons(txn, old, self._record)

    def _lay_out(self, folder: Path) -> Workspace:
        """The code comes from the store, so what runs is what was hashed."""
        if self._code is not None:
            write_object(self._store, self._gate, "the code", Target(self._code, TreeRecord.object_kind), folder)
        (folder / INPUTS_FOLDER if self._inputs else folder).mkdir(parents=True, exist_ok=True)
        inputs = {role: folder / input.place(role) for role, input in self._inputs.items()}
        outputs = {name: folder / name for name in self._outputs}
        # The test pile goes first, so that the one entry in the log names it.
        for role, input in sorted(
            self._inputs.items(), key=lambda item: not self._gate.is_test_pile(item[1].target.id)
        ):
            write_object(self._store, self._gate, input.name, input.target, inputs[role])
        for path in outputs.values():
            path.parent.mkdir(parents=True, exist_ok=True)
        return Workspace(inputs, outputs, dict(self._options.get("config", {})), folder)

    def _store_outputs(self, space: Workspace) -> dict[str, str]:
        for name, path in space.outputs.items():
            if not (path.is_file() or path.is_dir()):
                raise CasError(
                    f"the step did not write its output {name}",
                    "it must write it below the folder that it runs in",
                )
            refuse_secrets_in(self._secrets, path, name, "the output")
        fields = cast(AddOptions, self._options.get("fields") or {})
        return {name: add_held(self._store, self._lease, path, fields, name).id for name, path in space.outputs.items()}

    def _restore(self, outputs: dict[str, str]) -> None:
        if self._copy_to is not None:
            restore.restore(self._store, self._gate, self._copy_to, outputs, self._options.get("overwrite", False))

    def _name(self, txn: Transaction, id: str) -> None:
        self._lease.check(txn)
        refs.advance(txn, self._ref, Use(id), message=self._options.get("message"))

    def _result(self, record: BuildRecord, hit: bool) -> Derived:
        said = [] if hit else self._reasons, self._warnings
        name = refs.short_name(self._ref)
        return Derived(
            record.derivation, self._logical_id, name, hit, record.outputs, *said, self._volatile, build=record.id
        )


def _listed(versions: dict[str, Any]) -> str:
    return ", ".join(f"{name} {version}" for name, version in sorted(versions.items())) or "no engines"


def _git_commit() -> str | None:
    try:
        return subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
