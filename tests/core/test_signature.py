"""`Signature.encode` gives the same batch for every form of the same rows."""

import numpy as np
import pytest

from highwaynet.core.batch import Batch
from highwaynet.core.encoding import Instances
from highwaynet.core.input_spec import InputSpec, Scale
from highwaynet.core.signature import Signature
from highwaynet.inputs import InputError
from highwaynet.inputs.encodings.tensor import TensorEncoding

ROWS = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
ONE = Signature((InputSpec("input", (2, 3), TensorEncoding(), Scale(0, 11, 5)),), "net")
TWO = Signature((InputSpec("a", (2, 3), TensorEncoding()), InputSpec("b", (1,), TensorEncoding())))
FORMS = {
    "an array": lambda rows: rows,
    "flat float64": lambda rows: rows.reshape(2, 6).astype(float),
    "column-major": np.asfortranarray,
    "lists": lambda rows: rows.tolist(),
    "named": lambda rows: {"input": rows},
    "instances": lambda rows: Instances([rows[0].tolist(), rows[1].ravel().tolist()]),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_rows_warnings_and_refusals(form):
    batch = ONE.encode(form(ROWS))
    np.testing.assert_array_equal(batch.arrays["input"], ROWS, strict=True)
    assert (batch.array.flags.c_contiguous, batch.warnings) == (True, [])
    [warning] = ONE.encode(form(ROWS * 255)).warnings
    assert "runs from 0 to 2.8e+03, and the model's data from 0 to 11" in str(warning)
    for bad in (np.nan, np.inf, -np.inf):
        with pytest.raises(InputError, match=r"\[1\]\S* is \S+ which is not a finite float32"):
            ONE.encode(form(np.where(ROWS == 7, bad, ROWS)))


def test_several_inputs_stay_aligned_when_sliced_and_joined():
    batch = TWO.encode({"b": np.array([[5], [6]]), "a": ROWS})
    swapped = Batch.concatenate([batch[1:], batch[:1]])
    assert (len(swapped), swapped.arrays["b"].tolist()) == (2, [[6], [5]])
    np.testing.assert_array_equal(swapped.arrays["a"], ROWS[::-1])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [({"a": ROWS}, 'has no "b"; .* takes "a", "b"'), ({"a": ROWS, "b": [[1]]}, "1 and 2 rows")],
)
def test_inputs_that_do_not_belong_together_are_refused(arrays, message):
    with pytest.raises(InputError, match=message):
        TWO.encode(arrays)
