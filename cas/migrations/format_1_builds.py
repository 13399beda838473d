"""Makes a build of each time that a step of format 1 ran.

That format noted what each role consumed, but not whose output it was. Every candidate from before the step is kept.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from cas.graph import events, links, objects
from cas.graph.events import Stamp, WasAdded, WasBuilt
from cas.graph.kinds.build import BuildRecord, Consumed
from cas.graph.kinds.derivation import DerivationRecord
from cas.graph.links import Link, Relation
from cas.graph.origins import ADDED, Origin, Origins, builds_of, inside
from cas.graph.sightings import holders_of, makers_of_files, sightings
from cas.splits import sets
from cas.store.catalogue.tables import Table, key_number
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import Made


class OldLink(NamedTuple):
    tie: bytes
    role: str
    target: str


def seconds_in_ns(time: datetime) -> int:
    return int(time.timestamp()) * 10**9


@dataclass(eq=False)
class _Ran:
    step: str
    event: dict[str, Any]
    order: int
    build: str | None = None

    @property
    def time(self) -> str:
        return str(self.event["time"])

    def gave(self, content: str) -> list[str]:
        return [name for name, output in self.event["outputs"].items() if output == content]


class Builds:
    def __init__(self, txn: Transaction, kinds: dict[str, str], old_links: dict[str, list[OldLink]]) -> None:
        self._txn, self._kinds, self._old_links = txn, kinds, old_links
        self._steps: dict[str, DerivationRecord] = {}
        self._states: dict[str, dict[str, Any]] = {}
        self._ran: dict[str, list[_Ran]] = {}
        self._gave: dict[str, list[_Ran]] = defaultdict(list)
        self.current: dict[str, BuildRecord] = {}
        """For each derivation, the build whose outputs it gave."""
        exact_times = defaultdict(list)
        for key, step in txn.salvage_items(Table.BUILDS, None, None):  # it listed builds by logical id and time
            exact_times[(step or b"").hex()].append(key_number(key[32:40]))
            txn.delete(Table.BUILDS, key)
        for id in (id for id, kind in kinds.items() if kind == "derivation"):
            if state := txn.salvage(Table.CONTENTS, bytes.fromhex(id)):
                self._steps[id], self._states[id] = objects.load_as(txn, id, DerivationRecord), json.loads(state)
                txn.delete(Table.CONTENTS, bytes.fromhex(id))
                self._ran[id] = self._take_events(id, sorted(exact_times[id]))
        self._copied_from: dict[str, list[_Ran]] = defaultdict(list)
        self._copies: dict[_Ran, list[bytes]] = defaultdict(list)
        self._find_copies()

    def write(self) -> None:
        for ran in self._candidates_first():
            self._write(ran)
        for id, all_ran in self._ran.items():
            self._settle(id, all_ran)

    def at(self, step: str, order: int) -> str | None:
        """The build that a derivation had at some time."""
        earlier = [ran.build for ran in self._ran.get(step, ()) if ran.order <= order]
        return earlier[-1] if earlier else self.current[step].id if step in self.current else None

    def _take_events(self, id: str, exact_times: list[int]) -> list[_Ran]:
        found: list[_Ran] = []
        for key in self._txn.keys(Table.EVENTS, bytes.fromhex(id)):
            event = json.loads(self._txn.salvage(Table.EVENTS, key) or b"{}")
            if event.get("type") == "build":
                self._txn.delete(Table.EVENTS, key)
                if self._kinds.keys() >= {*event["inputs"].values(), *event["outputs"].values()}:
                    found.append(_Ran(id, event, seconds_in_ns(datetime.fromisoformat(event["time"])) + len(found) + 1))
        # They are those of its builds if it was built here, and those of their arrival if it was pushed or pulled.
        if len(exact_times) == len(found):
            for ran, exact in zip(found, exact_times, strict=True):
                ran.order = exact if 0 <= exact - ran.order < 1.05e9 else ran.order
        if not any(self._is_current(ran) for ran in found):  # its event is damaged
            unknown = {"user": "unknown", "host": "unknown", "time": "1970-01-01T00:00:00+00:00"}
            found.append(_Ran(id, {**self._states[id], **unknown}, 1))
        for ran in found:
            for output in set(ran.event["outputs"].values()):
                self._gave[output].append(ran)
        return sorted(found, key=lambda ran: ran.order)

    def _find_copies(self) -> None:
        """Times had whole seconds. An add from the path of an output, in the second of its build, came after it."""
        seconds = {ran.time for each in self._ran.values() for ran in each}
        for key, value in self._txn.salvage_items(Table.EVENTS, None, None) if seconds else ():
            if (fields := json.loads(value or b"{}")).get("type") != "add" or fields["time"] not in seconds:
                continue
            holders, paths = (
                holders_of(self._txn, id := key[:32].hex()),
                [f"/{file['path']}/" for file in fields["files"]],
            )
            for ran in (ran for holder in holders for ran in self._gave.get(holder, ()) if ran.time == fields["time"]):
                is_there = any(f"/{name}/" in path for name in ran.event["outputs"] for path in paths)
                if is_there and holders.isdisjoint(ran.event["inputs"].values()):
                    self._copied_from[id].append(ran)
                    self._copies[ran].append(key)

    def _is_current(self, ran: _Ran) -> bool:
        return all(ran.event[key] == self._states[ran.step][key] for key in ("inputs", "outputs"))

    def _candidates_first(self) -> Iterator[_Ran]:
        """In the order of time, but after all that it may have used. The link that would close a circle is dropped."""
        begun: set[_Ran] = set()
        waiting = [(ran, False) for each in self._ran.values() for ran in each]
        waiting.sort(key=lambda entry: (entry[0].order, entry[0].step), reverse=True)
        while waiting:
            ran, is_ready = waiting.pop()
            if is_ready:
                yield ran
            elif ran not in begun:
                begun.add(ran)
                waiting.append((ran, True))
                waiting += [(other, False) for role in ran.event["inputs"] for other in self._needs(ran, role)]

    def _needs(self, ran: _Ran, role: str) -> list[_Ran]:
        content = ran.event["inputs"][role]
        if self._output_name(ran, role) is not None:
            return self._from_parent(ran, role)
        if self._kinds[content] == "pile":
            wholes = (whole for whole in self._wholes(ran, content) if not events.of(self._txn, whole, WasAdded))
            return [other for whole in wholes for other in self._gave[whole] if other.time <= ran.time]
        known = {link.target for link in self._old_links.get(ran.step, ()) if link.tie == b"+"}  # "maker of ROLE"
        return self._copied_from[content] + [
            o
            for o in self._gave[content]
            if o.step in known and (o.order < ran.order if o.step == ran.step else o.time <= ran.time)
        ]

    def _output_name(self, ran: _Ran, role: str) -> str | None:
        name: str | None = self._steps[ran.step].config.get("inputs", {}).get(role, {}).get("output")
        return name

    def _from_parent(self, ran: _Ran, role: str) -> list[_Ran]:
        step, content = self._steps[ran.step], ran.event["inputs"][role]
        fitting = [
            other
            for other in self._gave[content]
            if other.step in step.parents
            and self._states[other.step]["logical_id"] == step.config["inputs"][role]["id"]
            and self._output_name(ran, role) in other.gave(content)
        ]
        return (
            [other for other in fitting if other.order <= ran.order]
            or [o for o in fitting if o.time <= ran.time]
            or fitting
        )

    def _wholes(self, ran: _Ran, pile: str) -> list[str]:
        wholes = links.targets(links.to(self._txn, pile, Relation.PILE))
        cut = ((whole, split) for whole in wholes for split in sets.splits_of(self._txn, whole))
        return [
            whole for whole, split in cut if pile in split.piles.values() and split.stamp["time"] <= ran.time
        ] or wholes

    def _input(self, ran: _Ran, role: str) -> Consumed:
        content, needed = ran.event["inputs"][role], [other for other in self._needs(ran, role) if other.build]
        ran.order = max([ran.order, *(other.order + 2 for other in needed)])
        if (name := self._output_name(ran, role)) is not None and needed:
            return Consumed(
                content, "output", tuple(dict.fromkeys(Origin(None, other.build, name) for other in needed))
            )
        if self._kinds[content] == "pile":
            wholes = self._wholes(ran, content)
            return Consumed(
                content, "part", tuple(o for whole in wholes for o in inside(self._origins(whole, ran), whole))
            )
        if self._kinds[content] == "run":
            return Consumed(content, "object", objects.load(self._txn, content).origins(self._txn, content) or ())
        later = {other.build for other in self._gave[content]} - {other.build for other in needed}
        return Consumed(
            content, "object", tuple(o for o in self._origins(content, ran) if o.build not in later - {None})
        )

    def _origins(self, content: str, ran: _Ran) -> Origins:
        found = [seen.origin for seen in sightings(self._txn, content) if seen.order < ran.order]
        origins = tuple(dict.fromkeys([*found[:1], *(origin for origin in found if origin.build)])) or ADDED
        return origins if builds_of(origins) else origins + makers_of_files(self._txn, content, "", ran.order)

    def _write(self, ran: _Ran) -> None:
        txn, event, state = self._txn, ran.event, self._states[ran.step]
        inputs, code = {role: self._input(ran, role) for role in event["inputs"]}, self._steps[ran.step].code
        record = BuildRecord(
            ran.step, inputs, event["outputs"], makers_of_files(txn, code, "", ran.order) if code else ()
        )
        ran.build = record.id
        sizes = (objects.salvage_contents(txn, output) for output in record.outputs.values())
        size = state["size"] if self._is_current(ran) else sum(contents.size for contents in sizes if contents)
        objects.set_contents(txn, {ran.build: Made(size, state["logical_id"], state["volatile"])})
        by = Stamp(event["user"], event["host"], event["time"], ran.order)
        facts = event.get("seconds", 0), event.get("ref", ""), event.get("runtime", {}), event.get("folder", "")
        events.add(txn, ran.build, WasBuilt(*facts, by))
        objects.put(txn, record)
        for key in self._copies[ran]:
            txn.save(Table.EVENTS, key, {**txn.load(Table.EVENTS, key), "order": ran.order + 1})

    def _settle(self, id: str, all_ran: list[_Ran]) -> None:
        """The build that it had stays its newest, and keeps the outputs of the others, as the derivation did."""
        txn, build = self._txn, next(ran.build for ran in reversed(all_ran) if self._is_current(ran)) or ""
        self.current[id] = record = objects.load_as(txn, build, BuildRecord)
        others = {ran.build or "" for ran in all_ran if ran.event["outputs"] != record.outputs}
        links.add(txn, build, [Link(Relation.SUPERSEDED, "", other) for other in sorted(others)])
        if (last := max(all_ran, key=lambda ran: ran.order)).build != build:  # a rival's, which it did not take
            record.unindex(txn, build)
            key, fields = txn.load_all(Table.EVENTS, bytes.fromhex(build))[-1]
            txn.save(Table.EVENTS, key, {**fields, "order": last.order + 1})
            record.index(txn, build)
