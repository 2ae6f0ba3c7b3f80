"""Run on the stand-in: load a bundle on CUDA, and print what the engine asked of the libraries."""

import json
import sys

from highwaynet.bundle.runtime import sessions
from tests.cuda.counting import counts, load_comparing_shapes, rows_of, spent_on

if len(sys.argv) > 2:
    sessions.MAX_CUDA_SIZES = int(sys.argv[2])
engine = load_comparing_shapes(sys.argv[1])
report = {
    "providers": sorted({subgraph.ep_name for subgraph in engine.session.placement()}),
    "cuda_graphs": engine.cuda_graphs,
    "fused": engine.fused,
    "warnings": engine.warnings,
    "load": counts(),
}

wanted = ((1, ["logits"]), (5, ["logits", "gates"]), (256, ["gates"]), (1, ["logits"]))
report["batches"] = [
    spent_on(engine, engine.bundle.probe.batch.repeated(size), outputs) for size, outputs in wanted
]
if engine.bundle.manifest.usual_input:
    report["checked"] = [
        spent_on(engine, engine.bundle.probe.batch[:1].repeated(size), ["logits", "unusual"])
        for size in (1, 5, 256)
    ]
report["longest"] = [
    spent_on(engine, rows_of(engine, 2, {axis: axis.max_length}), ["logits"])
    for axis in engine.bundle.signature.variable_axes
]
print(json.dumps(report))
