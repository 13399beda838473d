import io
import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


def picture(seed, size=64, format="PNG", **options):
    """Blotches, which a perceptual hash can tell apart."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    image = Image.fromarray(coarse).resize((128, 128), Image.Resampling.BICUBIC).resize((size, size))
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def put(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)
    return data


def manifest(rows, path="im/metadata.csv"):
    put(path, "".join(",".join(row) + "\n" for row in [("file_name", "label", "patient"), *rows]).encode())


@pytest.fixture
def scans(cli):
    """40 pictures, by their paths in `im`, as the ref `d`."""
    files = {f"{'ab'[n % 2]}/{n}.png": put(f"im/{'ab'[n % 2]}/{n}.png", picture(n)) for n in range(40)}
    manifest([(path, path[0], f"p{random.Random(path).randrange(99)}") for path in files])
    cli("add im/metadata.csv --name d --file file_name --reference label")
    return files
