"""`highway`, with an engine that acts on a row's first value, and notes its batches in a file."""

import json
import os
import threading
import time
from pathlib import Path

from highwaynet.bundle.runtime.engine import Engine
from highwaynet.bundle.runtime.pace import MAX_INLINE_SECONDS
from highwaynet.cli import main
from highwaynet.service.metrics import BatchMetrics

run = Engine.run
count_batch = BatchMetrics.count_batch
broken = threading.Event()


def rigged(self, batch, outputs):
    if os.environ["SLOW_MODEL"]:
        time.sleep(2 * MAX_INLINE_SECONDS)
    time.sleep(len(batch) * float(os.environ.get("ROW_SECONDS", 0)))
    firsts = batch.array.reshape(len(batch), -1)[:, 0].tolist()
    if len(self.probe_errors) and min(firsts) >= 1000:
        on_event_loop = threading.current_thread() is threading.main_thread()
        with Path("batches").open("a") as file:
            print(json.dumps([firsts, on_event_loop]), file=file)
    if 1001 in firsts:
        Path("stalled").touch()
        while not Path("released").exists():
            time.sleep(0.01)
    if 1002 in firsts:
        raise SystemExit
    if 1004 in firsts:
        broken.set()
    if 1003 in firsts or broken.is_set():
        raise RuntimeError("the kernel failed")
    return run(self, batch, outputs)


def hold_the_event_loop(*arguments):
    while Path("held").exists():
        time.sleep(0.01)
    count_batch(*arguments)


Engine.run = rigged
# A sleep counts as work when the pace is timed.
time.thread_time = time.perf_counter
time.process_time = time.perf_counter
BatchMetrics.count_batch = hold_the_event_loop
if __name__ == "__main__":
    main()
