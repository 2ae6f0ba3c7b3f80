"""One checkpoint exported two ways: as a bundle, and by a plain `torch.onnx.export` for the peers."""

import hashlib
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from highwaynet.bundle.format.manifest import FORMAT_VERSION
from highwaynet.export import export
from highwaynet.model import load_checkpoint

from .harness import CACHE


class Stock(nn.Module):
    """The checkpoint's network, returning its gates the usual way if asked to."""

    def __init__(self, checkpoint: Path, gates: str) -> None:
        super().__init__()
        self.network, self.with_gates = load_checkpoint(checkpoint).network, gates == "full"

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        x, gates = self.network.stem(self.network.standardise(x)), []
        for layer in self.network.layers:
            gates.append(t := layer.gate(x).sigmoid())
            x = layer.transform(x) * t + x * (1 - t)
        return (
            (self.network.head(x), torch.stack(gates, 1))
            if self.with_gates
            else self.network.head(x)
        )


@dataclass(frozen=True)
class Exports:
    bundle: Path
    stock: dict[str, Path]
    """With gates `none` and `full`. They take flat rows as `x`."""


def exports_of(checkpoint: Path) -> Exports:
    """Made once for each checkpoint. Delete the cache folder after changing the exporter."""
    folder = (
        CACHE
        / f"{hashlib.sha256(checkpoint.read_bytes()).hexdigest()[:12]}-format-{FORMAT_VERSION}"
    )
    exports = Exports(
        folder / "m", {gates: folder / f"stock-{gates}.onnx" for gates in ("none", "full")}
    )
    if not exports.bundle.exists():
        export(checkpoint, out=exports.bundle, device="cpu")
    for gates, path in exports.stock.items():
        if not path.exists():
            with warnings.catch_warnings(action="ignore"):
                torch.onnx.export(
                    Stock(checkpoint, gates).eval(),
                    (torch.zeros(2, load_checkpoint(checkpoint).rows[0].size),),
                    path,
                    input_names=["x"],
                    output_names=["logits", "gates"] if gates == "full" else ["logits"],
                    dynamic_shapes={"x": {0: "batch"}},
                    external_data=False,
                    verbose=False,
                )
    return exports
