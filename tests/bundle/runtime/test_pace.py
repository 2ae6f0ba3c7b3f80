"""How long a turn is, for made-up timings, and what counts as a run's time."""

import threading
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


def inline_cost(monkeypatch, delay, threads):
    """Loads a quick model, each of whose runs comes after `delay`."""
    run = CpuSession.run

    def delayed(*arguments):
        delay()
        return run(*arguments)

    monkeypatch.setattr(CpuSession, "run", delayed)
    bundle = read_bundle(FIXTURES / "format-2/bundle")
    settings = EngineSettings(max_batch=4, threads=threads)
    return load_engine(bundle, Device(None), settings).pace.max_inline_cost


def wait():
    time.sleep(2 * MAX_INLINE_SECONDS)


def work_on_another_thread():
    def work():
        while time.thread_time() < 10 * MAX_INLINE_SECONDS:
            pass

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@pytest.mark.parametrize("threads", [1, 2])
def test_waiting_does_not_make_a_quick_model_look_slow(threads, monkeypatch):
    assert inline_cost(monkeypatch, wait, threads) > 0


@pytest.mark.parametrize(("threads", "is_inline"), [(1, True), (2, False)])
def test_other_threads_count_only_if_the_session_has_some(threads, is_inline, monkeypatch):
    assert bool(inline_cost(monkeypatch, work_on_another_thread, threads)) == is_inline


def test_a_clock_that_does_not_tick_makes_no_run_look_quick(monkeypatch):
    monkeypatch.setattr(time, "thread_time", lambda: 0.0)
    assert inline_cost(monkeypatch, wait, threads=1) == 0
