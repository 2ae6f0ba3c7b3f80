"""How long a turn is, for made-up timings, and what counts as a run's time."""

import time

import pytest

from highwaynet.bundle.format.store import read_bundle
from highwaynet.bundle.runtime.devices import Device
from highwaynet.bundle.runtime.loader import load_engine
from highwaynet.bundle.runtime.pace import MAX_INLINE_SECONDS, measure_pace
from highwaynet.bundle.runtime.sessions import CpuSession
from highwaynet.bundle.runtime.settings import EngineSettings
from tests.conftest import FIXTURES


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


def pace_with_waits(monkeypatch):
    """Each run waits as it would on a busy machine, for longer than an inline batch may take."""
    run = CpuSession.run

    def waiting(*arguments):
        time.sleep(2 * MAX_INLINE_SECONDS)
        return run(*arguments)

    monkeypatch.setattr(CpuSession, "run", waiting)
    bundle = read_bundle(FIXTURES / "format-2/bundle")
    return load_engine(bundle, Device(None), EngineSettings(max_batch=4)).pace


def test_waiting_does_not_make_a_quick_model_look_slow(monkeypatch):
    assert pace_with_waits(monkeypatch).max_inline_cost > 0


def test_a_thread_clock_that_does_not_tick_makes_no_run_look_quick(monkeypatch):
    monkeypatch.setattr(time, "thread_time", lambda: 0.0)
    assert pace_with_waits(monkeypatch).max_inline_cost == 0
