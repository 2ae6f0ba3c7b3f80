"""The engine refuses a model that fails its probe."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from highwaynet.bundle import CheckError, load
from highwaynet.bundle.format.store import read_bundle, write_bundle
from highwaynet.export import verify


def with_tf32_weights(path, model_folder):
    """A bundle with sound hashes, whose matrices keep the 10 bits of mantissa that a TF32 product reads."""
    bundle = read_bundle(path)
    model = onnx.load_from_string(bundle.model)
    for weight in model.graph.initializer:
        if len(weight.dims) == 2:
            bits = (numpy_helper.to_array(weight).view(np.uint32) + 0x1000) & 0xFFFFE000
            weight.CopyFrom(numpy_helper.from_array(bits.view(np.float32), weight.name))
    return write_bundle(model_folder, bundle.manifest, model.SerializeToString(), bundle.probe, bundle.report)


def test_weights_rounded_as_tf32_rounds_them_fail_the_probe(net, tmp_path):
    rounded = with_tf32_weights(net.path, tmp_path / "m")
    with pytest.raises(CheckError, match="failed its probe at batch size 1"):
        load(rounded, device="cpu")
    assert not verify(rounded).passed
    assert verify(net.path).passed
