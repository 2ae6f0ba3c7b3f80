"""Bundles with sound hashes and a changed fused graph."""

import onnx
from onnx import numpy_helper

from highwaynet.bundle.format.store import read_bundle, write_bundle


def with_fused_graph(path, model_folder, content):
    bundle = read_bundle(path)
    return write_bundle(model_folder, bundle.manifest, bundle.model, bundle.probe, bundle.report, content)


def with_fused_weights(path, model_folder, change):
    model = onnx.load(path / "fused.onnx")
    [weights] = [weight for weight in model.graph.initializer if len(weight.dims) == 4]
    weights.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(weights).copy()), weights.name))
    return with_fused_graph(path, model_folder, model.SerializeToString())
