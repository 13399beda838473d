"""The texts in an input, and what each is to it."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from cas.identity.files import is_file
from cas.matching.spelling import as_number, as_typed, is_turn, said_in, unpacked

_CHOICE = re.compile(
    r"[a-j]|.*(choice|option|ending|distractor|candidate).*|(answer|sol|op)[_ ]?[a-e\d]", re.IGNORECASE
)
_NAME = re.compile(r"(.*[_. -])?(id|uid|uuid|guid|idx|index|hash|url)", re.IGNORECASE)
_PROSE = re.compile(r"[^\W\d_]{2}[,.:?]? [^\s\"]+ [^\s\"{\[]|[\u0e00-\u0eff\u2e80-\ud7ff]{4}")
# A shorter input goes with many instructions, and a shorter instruction with many inputs.
_OWN_TO_ONE_TASK = 50, 120
_FILE, _WORDS_BESIDE_A_FILE = "\0", 15


class Text(NamedTuple):
    text: str
    can_stand_alone: bool
    """Whether it might be the question. A choice or a number is not."""
    is_choice: bool = False


def is_prose(text: str) -> bool:
    """Whether it has a word with two more after it, as opposed to being a label or some numbers."""
    return (" " in text or not text.isascii()) and _PROSE.search(text) is not None


def texts_of(input: Any) -> list[Text]:
    """Less the roles and the system prompt of a chat, and less any field that only numbers the row."""
    if type(input) is str and (input[:1] not in "[{" or type(input := unpacked(input)) is str):
        return [Text(input, as_number(input) is None)]
    found = list(_texts(input, ""))
    # A short question about a picture is asked about many.
    if any(key == _FILE for key, _ in found) and not any(
        text.text.count(" ") >= _WORDS_BESIDE_A_FILE for _, text in found
    ):
        return []
    found = [(key.lower(), text) for key, text in found if not _NAME.fullmatch(key)] or found
    alone = [key for key, text in found if text.can_stand_alone]
    if "instruction" in alone and sum(not text.is_choice for _, text in found) > 1:
        return [
            text._replace(
                can_stand_alone=text.can_stand_alone and len(text.text) > _OWN_TO_ONE_TASK[key == "instruction"]
            )
            for key, text in found
        ]
    return [text for _, text in found]


def _texts(value: Any, key: str) -> Iterator[tuple[str, Text]]:
    if isinstance(value, str) and (value[:1] not in "[{" or isinstance(value := unpacked(value), str)):
        is_choice = bool(_CHOICE.fullmatch(key))
        yield from [(key, Text(value, not is_choice and as_number(value) is None, is_choice))] if value.strip() else []
    elif isinstance(value, list):
        if value and all(map(is_turn, value)):
            yield from (found for said in said_in(value) for found in _texts(said, ""))
        else:
            is_choices = len(value) > 1 and bool(key) and all(isinstance(item, str) for item in value)
            yield from (found for item in value for found in _texts(item, "choices" if is_choices else key))
    elif isinstance(value, dict) and "blob" in value and is_file(value):
        yield _FILE, Text(value["blob"], False)
    elif isinstance(value, dict):
        is_choices = bool(_CHOICE.fullmatch(key))
        yield from (found for name, item in value.items() for found in _texts(item, key if is_choices else name))
    elif value is not None:
        yield key, Text(as_typed(value), False, bool(_CHOICE.fullmatch(key)))


def values_in(value: Any) -> Iterator[Any]:
    """All that is neither an object nor an array, at any depth."""
    waiting = [value]
    for part in waiting:  # it grows meanwhile
        if isinstance(part, (dict, list)):
            waiting += part.values() if isinstance(part, dict) else part
        else:
            yield part
