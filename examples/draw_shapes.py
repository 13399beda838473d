"""Draws rings and squares, and saves a few of them twice."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

chance = random.Random(0)
for number in range(100):
    label, image = ("ring", "square")[number % 2], Image.new("L", (64, 64))
    x, y, size = chance.randrange(24), chance.randrange(24), chance.randrange(20, 40)
    draw, box = ImageDraw.Draw(image), (x, y, x + size, y + size)
    if label == "ring":
        draw.ellipse(box, outline=255, width=3)
    else:
        draw.rectangle(box, fill=255)
    Path("shapes", label).mkdir(parents=True, exist_ok=True)
    image.save(f"shapes/{label}/{number}.png")
    if number < 10:
        image.resize((32, 32)).save(f"shapes/{label}/{number}-small.png")
