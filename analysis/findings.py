"""What an inspection finds. It is the JSON of `highway inspect`, and what its report draws."""

from pydantic import Field

from ..core.record import Record
from .accumulators import Performance, Word
from .evaluation import Measures
from .instrumented import SATURATED, SHUT
from .mistakes import Mistakes


class LayerInspection(Record):
    name: str
    gate_bias: list[float] | None = Field(
        description="T's pre-activation at x = 0, unless the gate has no bias."
    )
    mean_gate: list[float]
    sample_gates: list[float]
    sample_outputs: list[float]
    shut_units: list[int] = Field(
        description=f"Those whose T is below {SHUT} at every real position of every row."
    )
    saturated_units: list[int] = Field(
        description=f"Those whose T is above {SATURATED} at all of them."
    )
    lesion: Performance = Field(description="With this layer alone made to carry.")
    opening_words: list[Word] = Field(
        description="For a text model, the tokens with the highest mean T."
    )
    shutting_words: list[Word] = Field(description="And those with the lowest.")
    min_word_rows: int | None = Field(
        description="Words that are in fewer rows were left out of both, if the layer has words."
    )


class ClassRouting(Record):
    label: str
    rows: int
    routing: list[list[float]] = Field(
        description="By layer and unit: the class's mean gate minus that of all rows."
    )


class Sample(Record):
    row: int
    label: str | None
    predicted: str


class Inspection(Record):
    model: str
    version: str
    data: str
    data_name: str = Field(description="`data` without its folder.")
    rows: int
    total_rows: int = Field(description="In the data, of which `rows` were inspected.")
    sampled: bool = Field(description="Whether those were picked at random.")
    labelled: bool = Field(
        description="If not, rows are put in classes by what the model predicts."
    )
    warnings: list[str]
    intact: Performance
    evaluation: Measures | None = Field(
        description="As `highway evaluate` gives it, for the inspected rows that have a label."
    )
    mistakes: Mistakes | None
    sample: Sample
    layers: list[LayerInspection]
    ranking: list[int] = Field(
        description="The layers' indices, from the one whose lesion does most to the least."
    )
    classes: list[ClassRouting]
