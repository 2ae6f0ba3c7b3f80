"""`highway`, with an engine that acts on the first value of a row, and notes its batches in the working folder."""

import json
import os
import threading
import time
from pathlib import Path

from highwaynet.bundle.runtime.engine import MAX_INLINE_SECONDS, Engine
from highwaynet.cli import main
from highwaynet.service.metrics import BatchMetrics

run, count_batch, broken = Engine.run, BatchMetrics.count_batch, threading.Event()


def rigged(self, batch, outputs):
    if os.environ["SLOW_MODEL"]:
        time.sleep(2 * MAX_INLINE_SECONDS)
    firsts = batch.array.reshape(len(batch), -1)[:, 0].tolist()
    if len(self.probe_errors) and min(firsts) >= 1000:
        with Path("batches").open("a") as file:
            print(
                json.dumps([firsts, threading.current_thread() is threading.main_thread()]),
                file=file,
            )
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


Engine.run, BatchMetrics.count_batch = rigged, hold_the_event_loop
main()
