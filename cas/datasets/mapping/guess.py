"""Which of the known shapes some rows have. A guess that may be wrong is never acted on."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from cas.datasets.mapping import shapes
from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.paths import FieldPath, Operation, folded, follow
from cas.datasets.mapping.shapes import SHAPES, Shape
from cas.formats.media import MEDIA

Row = dict[str, Any]

_ASSISTANTS = ("assistant", "gpt", "model", "bot", "function_call")
_MEDIA_FILE = re.compile(rf"\S[^\n]{{0,300}}({'|'.join(map(re.escape, sorted(MEDIA)))})", re.IGNORECASE)
_NEARLY_ALL, _LEAST_PASSAGE = 0.75, 60


class Guess(NamedTuple):
    mapping: Mapping
    is_sure: bool


def plain_name(field: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", field))).casefold()


def _speaker(turn: Any) -> str | None:
    found = follow(turn, ("role",)) or follow(turn, ("from",))
    return None if found is None else str(found).lower()


_HOLDS: dict[str, Callable[[Any], bool]] = {
    "chat": lambda value: _speaker(follow(value, (-1,))) is not None,
    "answered chat": lambda value: _speaker(follow(value, (-1,))) in _ASSISTANTS,
    "prompt chat": lambda value: _speaker(follow(value, (-1,))) not in (None, *_ASSISTANTS),
    "transcript": lambda value: isinstance(value, str) and "Assistant:" in value,
}


class Sample:
    """`fields` are all that may have a role. Those that are `sparse` are known to be missing from later rows."""

    def __init__(self, fields: Collection[str], rows: Sequence[Row], sparse: Collection[str] = ()) -> None:
        self._rows, self._sparse = rows, set(map(folded, sparse))
        spellings = defaultdict(list)
        for field in fields:
            spellings[folded(field)].append(field)
        self._spellings = {found[0]: found for found in spellings.values()}
        self._names = {field: plain_name(field) for field in self._spellings}
        self._columns: dict[str, list[Any]] = {}

    def guess(self, *, checks_copies: bool = True) -> Guess | None:
        for shape in SHAPES:
            if found := self._under(shape, checks_copies):
                return found
        return None

    def all_but_answers(self) -> Mapping | None:
        """For rows of no known shape, if one field is known to be their label."""
        if reference := self._reference((*shapes.LABELS, *shapes.ANSWERS), ()):
            inputs = self._unknown([reference])
            return self._mapping(Shape(()), inputs[:1], inputs[1:], reference) if inputs else None
        return None

    def _under(self, shape: Shape, checks_copies: bool) -> Guess | None:
        main: list[str] = []
        for name in shape.inputs:
            fitting = self._named(name, main)
            main += [field for field in fitting if self._is_usual(field) or re.fullmatch(shape.may_be_blank, name)][:1]
        if len(main) < len(shape.inputs) or not any(map(self._is_usual, self._named(shape.needs))):
            return None
        if shape.holds and not self._nearly_all(_HOLDS[shape.holds], main[0]):
            return None
        reference = self._reference(shape.references, main)
        if shape.references and reference is None:
            return None
        taken = [*main, reference or ""]
        parts = self._parts(shape, main[0], taken, reference is not None)
        if shape.is_yes_or_no and (self._named(shapes.CHOICES) or not self._nearly_all(_is_yes_or_no, reference or "")):
            return None
        parts += [field for field in self._unknown(taken + parts) if reference and self._offers(field, reference)]
        parts = [field for field in self._names if field in parts]
        unknown = self._unknown(taken + parts + self._named(shape.apart))
        if shape.is_strict and any(self._nearly_all(lambda v: isinstance(v, dict), field) for field in unknown):
            return None
        is_sure = not any(map(self._is_usual, self._named(shape.unless, taken)))
        is_sure &= not (shape.is_strict and (any(map(self._is_usual, unknown)) or len(self._names) == 1))
        mapping = self._mapping(shape, main, parts, reference)
        passages = [field for field in unknown if reference and self._is_passage(field, main + parts)]
        if telling := list(dict.fromkeys(passages + self._telling_apart(mapping, unknown))) if checks_copies else []:
            return Guess(self._mapping(shape, main, parts + telling, reference), False)
        return Guess(mapping, is_sure)

    def _named(self, pattern: str, but: Collection[str] = ()) -> list[str]:
        return [field for field, name in self._names.items() if re.fullmatch(pattern, name) and field not in but]

    def _column(self, field: str) -> list[Any]:
        if field not in self._columns:
            values = ((row[each] for each in self._spellings[field] if each in row) for row in self._rows)
            self._columns[field] = [next(each, None) for each in values]
        return self._columns[field]

    def _is_usual(self, field: str) -> bool:
        return 2 * sum(value is not None for value in self._column(field)) >= len(self._rows)

    def _nearly_all(self, test: Callable[[Any], bool], field: str) -> bool:
        results = [test(value) for value in self._column(field) if value not in (None, [])]
        return sum(results) >= _NEARLY_ALL * len(results) > 0 or results.count(False) == 1 < sum(results)

    def _reference(self, names: Sequence[str], but: Collection[str]) -> str | None:
        """One that few rows have will do, unless they have a usual one under any other name."""
        fitting = [field for name in names for field in self._named(name, but)]
        usual = next(filter(self._is_usual, fitting), None)
        if usual or any(map(self._is_usual, self._named("|".join(shapes.ANSWERS), but))):
            return usual
        return next(iter(fitting), None)

    def _parts(self, shape: Shape, asked: str, taken: list[str], has_reference: bool) -> list[str]:
        named = set(self._named(f"{shapes.PARTS}|{shape.parts}")) - set(self._named(shapes.ANSWER_SIDE))
        named |= set(self._named("answer_(choices|options)" + f"|{shapes.OFFERED_ANSWERS}" * has_reference))
        if not {"a", "b"} <= set(self._names.values()):
            named -= set(self._named("[a-j]"))
        named |= {field for field in self._unknown(taken) if self._nearly_all(_is_media, field)}
        named -= {field for field in self._named(shapes.RENDERINGS) if self._renders(field, asked)}
        return [field for field in self._names if field in named - {*taken, *self._named(shape.apart)}]

    def _renders(self, field: str, asked: str) -> bool:
        pairs = zip(self._column(asked), self._column(field), strict=True)
        found = [part.strip() in whole for part, whole in pairs if isinstance(part, str) and isinstance(whole, str)]
        return 2 * sum(found) > len(found)

    def _offers(self, field: str, reference: str) -> bool:
        """Whether it is a list of texts, from which the reference picks one."""

        def picks(choices: Any, answer: Any) -> bool:
            if not (isinstance(choices, list) and choices[1:] and all(isinstance(each, str) for each in choices)):
                return False
            return answer in choices or str(answer) in [
                *map(str, range(len(choices) + 1)),
                *"ABCDEFGHIJ"[: len(choices)],
            ]

        found = list(map(picks, self._column(field), self._column(reference)))
        return sum(found) >= _NEARLY_ALL * len(found) > 0 and len(set(map(str, self._column(field)))) > 1

    def _is_passage(self, field: str, asked: list[str]) -> bool:
        """Whether it is prose, and longer than all that is asked."""
        if not (self._is_usual(field) and self._nearly_all(lambda v: isinstance(v, str) and _is_content(v), field)):
            return False
        own, *others = (sum(len(str(v)) for v in self._column(each) if v is not None) for each in (field, *asked))
        return own > max(sum(others), _LEAST_PASSAGE * len(self._rows)) and not self._renders(field, asked[0])

    def _unknown(self, taken: Collection[str]) -> list[str]:
        return self._named(f"(?!({shapes.ANSWER_SIDE}|{shapes.METADATA})$).*", taken)

    def _telling_apart(self, mapping: Mapping, unknown: list[str]) -> list[str]:
        """The unknown texts in which more than a few rows with one input differ. They may be part of the problem."""
        texts = [field for field in unknown if self._nearly_all(_is_content, field)]
        alike, asked = defaultdict(list), [self._field(path) for path in mapping.input]
        for number, values in enumerate(zip(*map(self._column, asked), strict=True)) if texts else ():
            alike[json.dumps([follow(v, path[1:]) for v, path in zip(values, mapping.input, strict=True)])].append(
                number
            )

        def merged(field: str) -> int:
            column = self._column(field)
            return sum(len({json.dumps(column[row]) for row in rows}) - 1 for rows in alike.values() if rows[1:])

        return [field for field in texts if merged(field) >= max(2, len(self._rows) / 50)]

    def _field(self, path: FieldPath) -> str:
        return next(field for field in self._names if folded(field) == folded(str(path[0])))

    def _mapping(self, shape: Shape, main: list[str], parts: list[str], reference: str | None) -> Mapping:
        def path(field: str) -> FieldPath:
            """The names of several inputs enter the ids, so letter case must not."""
            name = field.strip().upper() if len(field.strip()) == 1 else folded(field)
            is_blank = bool(re.fullmatch(shape.may_be_blank, self._names[field]))
            is_sparse = None in self._column(field) or folded(field) in self._sparse
            if is_sparse and (is_blank or field in parts):
                return name, Operation("else", "" if is_blank else None)
            return (name,)

        scored = [
            (folded(field), Operation("keys", None))
            for field in self._named(shapes.SCORED_CHOICES)
            if None not in self._column(field)
        ]
        inputs = [*map(path, main + parts), *scored] if parts or main[1:] or scored else [(main[0],)]
        if shape.cut:
            return Mapping((inputs[0] + shape.cut[0], *inputs[1:]), (main[0], *shape.cut[1]))
        return Mapping(tuple(inputs), None if reference is None else (reference,))


def _is_yes_or_no(value: Any) -> bool:
    return str(value).lower() in ("0", "1", "true", "false")


def _is_media(value: Any) -> bool:
    if isinstance(value, dict):
        return value.keys() == {"bytes", "path"}  # as Hugging Face keeps them
    return isinstance(value, str) and _MEDIA_FILE.fullmatch(value) is not None


def _is_content(value: Any) -> bool:
    return isinstance(value, (list, dict)) or (isinstance(value, str) and (" " in value.strip() or not value.isascii()))
