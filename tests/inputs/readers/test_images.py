"""Folders of images as a data set."""

import numpy as np
import pytest
from PIL import Image

from highwaynet.core.signature import Signature
from highwaynet.inputs import InputError
from highwaynet.inputs.read_options import ReadOptions
from highwaynet.inputs.readers import read_dataset
from tests.support.pictures import GREY, PICTURE
from tests.support.samples import picture, saved, write_pictures

# Pillow writes no tiles, so two private tags are renumbered as the tile's width and length.
HUGE_TILES = saved(PICTURE, "TIFF", tiffinfo={65000: 2**15, 65001: 2**15})
HUGE_TILES = HUGE_TILES.replace(b"\xe8\xfd\x03\0", b"\x42\x01\x03\0").replace(
    b"\xe9\xfd\x03\0", b"\x43\x01\x03\0"
)


def test_class_folders_with_their_own_test_split_and_litter(tmp_path):
    for split in ("train", "Test"):
        write_pictures(tmp_path / split, count=3)
    for litter in (
        "flat/Thumbs.db",
        "flat/._00.png",
        ".ipynb_checkpoints/00.png",
        "__MACOSX/00.png",
    ):
        (path := tmp_path / "train" / litter).parent.mkdir(exist_ok=True)
        path.write_text("not an image")
    picture("tall").resize((120, 80)).save(tmp_path / "train/tall/large.JPG", "JPEG")
    data = read_dataset(tmp_path)
    assert (list(data.train.labels), len(data.test)) == (["flat"] * 3 + ["tall"] * 4, 6)
    assert data.train.records.learn(np.arange(7)) == GREY
    scaled = read_dataset(tmp_path, ReadOptions(image_size=6)).train
    assert scaled.records.learn(np.arange(7)).shape == (4, 6)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("bad.png", saved(PICTURE)[:-40], "damaged"),
        ("bad.png", b"", "not a PNG, .* or TIFF image; --skip-unreadable"),
        ("bad.ppm", saved(PICTURE, "PPM"), "convert it"),
        ("bad.tif", saved(PICTURE.convert("F"), "TIFF"), "32-bit pixels"),
        ("bad.tif", HUGE_TILES, "tiles"),
        ("bad.png", saved(Image.new("1", (9000, 9000))), "9000x9000, over the limit"),
    ],
    ids=range(6),
)
def test_a_bad_image_is_named_and_can_be_skipped(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_dataset(tmp_path).train.batch(Signature.single(GREY.shape, GREY), np.arange(1))
    PICTURE.save(tmp_path / "good.png")
    examples = read_dataset(tmp_path, ReadOptions(skip_unreadable=True)).train
    assert [path.name for path in examples.records.paths] == ["good.png"]
    assert name in examples.warnings[0]
