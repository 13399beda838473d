"""The stretch of a row or a text that is most like an item."""

import contextlib
import json
import re

import numpy as np

from cas.matching.texts import values_in

_WORD = re.compile(r"[\u2e80-\ud7ff]|[^\W\u2e80-\ud7ff]+")


def excerpt(data: bytes, is_row: bool, item: str) -> str:
    wanted = [word.casefold() for word in _WORD.findall(item)]
    texts = [data.decode(errors="replace")]
    if is_row:
        with contextlib.suppress(ValueError, RecursionError):
            texts = [value for value in values_in(json.loads(data)) if isinstance(value, str) and " " in value] or texts
    return max((_best_stretch(text, wanted) for text in texts), key=lambda found: found[0])[1].strip()


def _best_stretch(text: str, wanted: list[str]) -> tuple[float, str]:
    """With the share of its words and the item's that both have."""
    words, known = list(_WORD.finditer(text)), set(wanted)
    if len(words) > 2 * len(wanted) + 8:
        width = len(wanted) * 5 // 4 + 2
        running = np.cumsum([0, *(word[0].casefold() in known for word in words)])
        start = int(np.argmax(running[width:] - running[:-width]))
        start += next((at for at, word in enumerate(words[start : start + width]) if word[0].casefold() in known), 0)
        words = words[start : start + width]
        text = text[words[0].start() : words[-1].end()]
    own = {word[0].casefold() for word in words}
    return len(own & known) / max(len(own | known), 1), text
