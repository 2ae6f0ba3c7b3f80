"""The encoding of a model that takes plain arrays."""

from typing import Any, Literal

from ...core.encoding import InstanceEncoding
from ...core.signature import Signature
from .python_values import frame_columns


class TensorEncoding(InstanceEncoding):
    """Numbers, as they are. Any scaling is inside the graph."""

    kind: Literal["tensor"] = "tensor"

    def from_python(self, values: Any, signature: Signature) -> Any:
        """A model with several inputs also takes a DataFrame with a column for each."""
        if len(signature.inputs) > 1:
            return frame_columns(values) or values
        return values
