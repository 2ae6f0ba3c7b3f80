"""manifest.json: a bundle's input, labels, layers and file hashes."""

from typing import Literal

from pydantic import Field

from ...core.record import Record
from ...core.signature import INPUT, InputSpec, Scale, Signature
from ...core.types import Shape
from ...inputs.encodings import Encoding
from ...inputs.encodings.table import TableEncoding
from ...inputs.encodings.tensor import TensorEncoding

FORMAT_VERSION = 2
"""Format 1 lacks only `fused`, so it loads with the default."""

OUTPUTS = ("logits", "probabilities", "gate_means", "gates")

Carry = Literal["coupled", "independent"]
GateDetail = Literal["none", "mean", "full"]

OUTPUTS_FOR: dict[GateDetail, tuple[str, ...]] = {
    "none": ("probabilities",),
    "mean": ("probabilities", "gate_means"),
    "full": ("probabilities", "gate_means", "gates"),
}


class Input(Record):
    shape: Shape = Field(description="Of one instance, as a tensor.")
    encoding: Encoding = TensorEncoding()
    usual_range: tuple[float, float] = Field(description="The minimum and maximum value seen at export.")
    least_peak: float = Field(description="Every row seen at export had a value at least this far from 0.")

    def signature(self, model: str) -> Signature:
        # A table's columns each check their own scale.
        scale = None if isinstance(self.encoding, TableEncoding) else Scale(*self.usual_range, self.least_peak)
        return Signature((InputSpec(INPUT, self.shape, self.encoding, scale),), model)


class Layer(Record):
    name: str
    width: int
    offset: int = Field(description="Of the layer's first unit in a row of the `gates` output.")
    carry: Carry = Field(description="`coupled` where C = 1 - T, `independent` where C has its own gate.")
    mean_gate: float = Field(description="The mean of T over the rows seen at export.")

    @property
    def units(self) -> slice:
        return slice(self.offset, self.offset + self.width)


class Example(Record):
    instance: tuple[float, ...] | dict[str, float | str | None] = Field(description="As a request would hold it.")
    label: str = Field(description="What the model makes of it.")


class Manifest(Record):
    input: Input
    labels: tuple[str, ...]
    layers: tuple[Layer, ...]
    integer_nodes: tuple[str, ...] = Field(description="Nodes that compute shapes, and so may stay off a GPU.")
    fused: int = Field(default=0, description="How many layers fused.onnx fuses. At 0 there is no such file.")
    examples: tuple[Example, ...] = Field(default=(), description="Real rows, only if the export asked for them.")
    files: dict[str, str] = Field(default={}, description="The SHA-256 of each other file.")

    @property
    def output_widths(self) -> dict[str, int]:
        widths = (len(self.labels), len(self.labels), len(self.layers), self.layers[-1].units.stop)
        return dict(zip(OUTPUTS, widths, strict=True))
