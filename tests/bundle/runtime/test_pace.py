"""How long a turn is, for made-up timings. A row costs 10."""

import pytest

from highwaynet.bundle.runtime.pace import measure_pace


@pytest.mark.parametrize(
    ("overhead", "each_row", "inline_rows", "turn_rows"),
    [
        pytest.param(0, 2**-16, 64, 3276, id="quick"),
        pytest.param(0, 2**-8, 0, 12, id="slow"),
        pytest.param(0, 1, 0, 1, id="a row is longer than a turn"),
        pytest.param(0.1, 0.01, 0, 64, id="reading the weights takes most of a small batch"),
    ],
)
def test_a_turn_is_short_unless_a_longer_one_is_clearly_faster(
    overhead, each_row, inline_rows, turn_rows
):
    pace = measure_pace(lambda rows: overhead + rows * each_row, row_cost=10, max_batch=256)
    assert pace.max_inline_cost == 10 * inline_rows
    assert pace.turn_cost // 10 == turn_rows
