"""manifest.json: what a bundle's model takes, gives, and was found to be."""

from typing import Literal

from pydantic import Field

from ..inputs.rows import Shape
from .sealing import Record

FORMAT_VERSION = 1

INPUT = "input"
OUTPUTS = ("logits", "probabilities", "gate_means", "gates")

Carry = Literal["coupled", "independent"]
GateDetail = Literal["none", "mean", "full"]

OUTPUTS_FOR: dict[GateDetail, tuple[str, ...]] = {
    "none": ("probabilities",),
    "mean": ("probabilities", "gate_means"),
    "full": ("probabilities", "gate_means", "gates"),
}


class TensorEncoding(Record):
    """Numbers, as they are. Any scaling is inside the graph."""

    kind: Literal["tensor"] = "tensor"


class Input(Record):
    shape: Shape = Field(description="Of one instance.")
    encoding: TensorEncoding = TensorEncoding()
    usual_range: tuple[float, float] = Field(description="The least and greatest value seen at export.")


class Layer(Record):
    name: str
    width: int
    offset: int = Field(description="Of the layer's first unit in a row of the `gates` output.")
    carry: Carry = Field(description="`coupled` where C = 1 - T, `independent` where C has its own gate.")
    mean_gate: float = Field(description="The mean of T over the rows seen at export.")

    @property
    def units(self) -> slice:
        return slice(self.offset, self.offset + self.width)


class Manifest(Record):
    input: Input
    labels: tuple[str, ...]
    layers: tuple[Layer, ...]
    integer_nodes: tuple[str, ...] = Field(description="Nodes that compute shapes, and so may stay off a GPU.")
    files: dict[str, str] = Field(default={}, description="The SHA-256 of each other file.")

    @property
    def output_widths(self) -> dict[str, int]:
        widths = (len(self.labels), len(self.labels), len(self.layers), self.layers[-1].units.stop)
        return dict(zip(OUTPUTS, widths, strict=True))
