"""The table of what a model answers.

Python's `Predictions`, the columns of `highway predict`, both protocols' replies, V2's metadata and
the OpenAPI document all follow from `OUTPUTS`. To add an output, add an entry to it. A tagger's
table is made from the same entries: whatever comes from the scores is given for each position.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from ..core.batch import Batch, ragged
from ..core.defaults import GateDetail
from ..core.input_spec import VARIABLE
from ..core.types import Array, Shape
from .format.manifest import Manifest
from .ranking import top_classes

if TYPE_CHECKING:
    from .selection import ModelOutputs

# The names that other code refers to.
LABEL = "label"
LABELS = "labels"
INDEX = "index"
CONFIDENCE = "confidence"
LOGITS = "logits"
PROBABILITIES = "probabilities"
TOP = "top"
UNUSUAL = "unusual"
GATE_MEANS = "gate_means"
GATES = "gates"
GATE_POSITIONS = "gate_positions"
TOKENS = "tokens"

GRAPH_OUTPUTS = (LOGITS, PROBABILITIES, GATE_MEANS, GATES)
"""Every bundle's graph starts with these. Each layer with positions adds a `positions_output`."""
EACH_LAYERS_POSITIONS = GATE_POSITIONS + "_{}"
"""In an output's `needs`, this stands for all of those that a graph has."""
SCORES = (LOGITS, PROBABILITIES)
IS_REAL = "is_real"
"""The engine gives it for a tagger: which of each row's positions are not padding."""
NO_GATE = -1.0
"""The gate of a position that is padding. In a tensor, a tagger's numbers are the same there."""

VALUES_PER_CLASS = 8
"""A class in `top` takes about the room of this many numbers."""

Axis = Literal["classes", "ranks", "layers", "units", "positions"]
"""`units` runs through every layer's units, layer after layer. Rows differ in their `positions`.

There are `top_k` ranks.
"""
Interface = Literal["python", "file", "v1", "v2"]
"""`file` is what `highway predict` writes."""


@dataclass(slots=True)
class Run:
    """What an output is computed from."""

    arrays: dict[str, Array]
    """The outputs so far, by name."""
    model: "ModelOutputs"
    batch: Batch
    top_k: int


@dataclass(frozen=True)
class Requirement:
    """What a model must have to give an output."""

    is_met: Callable[[Manifest], bool]
    refusal: str
    is_optional: bool = True
    """Whether a prediction just lacks the output, unless it was asked for by name."""


@dataclass(frozen=True)
class Output:
    """One entry of the table.

    Its values are an array of [rows, *axes]. If the first axis is `positions`, that array is
    ragged. If the axes are `layers` and `positions`, it holds one such array for each layer.
    Strings are held as objects, and a `class` as a `RANKED_CLASS`.
    """

    name: str
    dtype: Literal["float32", "int64", "bool", "str", "class"]
    axes: tuple[Axis, ...]
    """Of one row."""
    description: str
    compute: Callable[[Run], Array] | None = None
    """None if the engine gives it, from one of the bundle's graphs."""
    needs: tuple[str, ...] = ()
    """The outputs that `compute` reads."""
    gates: tuple[GateDetail, ...] = ()
    """If it is not empty, a prediction has the output only with these values of `gates`."""
    with_top_k: bool | None = None
    """If it is set, a prediction has the output only with `top_k`, or only without."""
    requires: Requirement | None = None
    omitted_from: tuple[Interface, ...] = ()
    column: str = ""
    """In a file, what its columns' names start with, if not with its own name."""

    @cached_property
    def has_positions(self) -> bool:
        return "positions" in self.axes

    @cached_property
    def is_held_by_layer(self) -> bool:
        return self.axes == ("layers", "positions")

    @property
    def item_values(self) -> int:
        """How many numbers take about the room of one of its items."""
        return VALUES_PER_CLASS if self.dtype == "class" else 1

    @property
    def is_optional(self) -> bool:
        return self.requires is not None and self.requires.is_optional

    def is_asked_for(self, gates: GateDetail, top_k: int) -> bool:
        suits_gates = not self.gates or gates in self.gates
        return suits_gates and self.with_top_k in (None, top_k > 0)


def positions_output(layer: int) -> str:
    """Returns the name of the graph's output that has one layer's gates by position."""
    return EACH_LAYERS_POSITIONS.format(layer)


def _confidence(run: Run) -> Array:
    """For a lone row, `take` is quicker than `max` or an index of two arrays."""
    probabilities = run.arrays[PROBABILITIES]
    row_starts = np.arange(0, probabilities.size, probabilities.shape[1])
    return probabilities.take(row_starts + run.arrays[INDEX])


def _gate_positions(run: Run) -> Array:
    """A dense layer has one position, whose gate is the layer's mean."""
    means = run.arrays[GATE_MEANS].T
    return ragged([run.arrays.get(positions_output(n), mean) for n, mean in enumerate(means)])


def _tokens(run: Run) -> Array:
    signature = run.model.signature
    return signature.encoding.tokens(run.batch, signature)


_TABLE = (
    Output(
        LOGITS,
        "float32",
        ("classes",),
        "Each class's score, before the softmax.",
        omitted_from=("file", "v1"),
    ),
    Output(
        LABEL,
        "str",
        (),
        "The most probable class.",
        compute=lambda run: run.model.labels.take(run.arrays[INDEX]),
        needs=(INDEX,),
    ),
    Output(
        INDEX,
        "int64",
        (),
        "That class's place in the model's `labels`.",
        compute=lambda run: run.arrays[PROBABILITIES].argmax(1),
        needs=(PROBABILITIES,),
        omitted_from=("file", "v2"),
    ),
    Output(
        CONFIDENCE,
        "float32",
        (),
        "That class's probability.",
        compute=_confidence,
        needs=(PROBABILITIES, INDEX),
    ),
    Output(
        PROBABILITIES,
        "float32",
        ("classes",),
        "Each class's probability, in the order of the model's `labels`. Absent with `top_k`.",
        with_top_k=False,
        column="p",
    ),
    Output(
        TOP,
        "class",
        ("ranks",),
        "The most probable classes, best first. With `top_k`.",
        compute=lambda run: top_classes(run.arrays[PROBABILITIES], run.model.labels, run.top_k),
        needs=(PROBABILITIES,),
        with_top_k=True,
        omitted_from=("v2",),
    ),
    Output(
        UNUSUAL,
        "bool",
        (),
        "Whether the row is unlike the model's data. Absent if the bundle cannot tell.",
        requires=Requirement(
            lambda manifest: manifest.usual_input is not None,
            "the bundle has no statistics to tell unusual rows by; export it again, with more data",
        ),
        omitted_from=("file",),
    ),
    Output(
        GATE_MEANS,
        "float32",
        ("layers",),
        "Each layer's mean T. Absent with `gates: none`.",
        gates=("mean", "full", "positions"),
        column="gate_mean",
    ),
    Output(
        GATES,
        "float32",
        ("units",),
        "Each layer's T, a number a unit. With `gates: full`.",
        gates=("full",),
        column="gate",
    ),
    Output(
        GATE_POSITIONS,
        "float32",
        ("layers", "positions"),
        "Each layer's T at each real position, averaged over units. With `gates: positions`.",
        compute=_gate_positions,
        needs=(GATE_MEANS, EACH_LAYERS_POSITIONS),
        gates=("positions",),
        requires=Requirement(
            lambda manifest: manifest.layers[0].positions is not None,
            "the bundle is of format 1, which has no gates by position; export the model again",
            is_optional=False,
        ),
    ),
    Output(
        TOKENS,
        "str",
        ("positions",),
        "A text model's token at each of those positions.",
        compute=_tokens,
        gates=("positions",),
        requires=Requirement(
            lambda manifest: manifest.encoding.has_tokens,
            f'there is no output "{TOKENS}", since the model takes no texts',
        ),
    ),
)

OUTPUTS = {output.name: output for output in _TABLE}
"""By name, in the order in which replies and files have them."""


def _comes_from_scores(name: str) -> bool:
    needs = OUTPUTS[name].needs if name in OUTPUTS else ()
    return name in SCORES or any(map(_comes_from_scores, needs))


def _at_each_position(output: Output, run: Run) -> Array:
    """Computes a classifier's output with every real position of every row taken as a row."""
    assert output.compute
    joined = {name: np.concatenate(list(run.arrays[name])) for name in output.needs}
    values = np.ascontiguousarray(output.compute(replace(run, arrays=joined)))
    ends = np.cumsum([len(row) for row in run.arrays[output.needs[0]]])
    return ragged(np.split(values, ends[:-1]))


def _for_tagger(output: Output) -> Output:
    if output.name == TOKENS:
        # They say what each label is for.
        return replace(output, gates=(), description="A text model's token at each real position.")
    if not _comes_from_scores(output.name):
        return output
    return replace(
        output,
        name=LABELS if output.name == LABEL else output.name,
        axes=("positions", *output.axes),
        description=f"For each real position. {output.description}",
        compute=output.compute and partial(_at_each_position, output),
        omitted_from=("file", "v1", "v2") if output.name == INDEX else output.omitted_from,
    )


TAGGER_OUTPUTS = {output.name: output for output in map(_for_tagger, _TABLE)}

Table = Mapping[str, Output]


def outputs_of(interface: Interface, table: Table = OUTPUTS) -> list[Output]:
    """Returns the outputs that an interface gives, for some model and some value of `gates`."""
    return [output for output in table.values() if interface not in output.omitted_from]


def _tensors_for(gates: GateDetail) -> tuple[str, ...]:
    added = [output for output in _TABLE if gates in output.gates]
    return (PROBABILITIES, *[output.name for output in added if not output.is_optional])


OUTPUTS_FOR = {gates: _tensors_for(gates) for gates in get_args(GateDetail)}
"""For each value of `gates`, what a V2 client asks for to get the numbers of a v1 prediction."""


def row_shape(output: Output, manifest: Manifest, top_k: int = 0) -> Shape:
    """Returns the size of each of an output's axes. That of the positions is VARIABLE."""
    sizes = {
        "classes": len(manifest.labels),
        "ranks": top_k,
        "layers": len(manifest.layers),
        "units": manifest.layers[-1].units.stop,
        "positions": VARIABLE,
    }
    return tuple(sizes[axis] for axis in output.axes)


def graph_shapes(manifest: Manifest) -> dict[str, Shape]:
    """Returns the shape of one row, for each output of a bundle's graph."""
    shapes = {name: row_shape(OUTPUTS[name], manifest) for name in GRAPH_OUTPUTS}
    if manifest.tagged_axis is not None:
        for name in SCORES:
            shapes[name] = (manifest.axes[manifest.tagged_axis].declared_size, *shapes[name])
    for index, layer in enumerate(manifest.layers):
        if layer.positions:
            shapes[positions_output(index)] = layer.positions
    return shapes
