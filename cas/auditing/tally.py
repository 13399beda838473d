"""Gathers what each pass finds of one test set, and makes the answer of it."""

from collections import Counter, defaultdict

import numpy as np

from cas.auditing.following import Cause, Following
from cas.auditing.report import COPIES, Audit, Finding, Gap, Match, Verdict
from cas.auditing.searching import Located, Searcher
from cas.auditing.survey import Blind, Survey
from cas.auditing.trust import Trust
from cas.auditing.wanted import Modes
from cas.datasets.read.dataset import load_dataset
from cas.graph.origins import Use
from cas.matching.exact import SHORTEST_CONTAINED
from cas.matching.paraphrases import Embedder
from cas.matching.pictures import is_available
from cas.splits.gate import Gate
from cas.store.store import Store

_MOST_GAPS_EACH = 10


class Tally:
    def __init__(self, store: Store, name: str, id: str, survey: Survey) -> None:
        self._name, self._id, self._survey = name, id, survey
        self.dataset = load_dataset(store, id)
        self._found: dict[Cause, dict[int, Located]] = defaultdict(dict)
        self._doubted: dict[Use, set[int]] = defaultdict(set)
        self._blind: dict[tuple[Use, Blind], None] = {}
        self._cleared: set[Use] = set()
        self._rows: set[int] = set()
        """Throughout, an item goes by its first row in the test set."""
        self._texts: dict[int, str] = {}
        self._counts = Counter[str]()
        self._checked = 0, 0

    def take(self, rows: list[int], searcher: Searcher, number: int) -> None:
        following, wanted = Following(self._survey, searcher, number), searcher.probe.value.wanted[number]
        for cause, bits in following.arrived.items():
            flags = np.frombuffer(bits.to_bytes(len(rows) // 8 + 1, "little"), np.uint8)
            items = np.flatnonzero(np.unpackbits(flags, bitorder="little")).tolist()
            if cause.source is None:
                self._doubted[cause.use].update(rows[item] for item in items)
                continue
            hits = searcher.search(cause.source).hits[number]
            self._found[cause] |= {rows[item]: hits[item] for item in items}
            self._texts |= {rows[item]: wanted.texts[item] for item in items if wanted.texts}
        self._blind |= dict.fromkeys(following.blind)
        self._cleared |= following.cleared
        self._rows.update(rows)
        self._counts.update(groups=wanted.groups.count, short=wanted.short.count, fields=wanted.short.needs_fields)
        self._counts.update(files=(files := searcher.files[number]).count, pictures=len(files.pictures))
        self._checked = searcher.rows_checked, searcher.files_checked

    def result(self, trust: Trust, modes: Modes, embedder: Embedder | None, gate: Gate) -> Audit:
        located = [(row, each.hit.by in COPIES) for found in self._found.values() for row, each in found.items()]
        seen, matched = {row for row, is_copy in located if is_copy}, {row for row, _ in located}
        if modes.show:
            self._log(gate, sorted(matched))
        audit = Audit(
            "UNKNOWN", len(self._rows), len(seen), len(matched - seen), self._name, self._findings(modes.show)
        )
        self._add_gaps(audit, trust)
        verdict: Verdict = "SEEN" if seen else "NEAR" if matched else "UNKNOWN" if audit.unknown else "NOT FOUND"
        audit.verdict, audit.checks = verdict, self._checks(modes, embedder)
        audit.rows_checked, audit.files_checked = self._checked
        return audit

    def _findings(self, with_texts: bool) -> list[Finding]:
        """One for each object, nearest first."""
        by_object: dict[tuple[Use, str], dict[int, Located]] = defaultdict(dict)
        firsts: dict[object, Use] = {}
        nearness = {use: at for at, use in enumerate(self._survey.sites)}
        for (use, source), found in sorted(self._found.items(), key=lambda each: nearness[each[0].use]):
            assert source is not None
            # The same bytes may have come by two ways.
            own = by_object[firsts.setdefault((use.id, source), use), source.key if source.sort == "rows" else use.id]
            own |= {row: each for row, each in found.items() if row not in own or each.hit.rank < own[row].hit.rank}
        findings = []
        for (use, id), found in by_object.items():
            matches = [
                Match(place, row + 1, hit.by, hit.score, *((hit.text, self._texts[row]) if with_texts else ()))
                for row, (hit, place, _) in sorted(found.items())
            ]
            copies = sum(match.by in COPIES for match in matches)
            findings.append(Finding(id, self._survey.path(use, id), copies, matches, len(matches) - copies))
        return findings

    def _log(self, gate: Gate, rows: list[int]) -> None:
        """The rows that are shown beside the items may be test rows of another set."""
        gate.parts(self._name, [(self._id, np.array(rows, np.intp))] if rows else [])
        for (_, source), found in self._found.items():
            if source and source.sort == "rows":
                gate.parts(self._name, [(source.key, np.unique([each.row for each in found.values()]))])

    def _add_gaps(self, audit: Audit, trust: Trust) -> None:
        def gap(use: Use, blind: Blind) -> Gap:
            return Gap(use.id, self._survey.path(use, use.id), blind.cause, trust.name_for(use, blind))

        doubts = [
            (use, Blind(f"it read {len(rows):,} of the inputs, and may have passed them on in another form"))
            for use, rows in self._doubted.items()
        ]
        sorted_: dict[tuple[bool, Use], list[Blind]] = defaultdict(list)
        for use, blind in {(use.id, blind): (use, blind) for use, blind in (*doubts, *self._blind)}.values():
            sorted_[trust.accepts(use, blind), use].append(blind)
        for (is_trusted, use), blinds in sorted_.items():
            rest = [Blind(f"and {len(blinds) - _MOST_GAPS_EACH:,} more of its reads")] * (len(blinds) > _MOST_GAPS_EACH)
            (audit.trusted if is_trusted else audit.unknown).extend(
                gap(use, b) for b in blinds[:_MOST_GAPS_EACH] + rest
            )
        for use, site in self._survey.sites.items():
            limits = [site.limit, "it was given the inputs with --filter-by" if use in self._cleared else None]
            audit.limits += [gap(use, Blind(limit)) for limit in limits if limit]

    def _checks(self, modes: Modes, embedder: Embedder | None) -> list[str]:
        total, short, fields = len(self._rows), self._counts["short"], self._counts["fields"]
        files, pictures = self._counts["files"], self._counts["pictures"]
        worded = total - short - files
        checks = {
            f"example and input: all {total:,} inputs": True,
            f"group: {self._counts['groups']:,} groups": True,
            f"text, however it is formatted: {worded:,} inputs": worded or not files,
            f"near copies: {worded:,} inputs": not modes.exact and (worded or not files),
            f"files, by their bytes: {files:,} inputs": files,
            f"resized and re-encoded copies: {pictures:,} pictures": pictures,
            "no resized or re-encoded pictures, which need the extra `images`": files and not is_available(),
            f"paraphrases, by {embedder and embedder.name}; not rewritten code or translations": embedder,
            f"exactly, as they have under 3 words or are values: {short - fields:,} inputs": short > fields,
            f"only in the same fields, as they have under {SHORTEST_CONTAINED} characters: {fields:,} inputs": fields,
        }
        return [check for check, applies in checks.items() if applies]
