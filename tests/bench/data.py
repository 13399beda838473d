"""The input files, each made once."""

from pathlib import Path

from tests.bench import rows as generators


def made(name, write):
    if not (path := Path(name).absolute()).exists():
        write(draft := path.with_name("draft"))
        draft.rename(path)
    return path


def shaped(options, shape="prose", share=1.0):
    count = int(options.rows * share)
    return made(f"{shape}-{count}.jsonl", lambda path: generators.write_rows(path, count, shape))


def edited(options):
    return made(f"edited-{options.rows}.jsonl", lambda to: generators.write_edited(shaped(options), to))


def shuffled(options):
    return made(f"shuffled-{options.rows}.jsonl", lambda to: generators.write_shuffled(shaped(options), to))
