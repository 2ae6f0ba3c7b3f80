"""The one thread that runs and frees every model on a device.

A CUDA graph belongs to the thread that captured it, and another thread's CUDA call can break a
capture, so on a GPU it loads them too. On the CPU, loading and quick batches happen elsewhere.
"""

import threading
import time
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue
from typing import TypeVar

from ...core.lanes import Lanes
from .devices import Device

Result = TypeVar("Result")
Job = Callable[[], object]


class DeviceThread:
    """Runs jobs one at a time. Short and long ones take turns, and like ones are in order.

    Unlike an executor, it takes them from finalizers safely, and a hung one cannot keep the process
    alive.
    """

    def __init__(self, name: str) -> None:
        self._posted: SimpleQueue[tuple[Job, float]] = SimpleQueue()
        self._lanes = Lanes[Job]()
        """Only the thread itself uses these."""
        self._busy_since: float | None = None
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def post(self, job: Job, share: float = 1) -> None:
        """Queues a job that takes that share of a full turn. One that raises ends the thread."""
        self._posted.put((job, share))

    def call(self, job: Callable[[], Result]) -> Result:
        """Runs a job in its turn, and waits for it."""
        # A queue hands over in C, and a Future in much more Python.
        outcomes: SimpleQueue[tuple[Result] | Exception] = SimpleQueue()

        def run() -> None:
            try:
                outcomes.put((job(),))
            except Exception as error:
                outcomes.put(error)

        self.post(run)
        outcome = outcomes.get()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome[0]

    def failure(self, timeout: float) -> str | None:
        """Returns why the thread is unusable, if it died or a job has taken `timeout` seconds."""
        if not self._thread.is_alive():
            return "the inference thread has died"
        since = self._busy_since
        if since is not None and time.monotonic() - since > timeout:
            return (
                f"the inference thread has been in one run for more than {timeout:g} s; "
                "if the model is that slow, raise HIGHWAY_INFERENCE_TIMEOUT"
            )
        return None

    def _work(self) -> None:
        while True:
            job = self._next_job()
            self._busy_since = time.monotonic()
            job()
            del job  # It may hold the last reference to a model.
            self._busy_since = None

    def _next_job(self) -> Job:
        lanes = self._lanes
        while not (lanes.waiting() and self._posted.empty()):
            job, share = self._posted.get()
            lanes.lane_for(share)[job] = None
        job, _ = lanes.take_turn().popitem(last=False)
        return job


_starting = threading.Lock()


def device_thread(device: Device) -> DeviceThread:
    with _starting:
        return _start(device)


@cache
def _start(device: Device) -> DeviceThread:
    return DeviceThread(f"highway-{device}")
