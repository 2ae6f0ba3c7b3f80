"""Plant each fault in the middle of a trained network of 20 gated layers, and see which checks notice."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

from highwaynet.bundle.runtime.ort_setup import ort
from highwaynet.export import verify
from highwaynet.model import load_checkpoint, train
from tests.support.mutations import FAULTS, SHUT_UNIT, blueprints, write_graph

AT = 10
CHECKS = {  # Each passes or fails the logits of all the rows.
    "top-1": lambda actual, expected: (actual.argmax(1) == expected.argmax(1)).all(),
    "allclose(1e-3, 1e-5)": lambda actual, expected: np.allclose(
        actual, expected, rtol=1e-3, atol=1e-5
    ),
    "assert_close": lambda actual, expected: np.allclose(
        actual, expected, rtol=1.3e-6, atol=1e-5
    ),  # Its defaults.
}


@torch.no_grad()
def compare(checkpoint: Path) -> None:
    network, raw = (loaded := load_checkpoint(checkpoint)).network, loaded.rows
    network.layers[AT].gate.bias[SHUT_UNIT] = -30
    source = nn.Sequential(network.stem, network.layers, network.head)
    rows = network.standardise(torch.tensor(raw))
    expected = source(rows).numpy()
    stem, head = (
        [weight.numpy() for weight in part.parameters()] for part in (network.stem, network.head)
    )
    print(f"{len(rows)} rows\n{'':30}", *(f"{name:>21}" for name in CHECKS), " highway verify")
    for name, plant in {"no fault": lambda layers, at: None, **FAULTS}.items():
        plant(layers := blueprints((layer.transform, layer.gate) for layer in network.layers), AT)
        file = write_graph(checkpoint.with_suffix(".onnx"), stem, layers, head)
        [actual] = ort.InferenceSession(file, providers=["CPUExecutionProvider"]).run(
            None, {"x": rows.numpy()}
        )
        report = verify(file, source=source, data=rows, device="cpu")
        bad = [layer.index for layer in report.layers if not layer.passed]
        verdicts = (
            f"{'passes' if check(actual, expected) else 'fails':>21}" for check in CHECKS.values()
        )
        print(
            f"{name:30}",
            *verdicts,
            " passes" if report.passed else f" fails, naming {bad}",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        compare(train("digits", out=Path(folder, "m.safetensors"), depth=21, device="cpu").path)
