"""Plants each fault in the middle of a network of 20 gated layers, to see which checks notice."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from highwaynet.bundle.runtime.ort_setup import ort
from highwaynet.export import verify
from highwaynet.model import load_checkpoint, train
from tests.support.mutations import FAULTS, SHUT_UNIT, blueprints, write_graph

AT = 10
# Each passes or fails the logits of all the rows.
CHECKS = {
    "top-1": lambda actual, expected: (actual.argmax(1) == expected.argmax(1)).all(),
    "allclose(1e-3, 1e-5)": partial(np.allclose, rtol=1e-3, atol=1e-5),
    # With PyTorch's defaults.
    "assert_close": partial(np.allclose, rtol=1.3e-6, atol=1e-5),
}


@torch.no_grad()
def compare(path: Path) -> None:
    checkpoint = load_checkpoint(path)
    network = checkpoint.network
    network.layers[AT].gate.bias[SHUT_UNIT] = -30
    source = nn.Sequential(network.stem, network.layers, network.head)
    rows = network.standardise(torch.tensor(checkpoint.rows))
    expected = source(rows).numpy()
    stem = [weight.numpy() for weight in network.stem.parameters()]
    head = [weight.numpy() for weight in network.head.parameters()]
    print(f"{len(rows)} rows\n{'':30}", *(f"{name:>21}" for name in CHECKS), " highway verify")
    for name, plant in {"no fault": lambda layers, at: None, **FAULTS}.items():
        layers = blueprints((layer.transform, layer.gate) for layer in network.layers)
        plant(layers, AT)
        file = write_graph(path.with_suffix(".onnx"), stem, layers, head)
        session = ort.InferenceSession(file, providers=["CPUExecutionProvider"])
        [actual] = session.run(None, {"x": rows.numpy()})
        verdicts = ["passes" if check(actual, expected) else "fails" for check in CHECKS.values()]
        report = verify(file, source=source, data=rows, device="cpu")
        bad = [layer.index for layer in report.layers if not layer.passed]
        ours = " passes" if report.passed else f" fails, naming {bad}"
        print(f"{name:30}", *(f"{verdict:>21}" for verdict in verdicts), ours, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        compare(train("digits", out=Path(folder, "m.safetensors"), depth=21, device="cpu").path)
