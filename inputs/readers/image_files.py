"""Reads image files as a data set: one file, a folder of them, or a folder of class folders."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...core.arrays import dimensions
from ...core.batch import Encoded
from ...core.encoding import InstanceEncoding
from ...core.errors import InputError
from ...core.locations import NamedRowLocator
from ...core.types import Array, Shape
from ..encodings.image import ImageEncoding
from ..encodings.image_formats import FORMAT_NAMES, decode, open_image
from ..read_options import ReadOptions
from .dataset import ExampleReader, Examples

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff")
UNSUPPORTED_SUFFIXES = (".avif", ".heic", ".heif", ".jp2", ".jxl", ".pbm", ".pgm", ".ppm")
TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")
MAX_SIDE = 64  # By default. Larger images train too slowly on a CPU.
# By default, for a model that was trained elsewhere. Few are trained on larger images.
MAX_OWN_SIDE = 512
MAX_ASKED_SIDE = 1024
MIN_SIDE = 4
SAMPLE_IMAGES = 256


def open_images(path: Path, options: ReadOptions) -> list[ExampleReader]:
    shape = options.image_shape()
    if shape and options.image_size is not None:
        raise InputError("--shape and --image-size both give the images' size; pass one")
    size = max(shape or (), default=options.image_size)
    if size is not None and not MIN_SIDE <= size <= MAX_ASKED_SIDE:
        raise InputError(
            f"the image size is {size}; it must be from {MIN_SIDE} to {MAX_ASKED_SIDE}"
        )
    if path.is_file():
        return [_open_files(path, {path: ""}, options)]
    return [_open_files(split, _labelled_images(split), options) for split in _splits(path)]


def _splits(folder: Path) -> list[Path]:
    """Returns the folders of a data set's training and test images, or else the folder itself."""
    inner = {entry.name.lower(): entry for entry in _entries(folder) if entry.is_dir()}
    train = inner.get("train") or inner.get("training")
    if not train or not any(entry.is_dir() for entry in _entries(train)):
        return [folder]
    tests = [inner[name] for name in TEST_FOLDERS if name in inner]
    return [train, *tests[:1]]


def _entries(folder: Path) -> list[Path]:
    """Returns a folder's sorted entries, without those that file managers and archivers leave."""
    hidden = (".", "__MACOSX")
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith(hidden))


def _images_in(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for entry in _entries(path):
            yield from _images_in(entry)
    elif path.suffix.lower() in (*SUFFIXES, *UNSUPPORTED_SUFFIXES):
        yield path


def _labelled_images(folder: Path) -> dict[Path, str]:
    label_of = {}
    for entry in _entries(folder):
        label = unicodedata.normalize("NFC", entry.name) if entry.is_dir() else ""
        label_of.update(dict.fromkeys(_images_in(entry), label))
    if not label_of:
        raise InputError(f"{folder} holds no {FORMAT_NAMES} images, and no IDX files")
    return label_of


def _open_files(path: Path, label_of: dict[Path, str], options: ReadOptions) -> ExampleReader:
    paths = []
    problems = []
    for image in label_of:
        problem = options.skip_unreadable and _problem(image)
        if problem:
            problems.append(problem)
        elif image.suffix.lower() in UNSUPPORTED_SUFFIXES:
            raise InputError(
                f"{image} is not a {FORMAT_NAMES} image; convert it, or pass --skip-unreadable"
            )
        else:
            paths.append(image)
    if not paths:
        raise InputError(f"no image in {path} can be read: {problems[0]}")
    labels = np.array([label_of[image] for image in paths], object)
    is_labelled = any(label_of.values())
    warnings = [f"skipped a file: {problem}" for problem in problems]

    def chunks(rows: int) -> Iterator[Examples]:
        for start in range(0, len(paths), rows):
            own = slice(start, start + rows)
            images = ImageFiles(paths[own], options.image_size, options.image_shape())
            own_labels = labels[own] if is_labelled else None
            yield Examples(str(path), images, own_labels, warnings=warnings, start=start)

    return ExampleReader(str(path), len(paths), chunks)


def _problem(path: Path) -> str | None:
    """Returns why a file cannot be read as an image, if it cannot."""
    try:
        _decoded(path)
    except InputError as error:
        return str(error)
    except OSError as error:
        return f"{path} cannot be opened ({error.strerror})"
    return None


def _locator(path: Path) -> NamedRowLocator:
    return NamedRowLocator(str(path), lambda _: str(path))


def _decoded(path: Path) -> "Image":
    place = _locator(path).row(0)
    return decode(open_image(path.read_bytes(), place), place)


@contextmanager
def _naming_the_flag() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{error}; --skip-unreadable leaves out such files") from None


class _Survey(NamedTuple):
    """What a sample of the files is like."""

    sizes: Counter[tuple[int, int]]
    """How many have each width and height."""
    has_colour: bool
    is_stored_grey: bool
    transparent: Path | None
    background: str


@dataclass(frozen=True)
class ImageFiles:
    """Records that are image files. Each is read only when it is needed."""

    paths: list[Path]
    size: int | None
    """The length to scale the longer side to."""
    shape: Shape | None = None
    """A row's, if the user gave it."""

    def __len__(self) -> int:
        return len(self.paths)

    def learn(self, indices: Array) -> ImageEncoding:
        survey = self._survey(indices)
        [(sides, _)] = survey.sizes.most_common(1)
        height_and_width = _scaled(sides, self.size or min(max(sides), MAX_SIDE))
        channels = 3 if survey.has_colour else 1
        return _encoding(self.shape or (channels, *height_and_width), survey)

    def own_encodings(self, indices: Array) -> list[ImageEncoding]:
        """Returns each way in which someone else's model may take the files, likeliest first."""
        survey = self._survey(indices)
        if survey.transparent:
            raise InputError(
                f"{survey.transparent} is partly transparent, and nothing tells what the model saw "
                "there in training; give images that are laid on their background, or an .npz file "
                "of rows"
            )
        if self.shape:
            return [_encoding(self.shape, survey)]
        sizes = [sides for sides, _ in survey.sizes.most_common(2)]
        sides = sizes[0]
        if not self.size and (len(sizes) > 1 or max(sides) > MAX_OWN_SIDE):
            found = " and ".join(map(dimensions, sizes))
            raise InputError(
                f"the images are {found}, and nothing tells what size the model was trained on; "
                "pass --image-size for their longer side, or --shape, as in 3x224x224"
            )
        height_and_width = _scaled(sides, self.size or max(sides))
        shapes = [(3, *height_and_width), (*height_and_width, 3)]
        if survey.is_stored_grey:
            shapes.insert(0, height_and_width)
        elif not survey.has_colour:
            shapes.append(height_and_width)
        return [_encoding(shape, survey) for shape in shapes]

    def _survey(self, indices: Array) -> _Survey:
        sizes = Counter[tuple[int, int]]()
        shades = []
        has_colour = False
        is_stored_grey = True
        transparent = None
        for index in np.random.default_rng(0).permutation(indices)[:SAMPLE_IMAGES]:
            path = self.paths[index]
            with _naming_the_flag():
                image = _decoded(path)
            sizes[image.size] += 1
            is_stored_grey = is_stored_grey and image.mode == "L"
            pixels = np.asarray(image.convert("RGBA").resize((32, 32), 0))
            if pixels[..., 3].min() < 255:
                transparent = path
            opaque = pixels[pixels[..., 3] > 0]
            has_colour = has_colour or bool((opaque[:, :2] != opaque[:, 1:3]).any())
            shades.append(_background_shade(pixels))
        background = "white" if np.median(shades) > 127 else "black"
        return _Survey(sizes, has_colour, is_stored_grey, transparent, background)

    def encode(self, encoding: InstanceEncoding, indices: Array) -> Encoded:
        if not encoding.has_pixels:
            raise InputError(f"{self.paths[0]} is an image, and the model was not made from images")
        rows = []
        # One at a time, so that only one file is in memory.
        for path in (self.paths[index] for index in indices):
            with _naming_the_flag():
                rows.append(encoding.encode_instances([path.read_bytes()], _locator(path)).rows)
        return Encoded(np.concatenate(rows))


def _background_shade(pixels: Array) -> float:
    """Returns the shade of an RGBA image's corner, from 0 to 255."""
    if pixels[0, 0, 3]:
        return float(pixels[0, 0, :3].mean())
    # A drawing on a transparent background shows best on the opposite shade.
    opaque = pixels[pixels[..., 3] > 0]
    if not len(opaque):
        return 255
    return 255 - float(opaque[:, :3].mean())


def _scaled(sides: tuple[int, int], longer_side: int) -> Shape:
    """Turns a width and a height into a height and a width, the longer of this length."""
    scale = longer_side / max(sides)
    return tuple(max(round(side * scale), MIN_SIDE) for side in reversed(sides))


def _encoding(shape: Shape, survey: _Survey) -> ImageEncoding:
    encoding = ImageEncoding.of_shape(shape)
    assert encoding, "no side is under MIN_SIDE"
    return encoding.model_copy(update={"background": survey.background})
