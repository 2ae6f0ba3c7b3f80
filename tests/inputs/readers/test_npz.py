"""An .npz file is read in its usual forms, and a bad one is refused by name."""

import numpy as np
import pytest

from highwaynet.inputs import InputError
from highwaynet.inputs.readers import read_dataset
from tests.inputs.readers.test_idx import X, Y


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
    for data, message in (
        (path, "damaged"),
        (tmp_path, "no IDX files"),
        (tmp_path / "no", "does not exist"),
    ):
        with pytest.raises(InputError, match=message):
            read_dataset(data)
