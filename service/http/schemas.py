"""The shapes of requests and replies, as the OpenAPI document gives them.

The predict and infer routes decode and encode by hand for speed, and tests hold them to these.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer
from typing_extensions import TypeAliasType

from ...bundle.format.manifest import Accuracy, Example, Input, Layer, UsualInput
from ...core.defaults import GateDetail
from ...core.sequences import SequenceAxis

SCHEMA_REFERENCE = "#/components/schemas/{model}"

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


class EncodedImage(BaseModel):
    model_config = ConfigDict(extra="forbid")

    b64: str = Field(description="A PNG, JPEG, WebP, BMP, GIF or TIFF file, in base64.")


Cell = float | str | bool | None
Instance = TypeAliasType(
    "Instance", Numbers | str | EncodedImage | list[Cell] | dict[str, Numbers | Cell]
)


class PredictRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={"oneOf": [{"required": ["instances"]}, {"required": ["inputs"]}]},
    )

    instances: list[Instance] = Field(
        default_factory=list,
        min_length=1,
        description="Each is raw values, flat or in their shape; an object of those by input name; a text; an "
        "image; or a table's row, by column or as its cells in order.",
    )
    inputs: list[Instance] | dict[str, list[Instance | Cell]] | Instance = Field(
        default_factory=list,
        description="TensorFlow Serving's columnar form, in place of `instances`: one tensor, or an object with an "
        "array for each input or column. It is answered under `outputs`.",
    )
    signature_name: str = Field(
        default="serving_default", description="Any name will do, since a model has only one."
    )
    gates: GateDetail = "mean"


class Prediction(BaseModel):
    label: str
    index: int
    probabilities: list[float]
    unusual: bool = Field(
        default=False,
        description="Whether the row is unlike the model's data. Absent if it has no `usual_input`.",
    )
    gate_means: list[float] = Field(
        default=[], description="Each layer's mean T. Absent with `gates: none`."
    )
    gates: list[list[float]] = Field(
        default=[], description="Each layer's T, a number a unit. With `gates: full`."
    )
    gate_positions: list[float | Numbers] = Field(
        default=[],
        description="Each layer's T at each real position, averaged over units. With `gates: positions`.",
    )
    tokens: list[str] = Field(
        default=[], description="A text model's token at each of those positions."
    )


class PredictionColumns(BaseModel):
    """Each field of a prediction, as an array with an item for each row."""

    label: list[str]
    index: list[int]
    probabilities: list[list[float]]
    unusual: list[bool] = []
    gate_means: list[list[float]] = []
    gates: list[list[list[float]]] = []
    gate_positions: list[list[float | Numbers]] = []
    tokens: list[list[str]] = []


class PredictReply(BaseModel):
    model: str
    version: str
    provider: str
    warnings: list[str]
    predictions: list[Prediction] = Field(
        default=[], description="Absent if the request had `inputs`."
    )
    outputs: PredictionColumns | None = Field(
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
    tolerance_used: float = Field(
        description="The largest share of its tolerance that any check used."
    )
    warnings: list[str]


class ModelDetails(BaseModel):
    """Only the first five fields are present for a model that is not ready."""

    name: str
    ready: bool
    versions: list[str] = Field(description="Those loaded, newest first.")
    refused: dict[str, str] = Field(description="Why each version that failed to load did.")
    pinned: str | None = Field(
        default=None, description="The version that `highway pin` names, or else null."
    )
    version: str | None = None
    device: str | None = None
    provider: str | None = None
    cuda_graphs: bool | None = None
    fused: int | None = Field(
        default=None, description="How many layers run in the fused operator."
    )
    warnings: list[str] | None = None
    input: Input | None = Field(default=None, description="Of a model that has only one.")
    inputs: list[Input] | None = None
    axes: list[SequenceAxis] | None = Field(
        default=None, description="The axes that are variable or padded."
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
    def _keep_null_pin(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        """The routes leave out other nulls. A return type here would replace the fields in the OpenAPI document."""
        return serialize(self) | {"pinned": self.pinned}


class Live(BaseModel):
    live: bool
    error: str | None = None


class Ready(BaseModel):
    name: str | None = None
    ready: bool
    error: str | None = None


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(BaseModel):
    name: str
    datatype: str = "FP32"
    shape: list[int]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class TensorConfig(BaseModel):
    name: str
    data_type: str = "TYPE_FP32"
    dims: list[int]


class ModelConfig(BaseModel):
    name: str
    platform: str
    backend: str
    max_batch_size: int
    input: list[TensorConfig]
    output: list[TensorConfig]


class IndexEntry(BaseModel):
    name: str
    version: str
    state: Literal["READY", "UNAVAILABLE"]
    reason: str


class InputTensor(TensorMetadata):
    datatype: str
    parameters: dict[str, Any] = {}
    data: Numbers | list[str] | list[list[str]] = Field(
        default=[], description="Absent where `parameters.binary_data_size` is given."
    )


class RequestedOutput(BaseModel):
    name: Literal[
        "logits", "probabilities", "gate_means", "gates", "gate_positions", "tokens", "unusual"
    ]
    parameters: dict[str, Any] = {}


class InferRequest(BaseModel):
    id: str | None = None
    parameters: dict[str, Any] = {}
    inputs: list[InputTensor] = Field(min_length=1)
    outputs: list[RequestedOutput] = Field(default=[], description="By default, the first four.")


class OutputTensor(TensorMetadata):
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
