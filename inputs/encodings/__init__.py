"""The encodings that turn a user's data into a model's input. They are stored in checkpoints and bundles."""

from typing import Annotated

from pydantic import Field

from .image import ImageEncoding
from .table import TableEncoding
from .tensor import TensorEncoding
from .text import TextEncoding

Encoding = Annotated[
    TensorEncoding | ImageEncoding | TableEncoding | TextEncoding, Field(discriminator="kind")
]
