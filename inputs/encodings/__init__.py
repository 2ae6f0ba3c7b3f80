"""How what a user holds becomes the tensor that a model takes. It travels in checkpoints and bundles."""

from typing import Annotated, Literal

from pydantic import Field

from ...core.record import Record
from .image import ImageEncoding
from .table import TableEncoding


class TensorEncoding(Record):
    """Numbers, as they are. Any scaling is inside the graph."""

    kind: Literal["tensor"] = "tensor"


Encoding = Annotated[TensorEncoding | ImageEncoding | TableEncoding, Field(discriminator="kind")]
