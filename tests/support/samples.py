"""Small generated data sets: a table and some images, whose classes are easy to learn."""

import csv
import io

import numpy as np
from PIL import Image

MARKUP = "<img src=x onerror=alert(1)>"
HEADER = ["weight", "<b>colour</b>", "price", "note", "kind"]


def table(count=240, seed=0):
    """Rows of cells. The kind follows from the weight and the colour together."""
    random = np.random.default_rng(seed)
    rows = []
    for index in range(count):
        weight = round(random.uniform(1, 9), 2)
        colour = ["red", "café au lait", "blue"][random.integers(3)]
        kind = MARKUP if colour == "red" else "007"
        if weight > 6:
            kind = "=heavy"
        price = "" if index % 9 == 0 else round(random.uniform(1000, 5000), 1)
        rows.append([str(weight), colour, str(price), f"item {seed}-{index}", kind])
    return rows


def as_csv(rows, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def picture(kind, seed=0):
    """12 wide and 8 high, with a bright bar on faint noise. No turn or mirror of it is the same."""
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 40, (8, 12), np.uint8)
    if kind == "flat":
        pixels[random.integers(2, 6), 1:-1] = 255
    else:
        pixels[1:-1, random.integers(2, 10)] = 255
    return Image.fromarray(pixels)


def write_pictures(folder, count=40):
    for kind in ("flat", "tall"):
        (folder / kind).mkdir(parents=True)
        for seed in range(count):
            picture(kind, seed).save(folder / kind / f"{seed:02}.png")
    return folder


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()
