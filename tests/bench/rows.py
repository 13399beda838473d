"""Seeded generators of benchmark data, in several shapes."""

import json
import random
from itertools import accumulate

_COMMON = (
    "the of and to a in is that it for was on are as with they at be this from have or by one had not but "
    "what all were when we there can an your which their said if do will each about how up out them then "
    "she many some so these would other into has more her two like him see time could no make than first "
    "been its who now people my made over did down only way find use may water long little very after"
)
_ONSETS = "b c d f g h l m n p r s t v w st tr pr ch sh th br cl gr pl sp"
_CODAS = "n r s t l d m ng nt st ck"
_HANZI = [chr(code) for code in range(0x4E00, 0x4E00 + 3000)]


class Prose:
    """Sentences over a vocabulary of 20,000 words with Zipf's frequencies, and some recurring phrases."""

    def __init__(self, seed, cjk=False):
        self.random = rng = random.Random(seed)
        words = _HANZI if cjk else _COMMON.split() + [self._word() for _ in range(20_000)]
        weights = list(accumulate(1 / (rank + 2) ** 1.15 for rank in range(len(words))))
        self.space = "" if cjk else " "
        phrases = [self.space.join(rng.choices(words, cum_weights=weights, k=rng.randint(1, 4))) for _ in range(60_000)]
        weights = list(accumulate(1 / (rank + 2) for rank in range(len(phrases))))
        self.sentences = [
            self.space.join(rng.choices(phrases, cum_weights=weights, k=rng.randint(3, 7))).capitalize() + "."
            for _ in range(200_000)
        ]

    def _word(self):
        pick = self.random.choice
        syllables = (pick(_ONSETS.split()) + pick("aeiou") for _ in range(self.random.randint(1, 3)))
        return "".join(syllables) + pick(_CODAS.split())

    def text(self, sentences):
        return self.space.join(self.random.choices(self.sentences, k=sentences))


def _chat(prose, index):
    turns = [("system", "You are a careful assistant."), ("user", prose.text(2)), ("assistant", prose.text(3))]
    return {"messages": [{"role": role, "content": content} for role, content in turns], "id": index}


def _floats(prose, index):
    return {"input": [round(prose.random.gauss(0, 1), 6) for _ in range(48)], "target": index % 10}


SHAPES = {
    "prose": lambda prose, index: {"id": index, "question": prose.text(3), "answer": prose.text(4)},
    "chat": _chat,
    "accents": lambda prose, index: {
        "id": index,
        "question": prose.text(3).replace("ba", "bé").replace(" a ", " \u2019à "),
        "answer": prose.text(4).replace("to", "tö"),
    },
    "cjk": lambda prose, index: {"id": index, "question": prose.text(5), "answer": prose.text(6)},
    "tiny": lambda prose, index: {"input": f"{index} {prose.text(1)[:14]}", "target": index % 7},
    "huge": lambda prose, index: {"id": index, "question": prose.text(1400), "answer": prose.text(100)},
    "floats": _floats,
    "repeated": lambda prose, index: {"id": index, "question": prose.sentences[0], "answer": prose.text(6)},
}


def write_rows(path, count, shape="prose", seed=1):
    prose, make = Prose(seed, cjk=shape == "cjk"), SHAPES[shape]
    encode = json.JSONEncoder(ensure_ascii=False).encode
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(encode(make(prose, index)) + "\n" for index in range(count))


def write_edited(source, path, share=0.01, seed=2):
    """A copy with a random share of the answers corrected."""
    rng = random.Random(seed)
    with open(source, "rb") as rows, open(path, "wb") as file:
        file.writelines(row[:-3] + b' Corrected."}\n' if rng.random() < share else row for row in rows)


def write_shuffled(source, path, seed=3):
    with open(source, "rb") as file:
        rows = file.readlines()
    random.Random(seed).shuffle(rows)
    with open(path, "wb") as file:
        file.writelines(rows)


def write_multiplied(source, path, times):
    """Several copies, each with questions of its own."""
    with open(path, "wb") as file:
        for copy in range(times):
            with open(source, "rb") as rows:
                while block := rows.read(1 << 22) + rows.readline():
                    file.write(block.replace(b'"question": "', b'"question": "%d' % (copy + 1)))
