"""Run on the stand-in: load a bundle on CUDA, and print what the engine asked of the libraries.

The stand-in computes few of the provider's kernels, so the probe compares only shapes.
"""

import ctypes
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np

from highwaynet.bundle.format import probe
from highwaynet.bundle.format.store import read_bundle
from highwaynet.bundle.runtime import sessions
from highwaynet.bundle.runtime.devices import choose_device
from highwaynet.bundle.runtime.loader import load_engine
from highwaynet.bundle.runtime.native.library import fusing_enabled
from highwaynet.core.synthetic import synthetic_rows

COUNTERS = {
    "libcudart.so.13": (
        "kernel_launches fused_launches graph_captures graph_replays copies gemm_math_mode"
    ),
    "libcudnn.so.9": "convolutions captured_plans_destroyed",
}


def counts():
    return {
        name: ctypes.c_long.in_dll(ctypes.CDLL(library), name).value
        for library, names in COUNTERS.items()
        for name in names.split()
    }


probe.max_error = lambda actual, expected: (
    0 if list(map(np.shape, actual)) == list(map(np.shape, expected)) else np.inf
)
if len(sys.argv) > 2:
    sessions.MAX_CUDA_SIZES = int(sys.argv[2])
engine = load_engine(read_bundle(Path(sys.argv[1])), choose_device("auto"), fuse=fusing_enabled())
report = {
    "providers": sorted({subgraph.ep_name for subgraph in engine.session.placement()}),
    "cuda_graphs": engine.cuda_graphs,
    "fused": engine.fused,
    "warnings": engine.warnings,
    "load": counts(),
}


def spent_on(batch, outputs):
    before = counts()
    result = engine.thread.call(partial(engine.run, batch, outputs))
    spent = {name: count - before[name] for name, count in counts().items()}
    return spent | {
        "outputs": len(outputs),
        "rows": [len(result[name]) - len(batch) for name in outputs],
    }


wanted = ((1, ["logits"]), (5, ["logits", "gates"]), (256, ["gates"]), (1, ["logits"]))
report["batches"] = [
    spent_on(engine.bundle.probe.batch.repeated(size), outputs) for size, outputs in wanted
]
signature, report["longest"] = engine.bundle.signature, []
for axis in signature.variable_axes:
    rows = synthetic_rows(
        signature,
        2,
        {axis: axis.max_length},
        lambda _, shape: np.ones(shape),
        np.random.default_rng(0),
    )
    report["longest"].append(spent_on(signature.encode(rows.arrays), ["logits"]))
print(json.dumps(report))
