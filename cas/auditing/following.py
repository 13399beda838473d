"""Following each test item down the graph, from where it stands to what is audited."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

from cas.auditing.picking import only_picks
from cas.auditing.searching import Searcher, Source
from cas.auditing.survey import Blind, Site, Survey
from cas.files import unpacking
from cas.graph.origins import Use
from cas.support.phrases import first_few


class Cause(NamedTuple):
    use: Use
    source: Source | None
    """Where the items stand. None if `use` is a step that read them, and may have passed them on in other words."""


Carried = dict[Cause, int]
"""A bit for each item. One of these is never changed, since several uses may share it."""


def bits_of(items: Iterable[int]) -> int:
    flags = bytearray()
    for item in items:
        flags.extend(bytes(max(item // 8 + 1 - len(flags), 0)))
        flags[item // 8] |= 1 << item % 8
    return int.from_bytes(flags, "little")


def _joined(parts: list[Carried]) -> Carried:
    if len(distinct := list({id(part): part for part in parts if part}.values())) == 1:
        return distinct[0]
    joined: Carried = {}
    for cause, items in (each for part in distinct for each in part.items()):
        joined[cause] = joined.get(cause, 0) | items
    return joined


def _doubting(carried: Carried, doubted: int, step: Use) -> Carried:
    """Of those items, it is no longer known whether they are there."""
    lost = reduce(or_, (items for cause, items in carried.items() if cause.source), 0) & doubted
    if not lost:
        return carried
    sure = {cause: left for cause, items in carried.items() if (left := items & ~lost if cause.source else items)}
    return _joined([sure, {Cause(step, None): lost}])


class Following:
    """For the `number`th of the searcher's wanted sets."""

    def __init__(self, survey: Survey, searcher: Searcher, number: int) -> None:
        self._survey, self._sites, self._searcher, self._number = survey, survey.sites, searcher, number
        self._carried: dict[Use, Carried] = {}
        self.blind: list[tuple[Use, Blind]] = []
        self.cleared: set[Use] = set()
        """The steps whose word is taken that they used the items only to filter."""
        searcher.look_at_media(source for site in self._sites.values() for source in site.sources)
        for use in self._from_the_top():
            site = self._sites[use]
            self.blind += [(use, blind) for blind in (*site.blind, *self._unsearchable(site))]
            own = {Cause(use, source): items for source in site.sources if (items := self._items_in(source))}
            self._carried[use] = _joined([own, *(self._from(above, use, own) for above in site.above)])
        self.arrived = _joined([self._carried[end] for end in survey.ends])

    def _from_the_top(self) -> Iterator[Use]:
        """Each use after all that are above it."""
        seen, waiting = set(), [(end, False) for end in self._survey.ends]
        while waiting:
            use, is_ready = waiting.pop()
            if is_ready:
                yield use
            elif use not in seen:
                seen.add(use)
                waiting += [(use, True), *((above, False) for above in reversed(self._sites[use].above))]

    def _items_in(self, source: Source) -> int:
        return bits_of(self._searcher.search(source).hits[self._number])

    def _from(self, above: Use, use: Use, own: Carried) -> Carried:
        """What gets into `use` from one thing above it."""
        carried, step, site = self._carried.get(above, {}), self._sites[above], self._sites[use]
        if above in site.speakers and use not in self._survey.ends:  # what a model has seen, it may say
            return _doubting(carried, -1, above)
        if step.build is None or site.build is not None or not (carried or step.filters):
            return carried
        filters = (source for each in step.filters for source in self._sites[each].sources)
        filtered = reduce(or_, map(self._items_in, filters), 0)
        if not self._is_data(use, step):
            kept = carried if step.makes_model else _doubting(carried, filtered, above)
            return _joined([kept, {Cause(above, None): filtered} if filtered else {}])

        shown, searched = reduce(or_, own.values(), 0), list(map(self._searcher.search, site.sources))
        for whole in site.wholes:  # those went to another pile
            shown |= self._items_in(whole)
        carried = {cause: left for cause, items in carried.items() if (left := items & ~shown)}
        if not carried:
            self.cleared.update([above] if filtered and not step.picks else [])
            return {}
        is_gone = any(found.is_gone for found in searched)
        if not is_gone and (picked := self._picked(site, step)) is not None:
            return {cause: items for cause, items in carried.items() if cause in picked}
        self.cleared.update([above] if filtered else [])
        if not (is_gone or site.names_files or any(found.has_prose for found in searched)):  # features, or scores
            return _doubting(carried, filtered, above)
        return _doubting(carried, -1, above)

    def _is_data(self, use: Use, step: Site) -> bool:
        """Whether its own rows say what it holds. Anything else, such as a model, holds all that went into it."""
        site = self._sites[use]
        # Someone who audits a step that wrote no rows asks what that step was given.
        is_asked = use in self._survey.ends and not any(map(self._has_rows, self._survey.ends))
        if is_asked or site.is_weights or not site.sources:
            return False
        for source in (source for source in site.sources if source.sort == "blob"):
            found = self._searcher.search(source)
            if found.unread or found.media or not all(map(unpacking.is_data, found.read or [source.name])):
                return False
        return not step.makes_model

    def _has_rows(self, use: Use) -> bool:
        files = (name for source in self._sites[use].sources for name in self._searcher.search(source).read)
        return any(source.sort == "rows" for source in self._sites[use].sources) or any(map(unpacking.is_table, files))

    def _picked(self, site: Site, step: Site) -> set[Cause] | None:
        """If the step only picked rows: the causes that those may carry in a form that no search finds."""
        inputs = [above for above in step.above if not self._sites[above].build]
        unseen = {use: {cause for cause in self._carried.get(use, ()) if cause.use != use} for use in inputs}
        if step.picks:
            return set[Cause]().union(*unseen.values())
        plain = [use for use in inputs if not unseen[use]]
        for among in [plain, inputs] if plain != inputs else [plain]:
            sources = [source for use in among for source in self._sites[use].sources]
            if only_picks(self._searcher, self._number, site.sources, [*sources, *step.sources]):
                return set[Cause]().union(*(unseen[use] for use in among))
        return None

    def _unsearchable(self, site: Site) -> Iterator[Blind]:
        """The files of one object make one gap."""
        unread, obscure, gone = list[str](), list[str](), list[str]()
        wants_words = self._searcher.probe.value.wanted[self._number].has_words
        for source in (*site.sources, *site.glanced):
            found, name = self._searcher.search(source), source.name
            unsearched = found.unread + ([] if self._searcher.files[self._number].are_all else found.media)
            if site.was_added and source.sort != "record" and found.has_unreadable_rows and wants_words:
                cause = f"{name or 'it'} has rows of token ids or other codes, which no recorded step made"
                yield Blind(cause, name if source.sort == "outside" else None)
            if source.sort == "outside":
                if unsearched or not all(map(unpacking.is_plain, found.read)):
                    yield Blind(f"it read {name}, which no recorded step made, and which is not plain text", name)
                elif source in site.glanced and found.hits[self._number]:
                    yield Blind(f"it looked at {name}, which holds some of the inputs; a cache may have them", name)
            elif source.sort == "rows" and found.is_gone:
                fate = "replaced by an erasure" if self._searcher.is_erased(source) else "collected"
                yield Blind(f"the rows of {source.key[:12]} were {fate}")
            elif source.sort == "rows" and found.unread:
                yield Blind(
                    f"{source.key[:12]} has a picture past the limit of size, which was compared only by its bytes"
                )
            elif source.sort == "blob" and site.was_added:
                gone += [name] * found.is_gone
                unread += unsearched
                obscure += [] if site.build else sorted(file for file in found.read if not unpacking.is_plain(file))
        causes = [f"gc or an erasure has taken {first_few(gone)}"] if gone else []
        if unread or obscure:
            causes.append(f"no recorded step made {first_few(unread + obscure)}, which is not known to be plain text")
        yield from [Blind("; ".join(causes))] if causes else []
