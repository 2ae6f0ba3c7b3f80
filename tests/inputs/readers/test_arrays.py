"""Data as people save it gives the clean file's rows, and bad data is refused by name."""

import gzip
import struct

import numpy as np
import pytest

from highwaynet.inputs import InputError
from highwaynet.inputs.readers import read_dataset

X = np.arange(4 * 2 * 3, dtype=np.uint8).reshape(4, 2, 3)
Y = np.array([0, 1, 2, 1], np.uint8)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_idx(folder, name="{split}-{part}-idx{rank}-ubyte", pack=bytes):
    for split, x, y in (("train", X, Y), ("t10k", X[:2], Y[:2])):
        for part, array in (("images", x), ("labels", y)):
            path = folder / name.format(split=split, part=part, rank=array.ndim)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(pack(idx(array)))


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("{split}-{part}-idx{rank}-ubyte", bytes),
        ("{split}-{part}-idx{rank}-ubyte.gz", gzip.compress),
        ("{split}-{part}-idx{rank}-ubyte.gz", bytes),
        ("{split}-{part}.idx{rank}-ubyte", bytes),
        ("emnist-digits-{split}-{part}-idx{rank}-ubyte", bytes),
        ("{split}-{part}-idx{rank}-ubyte/{split}-{part}-idx{rank}-ubyte", bytes),
    ],
)
def test_idx_files_however_they_were_unpacked(name, pack, tmp_path):
    write_idx(tmp_path, name, pack)
    (tmp_path / "._train-images-idx3-ubyte").write_bytes(b"macOS leaves these")
    data = read_dataset(tmp_path)
    np.testing.assert_array_equal(data.train.records.rows, X)
    np.testing.assert_array_equal(data.train.labels, Y.astype(str))
    np.testing.assert_array_equal(data.unseen.records.rows, X[:2])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train-images-idx3-ubyte", idx(X)[:-1], "promises 4x2x3"),
        ("train-images-idx3-ubyte", gzip.compress(idx(X), mtime=0)[:-9], "damaged"),
        ("train-images-idx3-ubyte", b"", "damaged"),
        ("train-images-idx3-ubyte", b"<html>Not found</html>", "not an IDX file"),
        ("train-labels-idx1-ubyte", idx(Y[:3]), "4 rows to label"),
        ("other-train-images-idx3-ubyte", idx(X), "one set a folder"),
    ],
    ids=range(6),
)
def test_a_bad_idx_file_is_named(name, content, message, tmp_path):
    write_idx(tmp_path)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "y": Y},
        {"X": X.astype(">f8"), "Y": Y.astype(float)},
        {"x": np.asfortranarray(X), "y": Y[:, None]},
        {"x": X, "y": np.eye(3)[Y]},
        {"x_train": X, "y_train": Y, "x_test": X[:1], "y_test": Y[:1]},
    ],
)
def test_npz_in_its_usual_forms(arrays, tmp_path):
    np.savez_compressed(tmp_path / "d.npz", **arrays)
    data = read_dataset(tmp_path / "d.npz")
    np.testing.assert_array_equal(data.train.records.rows, X)
    assert list(data.train.labels) == ["0", "1", "2", "1"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X}, r"no array named x \(it has: images\)"),
        ({"x": np.where(X == 7, np.nan, X)}, r"x\[1\]\[0\]\[1\] is nan"),
        ({"x": X * 1e39}, r"x\[0\]\[0\]\[1\] is 1e\+39"),
        ({"x": X.astype(str)}, "real numbers"),
        ({"x": X[:0]}, "empty"),
        ({"x": Y}, "one row an example"),
        ({"x": X, "y": Y / 2}, r"y\[1\] is 0.5"),
        ({"x": X, "y": Y.astype(object)}, "never unpickled"),
    ],
)
def test_a_bad_npz_is_explained(arrays, message, tmp_path):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path / "d.npz")


def test_a_truncated_npz_and_other_paths_are_explained(tmp_path):
    np.savez(path := tmp_path / "d.npz", x=X)
    path.write_bytes(path.read_bytes()[:-30])
    for data, message in ((path, "damaged"), (tmp_path, "no IDX files"), (tmp_path / "no", "does not exist")):
        with pytest.raises(InputError, match=message):
            read_dataset(data)
