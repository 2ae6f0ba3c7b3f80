"""manifest.json: a bundle's inputs, labels, layers and file hashes.

The file has the fields of `Manifest`, a `format_version`, and a `sha256` of the rest.
Some of its parts are defined beside the code that uses them:

- `encoding`: tensor.py, image.py, table.py and text.py, in inputs/encodings
- A table's `columns`: number_column.py and category_column.py, in the same folder
- `word_inputs` and `framing`: words.py and framing.py, in the same folder
- `ids`: core/input_spec.py
- `axes`: core/sequences.py
- `row_memory`: row_memory.py, in this folder
"""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field, JsonValue, model_validator

from ...core.defaults import Carry
from ...core.input_spec import DType, IdRange, InputSpec, Role
from ...core.record import Record
from ...core.scale import Scale
from ...core.sequences import SequenceAxis
from ...core.signature import INPUT, Signature
from ...core.types import Shape
from ...inputs.encodings import Encoding
from ...inputs.encodings.framing import Framing
from ...inputs.encodings.tensor import TensorEncoding
from .row_memory import RowMemory
from .versions import VERSION

FORMAT_VERSION = 3
"""A field that an earlier format lacks has a default that gives the answers of that format."""
FOR_TAGGERS: Any = Field(default=None, exclude_if=lambda value: value is None)
"""A field that is written only for a tagger."""

Instance = list[JsonValue] | dict[str, JsonValue] | str


class Input(Record):
    name: str = INPUT
    parameter: str = Field(
        default="x", description="What the source calls it, and so its array in an .npz file."
    )
    dtype: DType = "float32"
    shape: Shape = Field(description="Of one instance, as a tensor. A variable axis is -1.")
    encoding: Encoding = TensorEncoding()
    usual_range: tuple[float, float] | None = Field(
        default=None,
        description="Holds every value seen at export. Absent if the export had no real rows.",
    )
    least_peak: float = Field(
        default=0.0, description="Every row seen at export had a value at least this far from 0."
    )
    role: Role = "values"
    """A mask and lengths only tell another input's padding."""
    ids: tuple[IdRange, ...] = ()
    """The graph does not check them: ONNX's Gather takes -1 for a table's last row."""
    pad_id: int | None = Field(
        default=None, description="The value that marks padding, in ids or in a mask."
    )
    unpadded: bool = Field(
        default=False, description="Whether the export was told that no value marks padding."
    )
    framing: Framing | None = Field(
        default=None, description="If it is an image, and those seen at export share one."
    )

    @property
    def is_all_ids(self) -> bool:
        """Whether every value is an id, as opposed to none, or those of some columns."""
        return any(ids.columns is None for ids in self.ids)

    def spec(self) -> InputSpec:
        scale = None
        holds_numbers = self.role == "values" and self.dtype != "bool" and not self.is_all_ids
        if holds_numbers and self.encoding.has_scale and self.usual_range:
            scale = Scale(*self.usual_range, self.least_peak)
        return InputSpec(
            name=self.name,
            shape=self.shape,
            encoding=self.encoding,
            scale=scale,
            dtype=self.dtype,
            ids=self.ids,
            pad_id=self.pad_id,
            role=self.role,
            parameter=self.parameter,
        )


def make_signature(
    inputs: Sequence[Input], axes: Sequence[SequenceAxis], model: str = ""
) -> Signature:
    return Signature(tuple(each.spec() for each in inputs), model, tuple(axes))


class Layer(Record):
    name: str
    width: int
    offset: int = Field(description="Of the layer's first unit in a row of the `gates` output.")
    carry: Carry = Field(
        description="`coupled` where C = 1 - T, `independent` where C has its own gate."
    )
    projected: bool = Field(
        default=False, description="Whether it carries an affine map of x, and not x itself."
    )
    gate: Literal["sigmoid", "softmax"] = "sigmoid"
    positions: Shape | None = Field(
        default=None,
        description="The shape of a row's positions: empty if dense, and unknown in format 1.",
    )
    mean_gate: float | None = Field(
        default=None, description="The mean of T over the real rows seen at export, if any."
    )

    @property
    def units(self) -> slice:
        return slice(self.offset, self.offset + self.width)


class Example(Record):
    instance: Instance = Field(description="As a request would hold it.")
    label: str = Field(description="What the model makes of it. A tagger's are joined by spaces.")


class Accuracy(Record):
    value: float = Field(description="The share of the rows that got their own label, from 0 to 1.")
    rows: int
    positions: int | None = FOR_TAGGERS
    """Those in the rows, which `value` is then a share of."""
    source: str = Field(description="Where the rows came from.")

    def __str__(self) -> str:
        return f"{self.value:.2%} on {rows_counted(self.rows, self.positions)} ({self.source})"


def rows_counted(rows: int, positions: int | None) -> str:
    """Says what a figure was measured on."""
    if positions is None:
        return f"{rows:,} rows"
    return f"{positions:,} positions in {rows:,} rows"


class UsualInput(Record):
    """How unusual.onnx was fitted."""

    features: Literal["values", "ids"] = Field(description="What a row is judged by.")
    fitted_rows: int
    held_out_rows: int = Field(description="Other rows, which set the thresholds.")


class Manifest(Record):
    inputs: tuple[Input, ...]
    axes: tuple[SequenceAxis, ...] = ()
    """Those that are variable or padded."""
    tagged_axis: int | None = Field(
        default=None, description="For a tagger, which of `axes` has a label at each real position."
    )
    source_output: str | None = Field(
        default=None, description="Which of the source's outputs holds the scores."
    )
    labels: tuple[str, ...]
    """In the order of the scores."""
    layers: tuple[Layer, ...]
    """In the order in which they run. Each use of shared weights is a layer."""
    integer_nodes: tuple[str, ...] = Field(
        description="Nodes that compute shapes, and so may stay off a GPU."
    )
    recurrent: bool = Field(
        default=False, description="Whether it has an RNN, which no CUDA graph may hold."
    )
    row_memory: RowMemory | None = Field(
        default=None, description="What a row adds to a run. Formats 1 and 2 did not measure it."
    )
    fused: int = Field(
        default=0, description="How many layers fused.onnx fuses. At 0 there is no such file."
    )
    examples: tuple[Example, ...] = Field(
        default=(), description="Real rows, only if the export asked for them."
    )
    usual_input: UsualInput | None = None
    """Without it, there is no unusual.onnx."""
    accuracy: Accuracy | None = None
    """As the export measured it, if it had rows with labels."""
    training_accuracy: Accuracy | None = Field(
        default=None, description="What a checkpoint recorded, to compare versions by."
    )
    staged: tuple[str, ...] = Field(
        default=(), description="Why only a pin makes this version the default, if that is so."
    )
    tags: dict[str, str] = Field(default={}, description="What `export --tag` was given.")
    exported_version: str | None = Field(
        default=None,
        pattern=f"^{VERSION.pattern}$",
        description="The number that the export gave its folder. Formats 1 and 2 did not store it.",
    )
    files: dict[str, str] = Field(default={}, description="The SHA-256 of each other file.")

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, fields: Any) -> Any:
        """Format 1 has one `input`. Every other field that it lacks has a default."""
        if isinstance(fields, dict) and "input" in fields:
            return fields | {"inputs": [fields["input"]]}
        return fields

    @property
    def is_tagger(self) -> bool:
        return self.tagged_axis is not None

    @property
    def encoding(self) -> Encoding:
        """The first input's, which fills any others too."""
        return self.inputs[0].encoding
