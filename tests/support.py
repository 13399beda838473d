"""Helpers for the tests. The formulas here are written out plainly, and share no code with cas."""

import hashlib
import json
import os
import random
import subprocess
import sys
import unicodedata
from pathlib import Path
from typing import NamedTuple

import pytest

PROJECT = Path(__file__).resolve().parents[1]
CORPUS = (PROJECT.parent / "shared" / "corpus").resolve()
CAS = [sys.executable, "-m", "cas"]
THOROUGH = bool(os.environ.get("CAS_TEST_THOROUGH"))


def corpus(name):
    if not (CORPUS / name).exists():
        pytest.skip("the corpus of public files is absent")
    return CORPUS / name


def plain_json(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode()


def plain_id(value):
    return hashlib.sha256(plain_json(value)).hexdigest()


def plain_normal(value):
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.replace("\r\n", "\n").replace("\r", "\n"))
    if isinstance(value, list):
        return [plain_normal(item) for item in value]
    return {key: plain_normal(item) for key, item in value.items()} if isinstance(value, dict) else value


def example_id(input, reference=None):
    return plain_id(["example-v1", plain_normal(input), plain_normal(reference)])


def plain_pile(key, salt="v1", ratios=(0.2, 0.4, 0.4)):
    u, running = int(plain_id(["split-v1", salt, key])[:8], 16) / 16**8, 0.0
    used = [(pile, ratio) for pile, ratio in zip(("train", "dev", "test"), ratios, strict=True) if ratio > 0]
    for pile, ratio in used:
        running += ratio / sum(ratios)
        if u < running:
            return pile
    return used[-1][0]


def questions(count, start=0):
    return [{"question": f"What comes after {n}, in order?", "answer": str(n + 1)} for n in range(start, start + count)]


def problems(count, seed=0):
    """Rows whose questions have nothing in common but little words."""
    chance = random.Random(seed)

    def word():
        return "".join(chance.choices("bcdfgklmnprstvz", k=2)) + "".join(chance.choices("aeiou", k=3))

    def question():
        subject = " ".join(word() for _ in range(9))
        return f"If the {subject} has {chance.randrange(99)} {word()}, what's {word()} of {word()}?"

    return [{"question": question(), "answer": str(number)} for number in range(count)]


def write_rows(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def write(files):
    """A text that begins with `#!` is made executable."""
    for path, text in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
        if text.startswith("#!"):
            Path(path).chmod(0o755)


def read_rows(source):
    data = source if isinstance(source, bytes) else Path(source).read_bytes()
    return [json.loads(line) for line in data.split(b"\n") if line]


def flip_byte(path, offset):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 0x10
    Path(path).write_bytes(data)


def segments(folder=".cas"):
    """Largest first."""
    return sorted(Path(folder, "segments").iterdir(), key=lambda path: -path.stat().st_size)


def snapshot(folder=".cas"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


class Result(NamedTuple):
    status: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode().strip()

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def rows(self):
        return read_rows(self.data)

    @property
    def hint(self):
        return self.err.partition("hint: ")[2].strip()


def spawn(*words, stdin=b"", status=0, **options):
    """Run the command in a process of its own."""
    done = subprocess.run([*CAS, *map(str, words)], input=stdin, capture_output=True, timeout=120, **options)
    assert done.returncode == status, done.stderr.decode()
    assert b"Traceback" not in done.stderr or words[0] in ("derive", "judge")
    return Result(done.returncode, done.stdout, done.stderr.decode())
