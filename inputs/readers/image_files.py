"""Reads image files as a data set: one file, a folder of them, or a folder of class folders."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...core.arrays import dimensions
from ...core.batch import Encoded
from ...core.encoding import InstanceEncoding
from ...core.errors import FileWarning, InputError
from ...core.locations import NamedRowLocator, Place
from ...core.types import Array, Shape
from ..encodings.image import ImageEncoding
from ..encodings.image_checks import UnsuitedImage
from ..encodings.image_decoding import DeepImage, decode, is_deep
from ..encodings.image_formats import FORMAT_NAMES, open_image
from ..encodings.pixel_range import WHITES, white_of_depth
from ..read_options import ReadOptions
from .dataset import ExampleReader, Examples
from .image_folders import UNSUPPORTED_SUFFIXES, ImageSplit, find_splits

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_SIDE = 64  # By default. Larger images train too slowly on a CPU.
# By default, for a model that was trained elsewhere. Few are trained on larger images.
MAX_OWN_SIDE = 512
MAX_ASKED_SIDE = 1024
MIN_SIDE = 4
SAMPLE_IMAGES = 256
GREY_MODES = ("1", "L", "LA")


def open_images(
    path: Path, options: ReadOptions, *, is_training: bool, has_classes: bool
) -> list[ExampleReader]:
    shape = options.image_shape()
    if shape and options.image_size is not None:
        raise InputError("--shape and --image-size both give the images' size; pass one")
    size = max(shape or (), default=options.image_size)
    if size is not None and not MIN_SIDE <= size <= MAX_ASKED_SIDE:
        raise InputError(
            f"the image size is {size}; it must be from {MIN_SIDE} to {MAX_ASKED_SIDE}"
        )
    if path.is_file():
        return [_open_files(ImageSplit(path, {path: ""}, []), options)]
    splits = find_splits(path, is_training=is_training, has_classes=has_classes)
    return [_open_files(split, options) for split in splits]


def _open_files(split: ImageSplit, options: ReadOptions) -> ExampleReader:
    path = split.path
    label_of = split.label_of
    paths = []
    problems = []
    for image in label_of:
        problem = options.skip_unreadable and _problem(image)
        if problem:
            problems.append(problem)
        else:
            paths.append(image)
    if not paths:
        raise InputError(f"no image in {path} can be read: {problems[0]}")
    unsupported = list(_unsupported(paths).values())
    if unsupported and (not options.keep_bad_rows or len(unsupported) == len(paths)):
        raise InputError(unsupported[0])
    labels = np.array([label_of[image] for image in paths], object)
    is_labelled = any(label_of.values())
    warnings: list[str | FileWarning] = [*split.warnings, *map(_skipped, problems)]

    def chunks(rows: int) -> Iterator[Examples]:
        for start in range(0, len(paths), rows):
            own = slice(start, start + rows)
            images = ImageFiles(paths[own], options.image_size, options.image_shape(), start)
            own_labels = labels[own] if is_labelled else None
            yield Examples(
                str(path),
                images,
                own_labels,
                warnings=warnings,
                start=start,
                places=images.locator(str(path)),
                faults=_unsupported(images.paths),
            )

    return ExampleReader(str(path), len(paths), chunks, first_fault=next(iter(unsupported), None))


def _unsupported(paths: list[Path]) -> dict[int, str]:
    """Returns the problem of each file whose name tells that it cannot be read, by its index."""
    return {
        index: f"{path} is not a {FORMAT_NAMES} image; convert it, or pass --skip-unreadable"
        for index, path in enumerate(paths)
        if path.suffix.lower() in UNSUPPORTED_SUFFIXES
    }


def _problem(path: Path) -> InputError | None:
    """Returns why a file cannot be read as an image, if it cannot."""
    try:
        decode(*_opened(path))
    except InputError as error:
        assert error.place, "each error about an image is at its place"
        # A new one, since the traceback would keep the file's bytes in memory.
        return InputError.at(error.place, error.problem)
    return None


def _skipped(error: InputError) -> FileWarning:
    return FileWarning(str(error.place), before="skipped a file: ", after=f" {error.problem}")


def _locator(path: Path, row: int = 0) -> NamedRowLocator:
    """Returns the locator of one file, which is that row of its source."""
    return NamedRowLocator(str(path), lambda _: str(path), numbers=[row])


def _read(path: Path, place: Place) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError.at(place, f"cannot be opened ({error.strerror})") from None


def _opened(path: Path) -> tuple["Image", Place]:
    place = _locator(path).row(0)
    return open_image(_read(path, place), place), place


@contextmanager
def _naming_the_flag() -> Iterator[None]:
    try:
        yield
    except UnsuitedImage:
        raise
    except InputError as error:
        assert error.place, "each error about an image is at its place"
        problem = f"{error.problem}; --skip-unreadable leaves out such files"
        raise type(error).at(error.place, problem) from None


@dataclass
class _Survey:
    """What the files are like. Colour and depth are those of all, and the rest of a sample."""

    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    """How many have each width and height."""
    shades: list[float] = field(default_factory=list)
    """Of each one's background."""
    is_stored_grey: bool = True
    transparent: Path | None = None
    has_colour: bool = False
    are_all_deep: bool = True
    deep_white: int | None = None
    """In those that have more than 8 bits."""

    def add(self, path: Path) -> None:
        opened, place = _opened(path)
        is_sampled = len(self.shades) < SAMPLE_IMAGES
        may_add_colour = not self.has_colour and opened.mode not in GREY_MODES
        if not is_deep(opened):
            self.are_all_deep = False
            if not (is_sampled or may_add_colour):
                return
        image = decode(opened, place)
        if isinstance(image, DeepImage):
            white = image.white or white_of_depth(image.values.max())
            self.deep_white = max(self.deep_white or 0, white)
            image = image.rounded(white)
        self.has_colour = self.has_colour or _has_colour(image)
        if not is_sampled:
            return
        self.sizes[image.size] += 1
        self.is_stored_grey = self.is_stored_grey and image.mode == "L"
        if image.mode == "RGBA" and image.getchannel("A").getextrema() != (255, 255):
            self.transparent = path
        thumbnail = image.convert("RGBA").resize((32, 32), 0)
        self.shades.append(_background_shade(np.asarray(thumbnail)))


@dataclass(frozen=True)
class ImageFiles:
    """Records that are image files. Each is read only when it is needed."""

    paths: list[Path]
    size: int | None
    """The length to scale the longer side to."""
    shape: Shape | None = None
    """A row's, if the user gave it."""
    start: int = 0
    """How many of the source's files come before these."""

    def __len__(self) -> int:
        return len(self.paths)

    def locator(self, name: str) -> NamedRowLocator:
        """Returns a locator that names each row by its file."""
        numbers = self.start + np.arange(len(self))
        return NamedRowLocator(name, lambda row: str(self.paths[row - self.start]), numbers=numbers)

    def learn(self, indices: Array) -> ImageEncoding:
        survey = self._survey(indices)
        [(sides, _)] = survey.sizes.most_common(1)
        height_and_width = _scaled(sides, self.size or min(max(sides), MAX_SIDE))
        channels = 3 if survey.has_colour else 1
        encoding = _encoding(self.shape or (channels, *height_and_width), survey)
        if survey.are_all_deep and survey.deep_white:
            # A row then holds the files' own values, as an array of their pixels does.
            return encoding.model_copy(update={"white": float(survey.deep_white)})
        return encoding

    def own_encodings(self, indices: Array) -> list[ImageEncoding]:
        """Returns each way in which someone else's model may take the files, likeliest first."""
        survey = self._survey(indices)
        if survey.transparent:
            raise InputError(
                f"{survey.transparent} is partly transparent, and nothing tells what the model saw "
                "there in training; give images that are laid on their background, or an .npz file "
                "of rows"
            )
        if survey.deep_white not in (None, WHITES[-1]):
            raise InputError(
                f"the images have more than 8 bits and no value over {survey.deep_white:,}, and "
                "nothing tells how they were scaled for the model; give an .npz file of rows"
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
        survey = _Survey()
        for index in np.random.default_rng(0).permutation(indices):
            with _naming_the_flag():
                survey.add(self.paths[index])
        return survey

    def encode(self, encoding: InstanceEncoding, indices: Array) -> Encoded:
        if not encoding.has_pixels:
            raise InputError(f"{self.paths[0]} is an image, and the model was not made from images")
        rows = []
        # One at a time, so that only one file is in memory.
        for index in indices.tolist():
            path = self.paths[index]
            locator = _locator(path, self.start + index)
            with _naming_the_flag():
                content = _read(path, locator.row(0))
                rows.append(encoding.encode_instances([content], locator).rows)
        return Encoded(np.concatenate(rows))


def _has_colour(image: "Image") -> bool:
    """Returns whether any pixel that shows is not grey."""
    if image.mode == "L":
        return False
    pixels = np.asarray(image)
    is_coloured = (pixels[..., 0] != pixels[..., 1]) | (pixels[..., 1] != pixels[..., 2])
    if image.mode == "RGBA":
        is_coloured &= pixels[..., 3] > 0
    return bool(is_coloured.any())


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
    background = "white" if np.median(survey.shades) > 127 else "black"
    return encoding.model_copy(update={"background": background, "deep_white": survey.deep_white})
