"""For a process on the stand-in: its counters, and an engine whose numbers are not checked."""

import ctypes
from functools import partial
from pathlib import Path

import numpy as np

from highwaynet.bundle.format import probe
from highwaynet.bundle.format.store import read_bundle
from highwaynet.bundle.runtime.devices import choose_device
from highwaynet.bundle.runtime.loader import load_engine
from highwaynet.bundle.runtime.settings import EngineSettings
from highwaynet.core.synthetic import synthetic_rows

COUNTERS = {
    "libcudart.so.13": (
        "kernel_launches fused_launches graph_captures graph_replays copies gemm_math_mode "
        "peak_device_bytes"
    ),
    "libcudnn.so.9": "convolutions plans_built thorough_searches captured_plans_destroyed",
}


def counts():
    return {
        name: ctypes.c_long.in_dll(ctypes.CDLL(library), name).value
        for library, names in COUNTERS.items()
        for name in names.split()
    }


def compare_only_shapes():
    """The stand-in computes few of the provider's kernels, so the probe compares only shapes."""
    probe.max_error = lambda actual, expected: (
        0 if list(map(np.shape, actual)) == list(map(np.shape, expected)) else np.inf
    )


def load_comparing_shapes(path):
    compare_only_shapes()
    return load_engine(read_bundle(Path(path)), choose_device("auto"), EngineSettings())


def rows_of(engine, count, lengths):
    signature = engine.bundle.signature
    random = np.random.default_rng(0)
    rows = synthetic_rows(signature, count, lengths, lambda _, shape: np.ones(shape), random)
    return signature.encode(rows.arrays)


def spent_on(engine, batch, outputs):
    before = counts()
    result = engine.thread.call(partial(engine.run, batch, outputs))
    spent = {name: count - before[name] for name, count in counts().items()}
    return spent | {
        "outputs": len(outputs),
        "rows": [len(result[name]) - len(batch) for name in outputs],
    }
