"""How what a user holds becomes the tensor that a model takes. It travels in checkpoints and bundles."""

from typing import Annotated, Literal

from pydantic import Field

from .columns import TableEncoding
from .images import ImageEncoding
from .record import Record


class TensorEncoding(Record):
    """Numbers, as they are. Any scaling is inside the graph."""

    kind: Literal["tensor"] = "tensor"


Encoding = Annotated[TensorEncoding | ImageEncoding | TableEncoding, Field(discriminator="kind")]
