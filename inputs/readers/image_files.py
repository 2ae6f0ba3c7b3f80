"""Reads image files as a data set: one file, a folder of them, or a folder of class folders."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...core.errors import InputError
from ...core.input_spec import Encoded, InstanceEncoding
from ...core.types import Array
from ..encodings.image import FORMAT_NAMES, ImageEncoding, decode, open_image
from ..read_options import ReadOptions
from .dataset import Examples
from .source import Source

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff")
UNSUPPORTED_SUFFIXES = (".avif", ".heic", ".heif", ".jp2", ".jxl", ".pbm", ".pgm", ".ppm")
TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")
MAX_SIDE = 64  # By default. Larger images train too slowly on a CPU.
MIN_SIDE = 4
SAMPLE_IMAGES = 256


def open_images(path: Path, options: ReadOptions) -> list[Source]:
    if (size := options.image_size) is not None and not MIN_SIDE <= size <= 1024:
        raise InputError(f"the image size is {size}; it must be from {MIN_SIDE} to 1024")
    if path.is_file():
        return [_source(path, {path: ""}, options)]
    folders = {entry.name.lower(): entry for entry in _entries(path) if entry.is_dir()}
    train = folders.get("train") or folders.get("training")
    if train and any(entry.is_dir() for entry in _entries(train)):
        test = next((folders[name] for name in TEST_FOLDERS if name in folders), None)
        return [_source(folder, _labelled_images(folder), options) for folder in (train, test) if folder]
    return [_source(path, _labelled_images(path), options)]


def _entries(folder: Path) -> list[Path]:
    """Returns a folder's sorted entries, without the hidden ones that file managers and archivers leave."""
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))


def _images_in(path: Path) -> list[Path]:
    if path.is_dir():
        return [image for entry in _entries(path) for image in _images_in(entry)]
    return [path] if path.suffix.lower() in (*SUFFIXES, *UNSUPPORTED_SUFFIXES) else []


def _labelled_images(folder: Path) -> dict[Path, str]:
    label_of = {
        image: unicodedata.normalize("NFC", entry.name) if entry.is_dir() else ""
        for entry in _entries(folder)
        for image in _images_in(entry)
    }
    if not label_of:
        raise InputError(f"{folder} holds no {FORMAT_NAMES} images, and no IDX files")
    return label_of


def _source(path: Path, label_of: dict[Path, str], options: ReadOptions) -> Source:
    problems = {image: problem for image in label_of if options.skip_unreadable and (problem := _problem(image))}
    if not (paths := [image for image in label_of if image not in problems]):
        raise InputError(f"no image in {path} can be read: {next(iter(problems.values()))}")
    if other := next((image for image in paths if image.suffix.lower() in UNSUPPORTED_SUFFIXES), None):
        raise InputError(f"{other} is not a {FORMAT_NAMES} image; convert it, or pass --skip-unreadable")
    labels, is_labelled = np.array([label_of[image] for image in paths], object), any(label_of.values())
    warnings = [f"skipped a file: {problem}" for problem in problems.values()]

    def chunks(rows: int) -> Iterator[Examples]:
        for start in range(0, len(paths), rows):
            own = slice(start, start + rows)
            images, own_labels = ImageFiles(paths[own], options.image_size), labels[own] if is_labelled else None
            yield Examples(str(path), images, own_labels, warnings=warnings, start=start)

    return Source(str(path), len(paths), chunks)


def _problem(path: Path) -> str | None:
    """Returns why a file cannot be read as an image, if it cannot."""
    try:
        decode(open_image(path.read_bytes(), str(path)), str(path))
    except InputError as error:
        return str(error)
    except OSError as error:
        return f"{path} cannot be opened ({error.strerror})"
    return None


@contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    try:
        yield open_image(path.read_bytes(), str(path))
    except InputError as error:
        raise type(error)(f"{error}; --skip-unreadable leaves out such files") from None


@dataclass(frozen=True)
class ImageFiles:
    """Records that are image files. Each is read only when it is needed."""

    paths: list[Path]
    size: int | None
    """The length to scale the longer side to."""

    def __len__(self) -> int:
        return len(self.paths)

    def learn(self, indices: Array) -> ImageEncoding:
        sizes, corners, coloured = Counter[tuple[int, int]](), [], False
        for index in np.random.default_rng(0).permutation(indices)[:SAMPLE_IMAGES]:
            with _opened(self.paths[index]) as stored:
                image = decode(stored, str(self.paths[index]))
            sizes[image.size] += 1
            pixels = np.asarray(image.convert("RGBA").resize((32, 32), 0))
            opaque = pixels[pixels[..., 3] > 0]
            coloured = coloured or bool((opaque[:, :2] != opaque[:, 1:3]).any())
            # A drawing on a transparent background shows best on the opposite shade.
            corners.append(
                pixels[0, 0, :3].mean() if pixels[0, 0, 3] else 255 - opaque[:, :3].mean() if len(opaque) else 255
            )
        (sides, _), *_ = sizes.most_common()
        scale = (self.size or min(max(sides), MAX_SIDE)) / max(sides)
        width, height = (max(round(side * scale), MIN_SIDE) for side in sides)
        return ImageEncoding(
            height=height,
            width=width,
            channels=3 if coloured else 1,
            background="white" if np.median(corners) > 127 else "black",
        )

    def encode(self, encoding: InstanceEncoding, indices: Array) -> Encoded:
        if not isinstance(encoding, ImageEncoding):
            raise InputError(f"{self.paths[0]} is an image, and the model was not made from images")
        rows = []
        for index in indices:
            with _opened(self.paths[index]) as image:
                rows.append(encoding.encode(image, str(self.paths[index])))
        return Encoded(np.stack(rows), [])
