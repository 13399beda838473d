"""The input files, each made once."""

from pathlib import Path

from tests.bench import rows as generators


def made(name, write):
    if not (path := Path(name).absolute()).exists():
        write(draft := path.with_name(f"draft-{name}"))
        draft.rename(path)
    return path


def of_size(shape, count):
    def write(path):
        if shape == "prose" and count > 1_000_000:  # much faster than generating it
            generators.write_multiplied(of_size(shape, 1_000_000), path, count // 1_000_000)
        else:
            generators.write_rows(path, count, shape)

    return made(f"{shape}-{count}.jsonl", write)


def shaped(options, shape="prose", share=1.0):
    return of_size(shape, int(options.rows * share))


def small_files(options):
    def write(folder):
        for number in range(options.rows // 10):
            (folder / str(number % 100)).mkdir(parents=True, exist_ok=True)
            (folder / str(number % 100) / f"{number}.txt").write_text(f"file {number}\n" * 40)

    return made(f"files-{options.rows // 10}", write)


def edited(options):
    return made(f"edited-{options.rows}.jsonl", lambda to: generators.write_edited(shaped(options), to))


def shuffled(options):
    return made(f"shuffled-{options.rows}.jsonl", lambda to: generators.write_shuffled(shaped(options), to))
