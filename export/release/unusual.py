"""Adds unusual.onnx to a bundle: the statistics of its usual rows, as a graph.

`read_check` takes the graph's float weights by their order, so that order is part of the format.
"""

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ...bundle.format.manifest import UsualInput
from ...bundle.format.store import Bundle
from ...bundle.outputs import (
    UNUSUAL,
)
from ...bundle.unusual import (
    FEATURES,
    MAX_ROWS,
    MIN_ROWS,
    Gaussian,
    IdFrequencies,
    InputStatistics,
    fit_statistics,
    row_features,
)
from ...core.errors import InputError
from ...core.signature import Signature
from ...inputs.readers.dataset import Examples
from ..sources.source import Source
from ..trace.onnx_edits import OPSET, Builder

BATCH_ROWS = 256
IR_VERSION = 10


def add_statistics(bundle: Bundle, source: Source) -> tuple[Bundle, str]:
    """Returns the bundle with its checkpoint's statistics or else its data's, and a note."""
    examples = source.examples or source.validation
    try:
        statistics = source.statistics or _fit(bundle.signature, examples)
    except InputError as error:
        return bundle, f"No row will be called unusual: {error}"
    fitted, held_out = statistics.row_counts.tolist()
    summary = UsualInput(
        features="ids" if isinstance(statistics, IdFrequencies) else "values",
        fitted_rows=fitted,
        held_out_rows=held_out,
    )
    manifest = bundle.manifest.model_copy(update={"usual_input": summary})
    note = (
        f"Unusual rows are told by their {summary.features}, "
        f"fitted on {fitted:,} rows with {held_out:,} held out"
    )
    return replace(bundle, manifest=manifest, unusual_model=_as_graph(statistics)), note


def _fit(signature: Signature, examples: Examples | None) -> InputStatistics:
    if examples is None:
        raise InputError(f"that takes {MIN_ROWS} rows of --data, and there are none")
    indices = examples.sample(MAX_ROWS)
    parts = np.array_split(indices, math.ceil(len(indices) / BATCH_ROWS))
    features = [row_features(signature, examples.batch(signature, part)) for part in parts]
    statistics = fit_statistics(np.concatenate(features))
    if statistics is None:
        raise InputError(f"that takes {MIN_ROWS} rows of --data, and there are {len(indices)}")
    return statistics


def _as_graph(statistics: InputStatistics) -> bytes:
    features = ir.Value(name=FEATURES)
    graph = ir.Graph([features], [], nodes=[], opset_imports={"": OPSET}, name=UNUSUAL)
    if isinstance(statistics, Gaussian):
        unusual = _gaussian_test(Builder(graph), features, statistics)
    else:
        unusual = _frequency_test(Builder(graph), features, statistics)
    unusual.name = UNUSUAL
    unusual.dtype = ir.DataType.BOOL
    unusual.shape = ir.Shape(["rows"])
    graph.outputs.append(unusual)
    return bytes(ir.to_proto(ir.Model(graph, ir_version=IR_VERSION)).SerializeToString())


def _gaussian_test(build: Builder, values: ir.Value, gaussian: Gaussian) -> ir.Value:
    values.dtype = ir.DataType.FLOAT
    values.shape = ir.Shape(["rows", len(gaussian.mean)])
    standardised = build("Mul", build("Sub", values, gaussian.mean), gaussian.weights)
    projected = build("MatMul", standardised, gaussian.components)
    total = build("ReduceSumSquare", standardised, [1], keepdims=0)
    explained = build("ReduceSumSquare", projected, [1], keepdims=0)
    score = build("Sub", total, explained)
    lowest, highest = gaussian.usual_scores
    # A score that overflows is NaN, which fails both comparisons and so is unusual.
    is_usual = build("And", build("Greater", score, lowest), build("Less", score, highest))
    return build("Not", is_usual)


def _frequency_test(build: Builder, codes: ir.Value, frequencies: IdFrequencies) -> ir.Value:
    codes.dtype = ir.DataType.INT64
    codes.shape = ir.Shape(["rows", "positions", 2])
    buckets = len(frequencies.excess)
    indices = build("Add", build("Mod", codes, buckets), [0, buckets])
    excess = build("Gather", frequencies.excess.T.ravel(), indices)
    totals = build("ReduceSum", excess, [1], keepdims=0)
    return build("Greater", build("ReduceMax", totals, [1], keepdims=0), 0.0)
