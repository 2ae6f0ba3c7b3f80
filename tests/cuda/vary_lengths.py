"""Run on the stand-in: load a bundle on CUDA, and print its counters after each kind of traffic."""

import json
import sys

import numpy as np

from highwaynet.core.batch import Batch
from tests.cuda.counting import counts, load_comparing_shapes, rows_of, spent_on

engine = load_comparing_shapes(sys.argv[1])
axes = engine.bundle.signature.variable_axes
random = np.random.default_rng(0)


def random_row():
    lengths = {
        axis: int(random.integers(axis.min_length, axis.max_length, endpoint=True)) for axis in axes
    }
    return rows_of(engine, 1, lengths)


report = {"loaded": counts()}
rows = [random_row() for _ in range(200)]
for row in rows:
    spent_on(engine, row, ["logits"])
report["200 single rows of random length"] = counts()

for size in random.integers(2, min(len(rows), engine.max_batch), 20):
    batch = Batch.concatenate(rows)[random.permutation(len(rows))[:size]]
    spent_on(engine, batch, ["logits"])
report["20 batches of them"] = counts()

longest = rows_of(engine, engine.max_batch, {axis: axis.max_length for axis in axes})
spent_on(engine, longest, ["logits", "gates"])
report["a full batch of the longest rows"] = counts()
print(json.dumps(report))
