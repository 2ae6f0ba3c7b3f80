"""`InputSpec.are_plain` agrees with `encode`, so that plain rows can be encoded together."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from highwaynet.core.arrays import FLOAT32_MAX
from highwaynet.core.errors import InputError
from highwaynet.core.input_spec import InputSpec
from highwaynet.core.locations import ROWS
from highwaynet.core.scale import Scale
from highwaynet.inputs.encodings.tensor import TensorEncoding

WIDTH = 2
SCALES = [None, Scale(0, 1, 0), Scale(-3.1, 3.4, 1.6), Scale(0.1, 255, 0.7), Scale(-1e38, 1e38, 1)]


def edges_of(scale):
    """Returns the values at which an error or a warning starts."""
    edges = [0, FLOAT32_MAX, np.inf, np.nan]
    if scale:
        margin = 4 * max(scale.high - scale.low, abs(scale.low), abs(scale.high))
        edges += [scale.low - margin, scale.high + margin, scale.min_peak / 8]
    return edges


def values_near(edges, dtype):
    """Returns each edge with either sign, and its neighbours in that type."""
    with np.errstate(over="ignore"):
        exact = np.array([*edges, *np.negative(edges)]).astype(dtype)
        near = [exact, np.nextafter(exact, dtype(np.inf)), np.nextafter(exact, dtype(-np.inf))]
    return np.concatenate(near)


@st.composite
def specs_and_rows(draw, dtype):
    scale = draw(st.sampled_from(SCALES))
    near_edges = values_near(edges_of(scale), dtype).tolist()
    values = st.sampled_from(near_edges) | st.floats(-4, 4) | st.just(0)
    rows = draw(st.lists(st.tuples(*[values] * WIDTH), min_size=1, max_size=8))
    return InputSpec("input", (WIDTH,), TensorEncoding(), scale), np.array(rows, dtype)


def encodes_quietly(spec, rows):
    try:
        return not spec.encode(rows, ROWS).warnings
    except InputError:
        return False


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@given(data=st.data())
def test_a_row_is_plain_exactly_if_it_gets_no_error_or_warning_and_so_are_several(dtype, data):
    spec, rows = data.draw(specs_and_rows(dtype))
    are_plain = spec.are_plain(rows)
    assert are_plain.tolist() == [encodes_quietly(spec, row[None]) for row in rows]
    plain = rows[are_plain]
    for count in range(1, len(plain) + 1):
        assert encodes_quietly(spec, plain[:count])
