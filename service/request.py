"""A request for inference, as any protocol decodes it."""

from dataclasses import dataclass, field
from typing import TypeVar

from ..bundle.selection import Selection
from ..core.signature import Data
from .log_entries import Inputs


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
    request_id: bytes = field(default=b"", init=False)
    logged_inputs: Inputs | None = field(default=None, init=False)
    """A copy of its rows, if it was drawn for the prediction log."""


Request = TypeVar("Request", bound=InferenceRequest)
