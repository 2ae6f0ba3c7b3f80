"""Measures the memory that one row adds to a run, with onnxruntime's profiler.

A server could not: the profiler needs a file, and a session of its own.
"""

import json
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from ...bundle.format.row_memory import RowMemory
from ...bundle.runtime.devices import CPU
from ...bundle.runtime.ort_setup import ort, session_options
from ...core.batch import Batch
from ...core.types import Shape
from ..signature.description import InputDescription
from ..signature.rows import RowMaker

ROWS = 4
"""With two, the rounding of the allocator's blocks could hide the whole of the second."""
PEAK = ""
"""Stands for a whole run, among the names of nodes. Only it counts an operator's scratch space."""


def measure_row_memory(graph: bytes, inputs: InputDescription) -> RowMemory:
    return RowMemory.tabulate(inputs.signature, partial(_row_bytes, graph, inputs))


def _row_bytes(graph: bytes, inputs: InputDescription, lengths: Shape) -> int:
    """Returns the most that each row after the first adds, at any node. So no weight is counted."""
    by_axis = dict(zip(inputs.signature.variable_axes, lengths, strict=True))
    rows = RowMaker(inputs).resized(inputs.rows.repeated(ROWS), by_axis)
    one, several = _bytes_in_use(graph, [rows[:1], rows])
    own_bytes = sum(array[:1].nbytes for array in rows.arrays.values())
    added = max((several - one).values(), default=0)
    return own_bytes + added // (ROWS - 1)


def _bytes_in_use(graph: bytes, batches: list[Batch]) -> list[Counter[str]]:
    """Runs each batch in one new session, and returns the bytes in use after each node."""
    options = session_options(threads=1)
    options.enable_profiling = True
    # Packing a weight would raise the peak before any run.
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory() as folder:
        options.profile_file_prefix = str(Path(folder, "profile"))
        session = ort.InferenceSession(graph, options, [CPU])
        for batch in batches:
            session.run(None, batch.arrays)
        events = json.loads(Path(session.end_profiling()).read_bytes())

    runs = []
    in_use: Counter[str] = Counter()
    for event in events:
        figures = event["args"]
        if event["name"] == "model_run":
            runs.append(in_use)
            in_use = Counter()
        elif event["cat"] == "Node":
            # A loop's body has an event for each step.
            in_use |= Counter({event["name"]: int(figures["mem_bytes_requested_in_use"])})
            in_use[PEAK] = int(figures["mem_in_use_peak"])
    return runs
