"""Rows that differ in length: their checks, and the groups in which they run."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from highwaynet.core.grouping import group_rows
from highwaynet.core.input_spec import VARIABLE, IdRange, InputSpec
from highwaynet.core.sequences import SequenceAxis
from highwaynet.core.signature import Signature
from highwaynet.core.synthetic import synthetic_rows
from highwaynet.inputs import InputError
from highwaynet.inputs.encodings.tensor import TensorEncoding

VOCABULARY = (IdRange(low=0, high=9),)
IDS = InputSpec("ids", (VARIABLE,), TensorEncoding(), dtype="int64", ids=VOCABULARY, pad_id=0)
MASK = InputSpec("mask", (VARIABLE,), TensorEncoding(), dtype="bool", role="mask", pad_id=0)
COUNT = InputSpec("count", (), TensorEncoding(), dtype="int64", role="lengths")


def signature(*specs, **fields):
    members = tuple((spec.name, 1) for spec in specs if spec.is_variable)
    fields = {"min_length": 2, "max_length": 6, "markers": ("ids",)} | fields
    return Signature(specs, "net", (SequenceAxis(members=members, usual_length=4, **fields),))


ALL = signature(
    IDS, MASK, COUNT, lengths=("count",), agreeing=(("count", "ids"),), nonempty=(("mask",),)
)
GOOD = {"ids": [3, 4, 0], "mask": [True, 1, 0], "count": 2}


def test_instances_and_columns_give_the_same_ragged_rows():
    longer = {"ids": [1, 2, 3, 4], "mask": [1, 1, 1, 1], "count": 4}
    columns = {name: [GOOD[name], longer[name]] for name in GOOD}
    for data in ([GOOD, longer], columns):
        batch = ALL.encode(data)
        assert [row.tolist() for row in batch.arrays["ids"]] == [[3, 4, 0], [1, 2, 3, 4]]
        assert batch.arrays["mask"][0].dtype == bool
        assert batch.arrays["count"].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": [3, 10, 0]}, '.ids[1] is 10; "ids" takes whole ids from 0 to 9'),
        ({"ids": [3, 1.5, 0]}, ".ids[1] is 1.5;"),
        ({"ids": [3, "4", 0]}, '.ids[1] is "4", which is not a number'),
        ({"ids": []}, ".ids is empty"),
        ({"mask": [1, 2, 0]}, '.mask[1] is 2; "mask" takes 0 or 1'),
        ({"mask": [1, 1]}, '.mask has length 2, and "ids" has 3'),
        ({"mask": [0, 0, 0]}, ".mask is all padding"),
        ({"count": 4}, '.count is 4, and "ids" has length 3'),
        ({"count": 3}, '.count is 3, and "ids" has length 2 before its padding'),
        ({"count": "2"}, '.count is "2", which is not a number'),
        ({"ids": [1], "mask": [1], "count": 1}, ".ids is too short"),
        ({"ids": [1] * 7, "mask": [1] * 7, "count": 7}, ".ids is too long"),
        ({"extra": [1]}, ' has an unknown input "extra"'),
    ],
)
def test_a_bad_instance_is_named(change, message):
    with pytest.raises(InputError) as caught:
        ALL.encode([GOOD, GOOD | change])
    assert str(caught.value).startswith(f"instances[1]{message}")


def test_trimmed_rows_lose_their_trailing_padding():
    trimmed = signature(IDS, batching="trimmed")
    rows = trimmed.encode([[1, 0, 2, 0], [3, 4]]).array
    assert [row.tolist() for row in rows] == [[1, 0, 2], [3, 4]]
    with pytest.raises(InputError, match=r"instances\[0\] is too short: .* 1 without its padding"):
        trimmed.encode([[1, 0, 0]])


@given(
    rows=st.lists(st.lists(st.integers(1, 9), min_size=2, max_size=6), min_size=1, max_size=12),
    batching=st.sampled_from(["padded", "equal_lengths"]),
    max_padding=st.integers(0, 8),
)
def test_each_row_is_in_one_group_with_no_more_padding_than_allowed(rows, batching, max_padding):
    own = signature(IDS, batching=batching)
    found = {}
    for indices, group in group_rows(own, own.encode(rows), max_padding):
        assert (group.array == 0).sum() <= (max_padding if batching == "padded" else 0)
        assert found.keys().isdisjoint(indices.tolist())
        found |= {
            index: row[row > 0].tolist() for index, row in zip(indices, group.array, strict=True)
        }
    assert found == dict(enumerate(rows))


def test_made_up_rows_are_valid_and_have_no_padding():
    random = np.random.default_rng(0)
    rows = synthetic_rows(ALL, 50, {}, lambda _, shape: random.normal(size=shape), random)
    assert len(ALL.encode(rows.arrays)) == 50
    assert set(rows.arrays["ids"].ravel()) == set(range(1, 10))
    assert rows.arrays["count"].tolist() == [4] * 50
