"""IDX files give the same rows however they were unpacked, and a bad one is refused by name."""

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
    np.testing.assert_array_equal(data.test_or_all.records.rows, X[:2])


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
