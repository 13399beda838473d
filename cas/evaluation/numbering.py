"""`--number-repeats`: rows of one example are its repeats, in the order in which they come."""

import contextlib
from collections import Counter
from collections.abc import Generator

from cas.datasets.mapping import logged
from cas.datasets.mapping.extract import extract
from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.recognise import Fields, choose
from cas.evaluation.logs.answers import Row
from cas.formats.blocks import Block, RowSource
from cas.formats.jsonl import first_rows
from cas.formats.rows import with_fields
from cas.identity import bulk

_SAMPLE_ROWS = 1000


def numbered(sources: list[RowSource], asked: Fields, last: Mapping | None) -> list[RowSource]:
    """The count runs on from one source to the next."""
    counts, mapping = Counter[bytes](), None

    def blocks(source: RowSource) -> Generator[Block, None, None]:
        nonlocal mapping
        if source is sources[0]:
            counts.clear()
        with contextlib.closing(source.blocks()) as given:
            for block in given:
                if mapping is None:
                    sample = first_rows(block, _SAMPLE_ROWS)
                    mapping = choose(asked, last, list(dict.fromkeys(k for row in sample for k in row)), sample).mapping
                yield _number(block, mapping, counts)

    return [
        source._replace(blocks=lambda source=source: blocks(source), reading=f"{source.reading} numbered")  # type: ignore[misc]
        for source in sources
    ]


def _number(block: Block, mapping: Mapping, counts: Counter[bytes]) -> Block:
    text, problems = block.to_lines()
    examples = extract(text, mapping)
    is_joined = mapping.traces is not None and mapping.traces["against"]
    keys = bulk.input_keys(examples.inputs if is_joined else zip(examples.inputs, examples.references, strict=True))
    lines, added = [b""] * examples.total, [Row()] * examples.total
    for number, line, key, output in zip(examples.kept, examples.lines, keys, examples.traces[0], strict=True):
        lines[number], added[number] = line, {logged.REPEAT: counts[key]}
        counts[key] += len(output) if isinstance(output, list) else 1
    return Block(text := with_fields(lines, added), len(text), problems=problems + examples.problems)
