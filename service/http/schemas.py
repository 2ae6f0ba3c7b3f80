"""The shapes of requests and replies, as the OpenAPI document gives them.

The predict and infer routes decode and encode by hand for speed, and tests hold them to these.
"""

from typing import Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    create_model,
    model_serializer,
)
from typing_extensions import TypeAliasType

from ...bundle.format.manifest import Accuracy, Example, Input, Layer, UsualInput
from ...bundle.format.report import RowKind
from ...bundle.outputs import OUTPUTS, TAGGER_OUTPUTS, Output, Table, outputs_of
from ...core.defaults import GateDetail
from ...core.sequences import SequenceAxis
from ..oip import DEFAULT_OUTPUTS, TAGGER_DEFAULT_OUTPUTS, output_names

SCHEMA_REFERENCE = "#/components/schemas/{model}"
OUTPUT_NAMES = (*output_names(is_tagger=False), *output_names(is_tagger=True))

Numbers = TypeAliasType("Numbers", "list[float | bool] | list[Numbers]")


class Error(BaseModel):
    error: str


ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "The request is at fault, and the message says where."},
    503: {
        "model": Error,
        "description": "Overloaded or not ready. Try again after `Retry-After` seconds.",
    },
}


class Base64Bytes(BaseModel):
    model_config = ConfigDict(extra="forbid")

    b64: str = Field(description="A PNG, JPEG, WebP, BMP, GIF or TIFF file, or a UTF-8 text.")


Cell = float | str | bool | None
Text = str | Base64Bytes | list[str | Base64Bytes]
Instance = TypeAliasType("Instance", Numbers | Text | list[Cell] | dict[str, Numbers | Cell | Text])


class PredictRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={"oneOf": [{"required": ["instances"]}, {"required": ["inputs"]}]},
    )

    instances: list[Instance] = Field(
        default_factory=list,
        min_length=1,
        description="Each is raw values, flat or in their shape; an object of those by input "
        "name; a text; an image; or a table's row, by column or as its cells in order.",
    )
    inputs: list[Instance] | dict[str, list[Instance | Cell]] | Instance = Field(
        default_factory=list,
        description="TensorFlow Serving's columnar form, in place of `instances`: one tensor, or "
        "an object with an array for each input or column. It is answered under `outputs`.",
    )
    signature_name: str = Field(
        default="serving_default", description="Any name will do, since a model has only one."
    )
    gates: GateDetail = "mean"
    top_k: int | None = Field(
        default=None,
        ge=1,
        description="Gives that many of the best classes as `top`, in place of `probabilities`.",
    )


class RankedClass(BaseModel):
    label: str
    index: int
    probability: float


JSON_TYPES = {"float32": float, "int64": int, "bool": bool, "str": str, "class": RankedClass}


def _row_type(output: Output) -> Any:
    """Returns the type of one row's value, as `Predictions.by_row` gives it."""
    if output.is_held_by_layer:
        return list[float | Numbers]
    nested: Any = JSON_TYPES[output.dtype]
    for axis in output.axes:
        nested = list[nested]
        if axis == "units":  # They are grouped by layer.
            nested = list[nested]
    return nested


def _prediction_fields(table: Table, *, as_columns: bool) -> dict[str, Any]:
    fields = {}
    for output in outputs_of("v1", table):
        annotation: Any = _row_type(output)
        if as_columns:
            annotation = list[annotation]
        # An output that may be absent has an empty value as its default.
        may_be_absent = output.gates or output.requires or output.with_top_k is not None
        default = annotation() if may_be_absent else ...
        fields[output.name] = (annotation, Field(default, description=output.description))
    return fields


def _prediction_models(name: str, table: Table) -> tuple[Any, Any]:
    """Returns the schemas of one prediction, and of the columns of several."""
    columns = create_model(
        f"{name}Columns",
        __doc__="Each field of a prediction, as an array with an item for each row.",
        **_prediction_fields(table, as_columns=True),
    )
    return create_model(name, **_prediction_fields(table, as_columns=False)), columns


Prediction: Any
PredictionColumns: Any
TaggerPrediction: Any
TaggerPredictionColumns: Any
Prediction, PredictionColumns = _prediction_models("Prediction", OUTPUTS)
TaggerPrediction, TaggerPredictionColumns = _prediction_models("TaggerPrediction", TAGGER_OUTPUTS)


class PredictReply(BaseModel):
    model: str
    version: str
    provider: str
    warnings: list[str]
    predictions: list[Prediction] | list[TaggerPrediction] = Field(
        default_factory=list, description="Absent if the request had `inputs`."
    )
    outputs: PredictionColumns | TaggerPredictionColumns | None = Field(
        default=None, description="Absent unless the request had `inputs`."
    )


class ModelList(BaseModel):
    models: list[str]
    default: str | None = Field(
        default=None, description="The one that `--default-model` names, if it is set."
    )


class ExampleList(BaseModel):
    examples: list[Example]


class Verification(BaseModel):
    passed: bool
    reference: str
    source_compared: bool
    row_kind: RowKind = Field(description="Of the rows that the export was verified on.")
    tolerance_used: float = Field(
        description="The largest share of its tolerance that any check used."
    )
    warnings: list[str]


class VersionStatus(BaseModel):
    error_code: Literal["OK", "UNKNOWN"]
    error_message: str


class VersionState(BaseModel):
    version: str
    state: Literal["AVAILABLE", "END"]
    status: VersionStatus


class ModelDetails(BaseModel):
    """Only the fields up to `warnings` are present for a model with no default version."""

    name: str
    ready: bool
    versions: list[str] = Field(description="Those loaded, newest first.")
    refused: dict[str, str] = Field(description="Why each version that failed to load did.")
    pinned: str | None = Field(
        default=None, description="The version that `highway pin` names, or else null."
    )
    staged: dict[str, tuple[str, ...]] = Field(
        description="Why each loaded version that is the default only by a pin was staged."
    )
    model_version_status: list[VersionState] = Field(
        description="As TensorFlow Serving gives it, with the default version first."
    )
    warnings: list[str]
    version: str | None = None
    tags: dict[str, str] | None = Field(default=None, description="From `highway export --tag`.")
    device: str | None = None
    provider: str | None = None
    cuda_graphs: bool | None = None
    fused: int | None = Field(
        default=None, description="How many layers run in the fused operator."
    )
    input: Input | None = Field(default=None, description="Of a model that has only one.")
    inputs: list[Input] | None = None
    axes: list[SequenceAxis] | None = Field(
        default=None, description="The axes that are variable or padded."
    )
    tagged_axis: int | None = Field(
        default=None, description="For a tagger, which of `axes` has a label at each real position."
    )
    labels: list[str] | None = None
    layers: list[Layer] | None = None
    verification: Verification | None = None
    accuracy: Accuracy | None = Field(
        default=None, description="Absent if the export had no labelled rows."
    )
    usual_input: UsualInput | None = Field(
        default=None, description="Absent if no row can be called `unusual`."
    )

    @model_serializer(mode="wrap")
    def _keep_null_pin(self, serialize):  # type: ignore[no-untyped-def]
        """Keeps `pinned` when it is null, though the routes leave out other nulls.

        A return type here would replace the fields in the OpenAPI document.
        """
        return serialize(self) | {"pinned": self.pinned}


class Live(BaseModel):
    live: bool
    error: str | None = None


class Ready(BaseModel):
    name: str | None = None
    ready: bool
    error: str | None = None


class InputTensor(BaseModel):
    name: str
    datatype: str
    shape: list[int]
    parameters: dict[str, Any] = {}
    data: Numbers | list[Cell] | list[list[Cell]] = Field(
        default=[], description="Absent where `parameters.binary_data_size` is given."
    )


class RequestedOutput(BaseModel):
    name: Literal[OUTPUT_NAMES]  # type: ignore[valid-type]
    parameters: dict[str, Any] = {}


class InferRequest(BaseModel):
    id: str | None = None
    parameters: dict[str, Any] = {}
    inputs: list[InputTensor] = Field(min_length=1)
    outputs: list[RequestedOutput] = Field(
        default=[],
        description=f"By default, {', '.join(DEFAULT_OUTPUTS)}. "
        f"For a tagger, those that it has of {', '.join(TAGGER_DEFAULT_OUTPUTS)}.",
    )


class OutputTensor(BaseModel):
    name: str
    datatype: str = "FP32"
    shape: list[int]
    parameters: dict[str, int] = {}
    data: list[float] | list[str] | list[bool] = []


class InferReply(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: dict[str, str] = Field(
        default={}, description="Holds `warning` if the input is doubtful."
    )
    outputs: list[OutputTensor]
