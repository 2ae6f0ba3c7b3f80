"""verification.json: what was compared, and how closely it agreed.

The file has the fields of `Report`. `highway verify --json` prints the same.
"""

from typing import Literal

from pydantic import Field, computed_field

from ...core.record import Record

RowKind = Literal["real", "made-up"]
"""A probe's rows are made up, and so are those for a checkpoint that comes with none."""


class Check(Record):
    """The comparison of one quantity that used the largest share of its tolerance."""

    quantity: str
    """Such as T or H. One of the fused graph ends in "in fused.onnx"."""
    error: float
    """The largest absolute difference from the reference."""
    tolerance: float
    unit: int | None = Field(description="Where the error was largest.")
    position: tuple[int, ...] = Field(
        default=(), description="And at which of its row's positions, where that is known."
    )
    inputs: RowKind | Literal["driven", "probe", "raw"]
    """Driven rows are noise, fed straight into each layer. Raw ones are the last check's."""
    batch_size: int
    lengths: tuple[int, ...] = Field(
        default=(), description="Of the rows, along each variable axis."
    )

    @property
    def share(self) -> float:
        """How much of the tolerance was used."""
        return self.error / self.tolerance

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


class LayerReport(Record):
    index: int
    name: str
    checks: tuple[Check, ...]
    problem: str | None = Field(description="A fault in the layer's structure.")
    real_gate_range: tuple[float, float] | None = Field(description="Null with no real rows.")
    driven_gate_range: tuple[float, float]
    """The lowest and the highest T under noise, which should shut and open every gate."""
    why_unfused: str | None = Field(
        default=None, description="Why the export did not fuse the layer."
    )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.problem is None and all(check.passed for check in self.checks)


class SigmoidReport(Record):
    name: str
    taken: bool
    """As a highway layer's gate."""
    reason: str


class Report(Record):
    """Every check of a verification, with `passed` and `tolerance_used`."""

    reference: str
    """What the graph was compared with."""
    source_compared: bool
    """If not, a fault that an ONNX file already had could not be seen."""
    device: str
    rows: int
    """How many were run from end to end."""
    row_kind: RowKind = "real"
    batch_sizes: tuple[int, ...]
    lengths: dict[str, tuple[int, ...]] = Field(
        default={}, description="By variable axis, those that were compared."
    )
    layers: tuple[LayerReport, ...] = ()
    wiring: tuple[Check, ...] = Field(
        default=(), description="The stem, the head, and what joins layers."
    )
    outputs: tuple[Check, ...] = Field(description="The file as it ships, run from end to end.")
    answers: Check | None = Field(
        default=None, description="What is served, against what the source itself returns."
    )
    problems: tuple[str, ...] = Field(
        default=(), description="Faults that belong to no layer of the source."
    )
    sigmoids: tuple[SigmoidReport, ...] = ()
    fused: int = Field(
        default=0, description="How many layers were also checked in the fused graph."
    )
    warnings: tuple[str, ...] = ()
    versions: dict[str, str]
    """Of the libraries that were used."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not self.faults()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def first_bad_layer(self) -> int | None:
        return next((layer.index for layer in self.layers if not layer.passed), None)

    @property
    def tolerance_used(self) -> float:
        """The maximum share of its tolerance that any check used."""
        in_layers = [check for layer in self.layers for check in layer.checks]
        checks = (*in_layers, *self.wiring, *self.outputs, self.answers)
        return max((check.share for check in checks if check), default=0.0)

    def with_problems(self, *problems: str) -> "Report":
        return self.model_copy(update={"problems": (*self.problems, *problems)})

    def including(self, other: "Report", file: str) -> "Report":
        """Returns this report with the checks of the same model's other file, marked as its."""
        layers = []
        for ours, theirs in zip(self.layers, other.layers, strict=True):
            checks = ours.checks + _in_file(theirs.checks, file)
            problem = ours.problem or (theirs.problem and f"{file}: {theirs.problem}")
            layers.append(ours.model_copy(update={"checks": checks, "problem": problem}))
        problems = tuple(f"{file}: {problem}" for problem in other.problems)
        merged = {
            "layers": tuple(layers),
            "wiring": self.wiring + _in_file(other.wiring, file),
            "outputs": self.outputs + _in_file(other.outputs, file),
            "problems": self.problems + problems,
            "warnings": tuple(dict.fromkeys(self.warnings + other.warnings)),
        }
        return self.model_copy(update=merged)

    def faults(self) -> list[str]:
        """Returns a line for each fault: causes first, and their effects on the outputs last."""
        lines = []
        for layer in self.layers:
            found = [_describe(check) for check in layer.checks if not check.passed]
            if layer.problem:
                found.insert(0, layer.problem)
            lines += [f"layer {layer.index} ({layer.name}): {fault}" for fault in found]
        lines += [_describe(check) for check in self.wiring if not check.passed]
        lines += self.problems
        lines += [f"end to end: {_describe(check)}" for check in self.outputs if not check.passed]
        if self.answers and not self.answers.passed:
            lines.append(f"as served: the match with {_describe(self.answers)}")
        return lines


def _in_file(checks: tuple[Check, ...], file: str) -> tuple[Check, ...]:
    return tuple(
        check.model_copy(update={"quantity": f"{check.quantity} in {file}"}) for check in checks
    )


def _describe(check: Check) -> str:
    places = []
    if check.position:
        places.append(f"position {':'.join(map(str, check.position))}")
    if check.unit is not None:
        places.append(f"unit {check.unit}")
    at = f" at {', '.join(places)}" if places else ""
    length = f", length {'x'.join(map(str, check.lengths))}" if check.lengths else ""
    return (
        f"{check.quantity} is off by {check.error:.2g}{at}, tolerance {check.tolerance:.2g} "
        f"({check.inputs} rows, batch size {check.batch_size}{length})"
    )
