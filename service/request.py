"""A request for inference, as any protocol decodes it."""

from dataclasses import dataclass, field
from typing import TypeVar

from ..bundle.outputs import Selection
from ..core.signature import Data


@dataclass(eq=False, slots=True)
class InferenceRequest:
    data: Data
    rows: int
    selection: Selection
    reply_row_bytes: int
    """About what the reply spends on a row, without the outputs that have positions."""
    position_bytes: int
    """What it spends on each number of those."""
    warnings: tuple[str, ...]
    """For the reply. Inference adds those about the data."""
    is_slow_to_assemble: bool = field(default=False, init=False)


Request = TypeVar("Request", bound=InferenceRequest)
