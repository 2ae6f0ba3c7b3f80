"""The order in which models get their turns at a device."""

import threading
from functools import partial

from highwaynet.bundle.runtime.device_thread import DeviceThread


def test_a_small_job_goes_before_waiting_large_ones_and_cannot_starve_them():
    thread = DeviceThread("test")
    started = threading.Event()
    released = threading.Event()
    thread.post(lambda: (started.set(), released.wait()))
    started.wait()
    ran = []
    for name in ("A", "B", "C", "a", "b"):
        thread.post(partial(ran.append, name), share=0.01 if name.islower() else 1)
    released.set()
    assert thread.call(ran.copy) == ["a", "A", "b", "B", "C"]
