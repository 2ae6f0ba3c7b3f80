"""Bundles with sound hashes and a changed graph."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from highwaynet.bundle.format.store import read_bundle, write_bundle


def with_fused_graph(path, model_folder, content):
    bundle = read_bundle(path)
    return write_bundle(model_folder, replace(bundle, fused_model=content))


def with_fused_weights(path, model_folder, change):
    model = onnx.load(path / "fused.onnx")
    [weights] = [weight for weight in model.graph.initializer if len(weight.dims) == 4]
    weights.CopyFrom(
        numpy_helper.from_array(change(numpy_helper.to_array(weights).copy()), weights.name)
    )
    return with_fused_graph(path, model_folder, model.SerializeToString())


def with_tf32_weights(path, model_folder):
    """A bundle whose matrices keep only the 10 bits of mantissa that a TF32 product reads."""
    bundle = read_bundle(path)
    model = onnx.load_from_string(bundle.model)
    for weight in model.graph.initializer:
        if len(weight.dims) == 2:
            bits = (numpy_helper.to_array(weight).view(np.uint32) + 0x1000) & 0xFFFFE000
            weight.CopyFrom(numpy_helper.from_array(bits.view(np.float32), weight.name))
    return write_bundle(
        model_folder, replace(bundle, model=model.SerializeToString(), fused_model=None)
    )
