"""Predicting from Python."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from highwaynet.bundle import load
from highwaynet.inputs import InputError
from tests.support import zoo


def test_threads_share_a_predictor(net):
    model, batches = load(net.path), [zoo.rows_for((2, 3), 1 + n, seed=n) for n in range(16)]
    with ThreadPoolExecutor(8) as pool:
        for rows, answer in zip(batches, pool.map(model.predict, batches), strict=True):
            np.testing.assert_allclose(answer.probabilities, net.expected(rows)[0], atol=1e-5)


@pytest.mark.parametrize("gates", ["none", "full"])
def test_a_call_of_many_batches_answers_as_its_parts_do(gates, digits):
    rows = np.concatenate([digits.x, 255 - digits.x])[::-1].astype(np.float32)
    rows = rows[np.arange(700) % len(rows)]
    rows.flags.writeable = False
    model = load(digits.path)
    whole = model.predict(rows, gates=gates).arrays
    parts = [model.predict(part, gates=gates).arrays for part in np.split(rows, [256, 512])]
    assert whole.keys() == parts[0].keys()
    for name, array in whole.items():
        np.testing.assert_array_equal(array, np.concatenate([part[name] for part in parts]))


def test_gates_stay_between_zero_and_one(net):
    rows = zoo.rows_for((2, 3), 5000) * 100
    gates = np.hstack(load(net.path).predict(rows, gates="full").gates)
    assert (gates.min(), gates.max()) == (0, 1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.ones((1, 5)), r"rows of 5 values; the model takes 6 \(or 2x3\)"),
        (np.ones((1, 3, 2)), "rows of 3x2 values"),
        ([[1] * 6, [1] * 5], "equal rows"),
        ([[1] * 6, [np.nan] * 6], r"rows\[1\]\[0\] is nan"),
        ([*[[1] * 6] * 2000, [1, 1, np.nan] * 2], r"rows\[2000\]\[2\] is nan"),
        ([*[[1] * 6] * 2000, [1, -1e39] * 3], r"rows\[2000\]\[1\] is -1e\+39"),
        ([*[[1] * 6] * 2000, zoo.OVERFLOWING], "row 2000 overflows"),
        ([[1] * 6, zoo.OVERFLOWING], "row 1 overflows"),
    ],
)
def test_bad_rows_are_explained(rows, message, net):
    with pytest.raises(InputError, match=message):
        load(net.path).predict(rows)
