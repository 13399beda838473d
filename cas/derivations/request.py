"""A step as the user asks for it now: its inputs, its code and its id."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import cast

from cas.datasets.erased import blanker
from cas.derivations import cache, engines, sources
from cas.derivations.built_in import BuiltIn
from cas.derivations.environment import pick, refuse_secrets
from cas.derivations.inputs import Found, look_at_inputs, resolve_inputs
from cas.derivations.step import Asking, Derived, Step, Workspace
from cas.derivations.watching.places import Places
from cas.derivations.watching.present import Present
from cas.errors import UsageError
from cas.files.trees import hash_files
from cas.graph import ref_names, refs
from cas.graph.kinds.build import BuildRecord
from cas.graph.kinds.derivation import DerivationRecord
from cas.graph.kinds.tree import TreeRecord
from cas.graph.origins import Use
from cas.splits.gate import Gate
from cas.store.catalogue.transaction import Transaction
from cas.store.locks.leases import Lease
from cas.store.store import Store

Work = Sequence[str] | Callable[[Workspace], object] | BuiltIn | Step


class Request:
    """With no lease it only works out the id, from inputs that are all `Found`, and writes nothing."""

    def __init__(
        self, store: Store, lease: Lease | None, work: Work, kind: str, ref: str, outputs: list[str], options: Asking
    ) -> None:
        if clash := (filters := options.get("filter_by", {})).keys() & options.get("inputs", {}).keys():
            raise UsageError(f"{min(clash)} is a role of both --in and --filter-by")
        options = {**options, "inputs": {**options.get("inputs", {}), **filters}}
        self.store, self._lease, self.ref, self.outputs, self.options = store, lease, ref, outputs, options
        self.name, self.warnings = refs.short_name(ref), list[str]()
        self.gate = Gate(self.store, kind if isinstance(work, BuiltIn) else "derive", options.get("purpose"))
        copy_to = options.get("copy_to", None if callable(work) else ".")
        self.copy_to = None if copy_to is None else Path(copy_to).absolute()
        self.secrets = pick(options.get("environment", os.environ), options.get("secrets", ()), "--secret")
        unseen = filters if isinstance(work, BuiltIn) else ()
        given, formats = options.get("inputs", {}), options.get("formats", {})
        self.inputs = (
            resolve_inputs(lease, self.gate, given, options.get("salt"), self.secrets, formats, unseen)
            if lease
            else look_at_inputs(store, cast(Mapping[str, Found], given), formats)
        )
        for role, input in self.inputs.items():
            if role not in unseen:
                self.gate.require_purpose(input.name, input.target.id)
            self.gate.apart.add(input.name)
        self.consumed = {role: input.consumed for role, input in self.inputs.items()}
        with self.store.read() as txn:
            self.given = cache.consumed(txn, self.consumed)
            pins, warnings = sources.freeze(txn, options.get("sources", ()), options.get("fingerprints", {}))
            wanted_engines = [*options.get("engines", ()), *engines.configured(txn).get(kind, ())]
        for warning in warnings if lease else ():
            self.warn(warning)
        self.step = self._make_step(work, wanted_engines)
        self.volatile = sources.VOLATILE in pins.values() or any(input.volatile for input in self.inputs.values())
        self.code_files = hash_files(self.step.code.files)
        optional = {
            "code": TreeRecord.of(files=self.code_files).id if self.code_files else None,
            "inputs": {role: input.config() for role, input in self.inputs.items()},
            "filter_by": sorted(filters),
            "set": options.get("config"),
            "fields": options.get("fields"),
        }
        logical_parents = {input.parent: input.logical_id for input in self.inputs.values()}
        self.record = DerivationRecord.of(
            kind=kind,
            config={**self.step.config, "outputs": outputs, **{k: v for k, v in optional.items() if v}},
            parents=list(logical_parents),
            source_pins=pins,
            engine_versions=self.step.code.engines,
        )
        self.id, self.logical_id = self.record.id, self.record.logical_id(logical_parents.values())
        self._message = blanker(store)(options.get("message"))
        said = json.dumps([self.record.config, ref, options.get("message")], ensure_ascii=False)
        refuse_secrets(self.secrets, {"": said.encode()}, "the command line")

    @property
    def lease(self) -> Lease:
        assert self._lease
        return self._lease

    def _make_step(self, work: Work, wanted_engines: list[str]) -> Step:
        if isinstance(work, Step):
            return work
        if isinstance(work, BuiltIn):
            return work.as_step()
        if callable(work):
            from cas.derivations.function import function_step

            return function_step(work, wanted_engines, self.options, self.store.path)
        from cas.derivations.command import command_step

        files = {role: input.path for role, input in self.inputs.items() if input.path}
        return command_step(work, self.outputs, files, wanted_engines, self.options, self.store.reporter.notice)

    @cached_property
    def places(self) -> Places:
        return Places(str(self.step.code.folder), self.step.variables)

    def present(self) -> Present:
        """A fresh look at all that lies outside the store."""
        flag = (
            "--source"
            if self.record.source_pins
            else "--ignore-network"
            if self.options.get("ignore_network")
            else None
        )
        return Present(self.store, self.places, self.step.interpreter, flag)

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        self.store.reporter.notice(f"warning: {message}")

    def name_build(self, txn: Transaction, id: str) -> None:
        self.lease.check(txn)
        # A colleague may have taken the default name while the step ran.
        self.ref = ref_names.ref_to_move(txn, self.ref, not self.options.get("name"))
        self.name = refs.short_name(self.ref)
        refs.advance(txn, self.ref, Use(id), message=self._message)

    def result(self, record: BuildRecord, reasons: Sequence[str], volatile: bool = False) -> Derived:
        """A hit has no reasons."""
        said = list(reasons), self.warnings, self.volatile or volatile
        return Derived(
            record.derivation, self.logical_id, self.name, not reasons, record.outputs, *said, build=record.id
        )
