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

from cas.access.staging import AddOptions, add_held
from cas.access.writing import write_object
from cas.derivations import cache, changes, engines, restore, sources
from cas.derivations.environment import pick, refuse_secrets, refuse_secrets_in
from cas.derivations.inputs import StepInput, resolve_inputs
from cas.derivations.step import INPUTS_FOLDER, Derived, DeriveOptions, Step, StrPath, Workspace, output_names
from cas.errors import CasError, ConflictError, DamagedError, UsageError
from cas.files.staging import FileWriter
from cas.files.trees import export_tree, tree_id
from cas.graph import objects, refs
from cas.records.derivation import DerivationRecord
from cas.splits.gate import Gate
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.locks.claims import claim
from cas.store.locks.leases import Lease
from cas.store.store import Store
from cas.store.writer import Writer
from cas.version import __version__

Work = Sequence[str] | Callable[[Workspace], object]
Fetch = Callable[[Lease, Callable[[Transaction], str | None]], str | None]
"""Brings the build that a function picks from another catalogue, if there is one, and says from where."""


def derive(
    store: Store, work: Work, kind: str, outputs: Sequence[StrPath], options: DeriveOptions, fetch: Fetch | None
) -> Derived:
    if options.get("policy", "exact") not in ("exact", "logical"):
        raise UsageError(f"there is no policy {options['policy']!r}", "use exact or logical")
    ref, names = refs.root_ref(options.get("name") or kind), output_names(outputs)
    with store.read() as txn:
        old = refs.current(txn, ref)
    if old is not None and old.kind != "derivation" and not options.get("name"):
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
        self._inputs = resolve_inputs(store, lease, options.get("inputs", {}), options.get("salt"), self._secrets)
        for input in self._inputs.values():
            self._gate.require_purpose(input.name, input.target.id)
        self._consumed = {role: input.target.id for role, input in self._inputs.items()}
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

    def _reusable(self, txn: Transaction) -> str | None:
        if self._options.get("force"):
            return None
        if cache.why_not_reusable(txn, self.id, self._consumed) is None:
            return self.id
        is_lenient = not self._volatile and self._options.get("policy") == "logical"
        return cache.newest_alike(txn, self._logical_id, self._consumed) if is_lenient else None

    def reuse_remote(self, fetch: Fetch) -> Derived | None:
        if self._volatile or self._options.get("force") or (remote := fetch(self._lease, self._reusable)) is None:
            return None
        derived = self.reuse()
        return derived and replace(derived, remote=remote)

    def reuse(self) -> Derived | None:
        with self._store.write() as txn:
            if (id := self._reusable(txn)) is None:
                if self._options.get("force"):
                    self._reasons = ["--force was given"]
                elif objects.exists(txn, self.id):
                    self._reasons = [cache.why_not_reusable(txn, self.id, self._consumed) or ""]
                return None
            self._lease.hold(txn, [id])
            outputs, theirs = (
                objects.contents(txn, id)["outputs"],
                objects.get(txn, id).value["engine_versions"],
            )
        if id != self.id:
            self._warn(
                f"ENGINE-DRIFT REUSE: {id[:12]} was built with {_listed(theirs)}, and this step has "
                f"{_listed(self._record.engine_versions)}"
                + (", but its inputs have other engines" if theirs == self._record.engine_versions else "")
            )
        try:
            self._restore(outputs)
        except DamagedError as error:
            self._reasons = [f"its stored outputs are damaged ({error.message})"]
            return None
        with self._store.write() as txn:
            self._name(txn, id)
            self._lease.end(txn)
        return self._result(id, True, outputs)

    def build(self) -> Derived:
        store, step = self._store, self._step
        if self._copy_to is not None and not self._options.get("overwrite"):
            restore.check_clear(store, self._copy_to, self._outputs)
        self._store_code()
        self._reasons = self._reasons or self._changes()
        with tempfile.TemporaryDirectory(prefix="cas-", ignore_cleanup_errors=True) as scratch:
            space = self._lay_out(Path(scratch, "step").resolve())  # so that `..` finds nothing either
            store.reporter.notice(f"building {refs.short_name(self._ref)}: {'; '.join(self._reasons)}")
            started = time.monotonic()
            step.run(space)
            facts = {"seconds": round(time.monotonic() - started, 3), "ref": refs.short_name(self._ref)}
            outputs = self._store_outputs(space)
        built = {
            "logical_id": self._logical_id,
            "volatile": self._volatile,
            "inputs": self._consumed,
            "outputs": outputs,
        }
        facts |= {
            "runtime": {**step.runtime, "cas": __version__, "git_commit": _git_commit()},
            "folder": os.getcwd(),
        }
        with store.write() as txn:
            self._lease.check(txn)
            roles = {role: input.parent for role, input in self._inputs.items()}
            cache.record_build(txn, self._record, roles, built, facts)
            self._name(txn, self.id)
        self._restore(outputs)
        return self._result(self.id, False, outputs)

    def _store_code(self) -> None:
        if self._code is None:
            return
        refuse_secrets(self._secrets, self._step.code, "the code")
        with Writer(self._store) as writer:
            if FileWriter(writer, ChunkWriter(writer), find_tensors=False).tree(self._step.code).id != self._code:
                raise CasError("the step's code changed while it was being read", "run the command again")
            with writer.publish() as txn:
                self._lease.hold(txn, [self._code])

    def _changes(self) -> list[str]:
        with self._store.read() as txn:
            last = refs.newest(txn, self._ref)
            if last is None or last.kind != "derivation" or not objects.exists(txn, last.id):
                return ["it was never built"]
            return changes.reasons(txn, objects.get(txn, last.id).value, self._record.hashed())

    def _lay_out(self, folder: Path) -> Workspace:
        """The code comes from the store, so what runs is what was hashed."""
        if self._code is not None:
            export_tree(self._store, self._code, folder)
        (folder / INPUTS_FOLDER if self._inputs else folder).mkdir(parents=True, exist_ok=True)
        inputs = {role: folder / input.place(role) for role, input in self._inputs.items()}
        outputs = {name: folder / name for name in self._outputs}
        # The test pile goes first, so that the one entry in the log names it.
        for role, input in sorted(self._inputs.items(), key=lambda item: not item[1].name.endswith(":test")):
            self._write_input(input, inputs[role])
        for path in outputs.values():
            path.parent.mkdir(parents=True, exist_ok=True)
        return Workspace(inputs, outputs, dict(self._options.get("config", {})), folder)

    def _write_input(self, input: StepInput, path: Path) -> None:
        if input.target.kind in ("dataset", "pile", "blob", "tree", "model"):
            write_object(self._store, self._gate, input.name, input.target, path)
        else:
            with self._store.read() as txn:
                canonical = objects.get(txn, input.target.id).canonical
            path.write_bytes(canonical)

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
        refs.advance(txn, self._ref, id, "derivation", message=self._options.get("message"))

    def _result(self, id: str, hit: bool, outputs: dict[str, str]) -> Derived:
        reasons, name = [] if hit else self._reasons, refs.short_name(self._ref)
        return Derived(id, self._logical_id, name, hit, outputs, reasons, self._warnings, self._volatile)


def _listed(versions: dict[str, Any]) -> str:
    return ", ".join(f"{name} {version}" for name, version in sorted(versions.items())) or "no engines"


def _git_commit() -> str | None:
    try:
        return subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
