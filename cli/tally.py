"""Counts what `highway predict` has found in its chunks, for the messages at its end."""

import numpy as np

from ..bundle.bad_rows import PredictedChunk
from ..bundle.outputs import UNUSUAL
from ..core.errors import counted
from ..core.signature import Signature
from ..inputs.readers.merged_warnings import MergedWarnings
from .result_rows import ERROR

MAX_UNUSUAL_SHARE = 0.05
MIN_ROWS_FOR_SHARE = 100


class Tally:
    """A row that failed counts in no warning."""

    def __init__(self, signature: Signature) -> None:
        self.predicted = 0
        self.failed = 0
        self.first_fault: str | None = None
        self._unusual = 0
        self._warnings = MergedWarnings(signature)

    def add(self, chunk: PredictedChunk) -> None:
        for batch in chunk.good_rows:
            self.predicted += len(batch)
            self._warnings.add(batch)
        self.failed += len(chunk.faults)
        if chunk.faults and not self.first_fault:
            self.first_fault = chunk.faults[min(chunk.faults)]
        if chunk.predictions.unusual is not None:
            self._unusual += int(np.count_nonzero(chunk.predictions.unusual[~chunk.is_bad]))

    def data_warnings(self) -> list[str]:
        return self._warnings.messages()

    def unusual_warnings(self, *, are_marked: bool) -> list[str]:
        count = self._unusual
        rows = self.predicted
        if rows < MIN_ROWS_FOR_SHARE or count / rows <= MAX_UNUSUAL_SHARE:
            return []
        which = f'the column "{UNUSUAL}"' if are_marked else "--unusual"
        return [
            f"{count:,} of {rows:,} rows ({count / rows:.1%}) are unusual for this model, "
            f"so their predictions are less reliable; {which} marks them"
        ]

    def status(self, destination: object) -> str:
        status = f"Wrote {counted(self.predicted + self.failed, 'row')} to {destination}"
        if self.failed:
            status += f'; {self.failed:,} could not be predicted, and the column "{ERROR}" says why'
        return status
