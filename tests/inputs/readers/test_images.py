"""Folders of images as a data set."""

import numpy as np
import pytest
from PIL import Image

from highwaynet.core.signature import Signature
from highwaynet.inputs import InputError
from highwaynet.inputs.readers import read_dataset
from highwaynet.inputs.readers.dataset import ReadOptions
from tests.pictures import GREY, PICTURE
from tests.samples import picture, saved, write_pictures


def test_class_folders_with_their_own_test_split_and_litter(tmp_path):
    for split in ("train", "Test"):
        write_pictures(tmp_path / split, count=3)
    for litter in ("flat/Thumbs.db", "flat/._00.png", ".ipynb_checkpoints/00.png", "__MACOSX/00.png"):
        (path := tmp_path / "train" / litter).parent.mkdir(exist_ok=True)
        path.write_text("not an image")
    picture("tall").resize((120, 80)).save(tmp_path / "train/tall/large.JPG", "JPEG")
    data = read_dataset(tmp_path)
    assert (list(data.train.labels), len(data.test)) == (["flat"] * 3 + ["tall"] * 4, 6)
    assert data.train.records.learn(np.arange(7)) == GREY
    assert read_dataset(tmp_path, ReadOptions(image_size=6)).train.records.learn(np.arange(7)).shape == (4, 6)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("bad.png", saved(PICTURE)[:-40], "damaged"),
        ("bad.png", b"", "not a PNG, JPEG or WebP"),
        ("bad.bmp", saved(PICTURE, "BMP"), "convert it"),
        ("bad.png", saved(Image.new("1", (9000, 9000))), "9000x9000, over the limit"),
    ],
    ids=range(4),
)
def test_a_bad_image_is_named(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_dataset(tmp_path).train.batch(Signature.single(GREY.shape, GREY), np.arange(1))
