"""100,000 pictures beside DVC and plain files; and finding copies of the photographs that scikit-image ships."""

import csv
import io
import random
import time
from pathlib import Path

import numpy as np
from PIL import Image

import cas
from tests.bench import data
from tests.bench.harness import best, report, scratch, seconds, stored
from tests.bench.tools import DVC

PHOTOGRAPHS = (
    "astronaut.png brick.png camera.png cell.png chelsea.png clock_motion.png coffee.png coins.png grass.png "
    "gravel.png hubble_deep_field.jpg ihc.png moon.png motorcycle_left.png page.png retina.jpg rocket.jpg text.png"
)


def _photographs():
    import skimage
    import sklearn.datasets

    own = [Image.open(Path(skimage.data_dir, name)) for name in PHOTOGRAPHS.split()]
    return [each.convert("RGB") for each in (*own, *map(Image.fromarray, sklearn.datasets.load_sample_images().images))]


def _write_many(count):
    def write(folder):
        chance, photographs = random.Random(0), _photographs()
        for number in range(count):
            whole = chance.choice(photographs)
            x, y = chance.randrange(whole.width - 96), chance.randrange(whole.height - 96)
            (folder / str(number % 100)).mkdir(parents=True, exist_ok=True)
            whole.crop((x, y, x + 96, y + 96)).save(folder / f"{number % 100}/{number}.jpg", comment=str(number))
        _manifest(folder, count, 0)

    return write


def _manifest(folder, count, relabelled):
    (folder / "metadata.csv").unlink(missing_ok=True)
    with open(folder / "metadata.csv", "w") as file:
        rows = ((f"{n % 100}/{n}.jpg", "other" if n < relabelled else f"class {n % 100}") for n in range(count))
        csv.writer(file).writerows([("file_name", "label"), *rows])


def pictures(options):
    count = options.rows // 10
    with scratch(folder := data.made(f"pictures-{count}", _write_many(count))):
        line = f"cas add {folder.name}/metadata.csv --name d --file file_name --reference label"
        ours = report("add", best(line, 2, "rm -rf .cas"), "s")
        before = stored(".cas/segments")
        _manifest(Path(folder.name), count, 50)
        report("add after 50 were relabelled", seconds(line), "s")
        report("  growth of the segments", stored(".cas/segments") - before, "bytes", at_most=0)
        order = random.Random(0).sample(range(count), count)
        paths, times = [f"{folder.name}/{n % 100}/{n}.jpg" for n in order], [time.perf_counter()]
        for path in paths:
            with open(path, "rb") as file:
                file.read()
        times.append(time.perf_counter())
        rows = cas.open().dataset("d")
        times.append(time.perf_counter())
        for number in order:
            rows[number]
        plain, opening, reading = np.diff([*times, time.perf_counter()])
        report(f"shuffled reads ({count / reading:,.0f} a second), plain files / cas", plain / reading, "x", at_least=1)
        report(f"  with the {opening:.2f} s of dataset()", plain / (opening + reading), "x", at_least=1)
        report("split", seconds("cas split d"), "s")
        report("the first audit of train against test", seconds("cas audit d:train --against d:test", None), "s")
        seconds(DVC)
        report("DVC / cas, add", seconds(f"dvc add {folder.name}") / ours, "x", at_least=2)
    for side in (None, 128):
        _copies(side)


def _copies(side):
    """Whole photographs, or tiles of them. Half are the test set, and the others show false alarms."""
    images = [
        each.crop((x, y, x + side, y + side)) if side else each
        for each in _photographs()
        for x in (range(0, each.width - side + 1, side) if side else [0])
        for y in (range(0, each.height - side + 1, side) if side else [0])
    ]
    # A tile of clear sky or black space shows nothing by which a copy could be told from a stranger.
    images = [image for image in images if np.asarray(image.convert("L")).std() >= 2]

    def add(name, chosen, change=lambda image: image, format="PNG"):
        files = [io.BytesIO() for _ in chosen]
        for image, file in zip(chosen, files, strict=True):
            change(image).save(file, format)
        return store.add([{"image": {"bytes": file.getvalue(), "path": None}} for file in files], name=name)

    def share(added):
        audit = store.audit(added, against="test")
        return 100 * (audit.seen + audit.near) / audit.total

    with scratch():
        store = cas.init()
        label = f"{add('test', tests := images[::2]).examples} {'tiles' if side else 'photographs'}"
        halved = add("halved", tests, lambda image: image.resize((image.width // 2, image.height // 2)))
        report(f"{label}: halved", share(halved), "%", at_least=98)
        report(f"{label}: as JPEG", share(add("jpeg", tests, format="JPEG")), "%", at_least=98)
        report(f"{label}: false alarms", share(add("others", images[1::2])), "%", at_most=0.5)
