"""The kinds of input. Each is an `InstanceEncoding`, and is stored as one of this union."""

from typing import Annotated

from pydantic import Field

from .image import ImageEncoding
from .table import TableEncoding
from .tensor import TensorEncoding
from .text import TextEncoding

Encoding = Annotated[
    TensorEncoding | ImageEncoding | TableEncoding | TextEncoding,
    Field(discriminator="kind"),
]
