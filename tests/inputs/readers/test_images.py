"""Folders of images as a data set."""

import numpy as np
import pytest
from PIL import Image

from highwaynet.core.signature import Signature
from highwaynet.inputs import InputError
from highwaynet.inputs.read_options import ReadOptions
from highwaynet.inputs.readers import read_dataset
from highwaynet.inputs.readers.dataset import Parameters
from tests.support.pictures import GREY, PICTURE, PIXELS, png, tiff, with_frame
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
        ("bad.gif", with_frame("GIF", picture("flat")), "several frames"),
    ],
    ids=range(7),
)
def test_a_bad_image_is_named_and_can_be_skipped(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_dataset(tmp_path).train.batch(Signature.single(GREY.shape, GREY), np.arange(1))
    PICTURE.save(tmp_path / "good.png")
    examples = read_dataset(tmp_path, ReadOptions(skip_unreadable=True)).train
    assert [path.name for path in examples.records.paths] == ["good.png"]
    assert name in str(examples.warnings[0])


def write_folders(root, folders):
    for folder in folders.split():
        (root / folder).mkdir(parents=True, exist_ok=True)
        PICTURE.save(root / folder / "0.png")
    return root


@pytest.mark.parametrize(
    ("folders", "train", "test"),
    [
        ("training_set/a training_set/b test_set/a test_set/b", "a b", "a b"),
        ("pets/Train/a pets/Train/b pets/valid/b", "a b", "b"),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/a", "a b", "a"),
        ("train/a/images train/b/images test/images val/a val/b", "a b", "a b"),
        ("train/a/day train/a/night train/b/day train/b/night", "a a b b", None),
        ("a/images b/images", "a b", None),
        ("a/train a/test b/train b/test", "a a b b", None),
        ("cat/manx cat/siamese dog/beagle dog/pug", "cat cat dog dog", None),
        ("car train", "car train", None),
        ("invalid valid", "invalid valid", None),
        ("control test", "control test", None),
        ("cat test_tube train_station", "cat test_tube train_station", None),
    ],
)
def test_the_classes_are_found_under_any_splits(folders, train, test, tmp_path):
    data = read_dataset(write_folders(tmp_path, folders))
    assert " ".join(data.train.labels) == train
    assert (data.test and " ".join(data.test.labels)) == test


@pytest.mark.parametrize(
    "folders",
    [
        "lernen/a lernen/b pruefen/a pruefen/b",
        "lernen/a lernen/b pruefen",
        "a b later/a later/b",
        "train test",
        "a b test",
        "train/steam train/diesel car/van car/taxi",
    ],
)
def test_folders_that_may_be_splits_are_not_learnt_as_classes(folders, tmp_path):
    write_folders(tmp_path, folders)
    with pytest.raises(InputError, match="may be splits and not classes"):
        read_dataset(tmp_path)
    to_predict = read_dataset(tmp_path, None, GREY, Parameters(("x",))).test_or_all
    assert len(to_predict) == len(folders.split())


def test_every_file_is_read_or_counted(tmp_path):
    write_folders(tmp_path, "train/a train/b test/a test/b val/a")
    PICTURE.save(tmp_path / "train/a/download", "JPEG")
    (tmp_path / "train/b/scan.dcm").write_bytes(bytes(200))
    training = read_dataset(tmp_path).train
    assert list(training.labels) == ["a", "a", "b"]
    assert 'left out 1 image, in "val"' in training.warnings[0]
    assert "left out 1 file" in training.warnings[1]
    assert training.warnings[1].endswith('"*.dcm"')
    predicting = read_dataset(tmp_path, None, GREY, Parameters(("x",))).test
    assert 'read only "test", and left out 4 images, in "train", "val"' in predicting.warnings[0]


def learnt_from(folder, contents):
    for index, content in enumerate(contents):
        (folder / f"{index}.png").write_bytes(content)
    return read_dataset(folder).train.records.learn(np.arange(len(contents)))


def test_one_coloured_pixel_in_any_file_makes_a_colour_model(tmp_path):
    marked = PICTURE.resize((120, 80)).convert("RGB")
    marked.putpixel((0, 0), (255, 0, 0))
    grey = saved(PICTURE.convert("RGB"))
    assert learnt_from(tmp_path, [grey] * 1000).channels == 1
    assert learnt_from(tmp_path, [saved(marked), *[grey] * 999]).channels == 3


@pytest.mark.parametrize(
    ("contents", "white", "deep_white"),
    [
        ([png(PIXELS * np.uint16(4), 16)], 1023, 1023),
        ([png(PIXELS, 16), png(PIXELS * np.uint16(257), 16)], 65535, 65535),
        ([tiff(PIXELS, 12)], 4095, 4095),
        ([saved(PICTURE), png(PIXELS * np.uint16(16), 16)], 255, 4095),
    ],
    ids=["10 bits in 16", "one dark", "a dark TIFF of 12 bits", "mixed with 8 bits"],
)
def test_the_range_is_learnt_from_every_file(contents, white, deep_white, tmp_path):
    encoding = learnt_from(tmp_path, contents)
    assert (encoding.white, encoding.deep_white) == (white, deep_white)


def test_an_array_of_16_bits_is_learnt_as_its_files_are(tmp_path):
    values = PIXELS * np.uint16(16)
    from_files = learnt_from(tmp_path, [png(values, 16)])
    np.savez(tmp_path / "d.npz", x=values[None])
    assert read_dataset(tmp_path / "d.npz").train.records.learn(np.arange(1)) == from_files
