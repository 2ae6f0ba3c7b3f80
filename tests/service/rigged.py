"""`highway`, with an engine that acts on a row's first value, and notes its work in files."""

import json
import os
import threading
import time
from pathlib import Path

from highwaynet.bundle.runtime.engine import Engine
from highwaynet.bundle.runtime.pace import MAX_INLINE_SECONDS
from highwaynet.cli import main
from highwaynet.core.signature import Signature
from highwaynet.service.batcher import Batcher
from highwaynet.service.http import routing
from highwaynet.service.metrics import VersionMetrics

run = Engine.run
infer = routing.infer
encode = Signature.encode
add = Batcher.add
count_batch = VersionMetrics.count_batch
broken = threading.Event()


def note(name, value):
    with Path(name).open("a") as file:
        print(json.dumps(value), file=file)


def rigged(self, batch, outputs):
    if os.environ["SLOW_MODEL"]:
        time.sleep(2 * MAX_INLINE_SECONDS)
    time.sleep(len(batch) * float(os.environ.get("ROW_SECONDS", 0)))
    if not self.bundle.signature.flat_values:
        return run(self, batch, outputs)
    firsts = batch.array.reshape(len(batch), -1)[:, 0].tolist()
    if len(self.probe_errors) and min(firsts) >= 1000:
        on_event_loop = threading.current_thread() is threading.main_thread()
        note("batches", [firsts, on_event_loop])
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


def note_group(model, requests, *arguments, **keywords):
    if requests:
        note("groups", len(requests))
    return infer(model, requests, *arguments, **keywords)


def note_encoding(self, data, *arguments, **keywords):
    rows = self.as_flat_rows(data)
    if rows is not None:
        note("encoded", rows[:, 0].tolist())
    return encode(self, data, *arguments, **keywords)


def note_job(self, requests, *arguments):
    note("jobs", len(requests))
    return add(self, requests, *arguments)


def hold_the_event_loop(*arguments):
    while Path("held").exists():
        time.sleep(0.01)
    count_batch(*arguments)


Engine.run = rigged
routing.infer = note_group
Signature.encode = note_encoding
Batcher.add = note_job
# A sleep counts as work when the pace is timed.
time.thread_time = time.perf_counter
time.process_time = time.perf_counter
VersionMetrics.count_batch = hold_the_event_loop
if __name__ == "__main__":
    main()
