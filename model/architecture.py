"""`Architecture`: what a checkpoint stores of its network, enough to build it again."""

from typing import Literal

from pydantic import Field, JsonValue

from ..core.defaults import Carry
from ..core.record import Record
from ..core.types import Shape
from .options import Activation, Arch


class PretrainedConfig(Record):
    """What it takes, beside the weights, to build a pretrained encoder without a download."""

    name: str
    config: dict[str, JsonValue]
    pad_id: int


class Architecture(Record):
    kind: Arch | Literal["text"] = "dense"
    input_shape: Shape
    classes: int
    depth: int = Field(ge=2, description="Counts the plain first layer, as the paper does.")
    width: int = Field(ge=1)
    activation: Activation
    carry: Carry
    gate_bias: float = Field(allow_inf_nan=False)
    ramps: int = 0
    dropout: float = 0
    pretrained: PretrainedConfig | None = Field(
        default=None, description="A text's encoder, if not the character CNN."
    )

    @property
    def pad_id(self) -> int:
        """What a text's ids are padded with."""
        return self.pretrained.pad_id if self.pretrained else 0
