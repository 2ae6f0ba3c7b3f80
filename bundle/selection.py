"""Selects the outputs that a request wants, and works out what they are computed from."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.defaults import GateDetail
from ..core.errors import InputError
from ..core.input_spec import VARIABLE
from ..core.signature import Signature
from ..core.types import Array, Shape
from .format.manifest import Manifest
from .outputs import (
    EACH_LAYERS_POSITIONS,
    IS_REAL,
    LABEL,
    LABELS,
    OUTPUTS,
    TAGGER_OUTPUTS,
    Interface,
    Output,
    Run,
    graph_shapes,
    outputs_of,
    row_shape,
)
from .ranking import count_ranks


@dataclass(frozen=True, eq=False)
class Selection:
    """Some of a model's outputs, and how to get them. Like requests share one."""

    names: tuple[str, ...]
    """In the table's order."""
    top_k: int
    """0, or at most the number of classes."""
    from_engine: tuple[str, ...]
    """What to ask of `Engine.run`."""
    computed: dict[str, Callable[[Run], Array]]
    """What to compute from those, in order."""
    widths: dict[str, int]
    """How many values a row has, in each output that is an array of a fixed size."""
    working_bytes: int
    """What a row takes in the outputs that are only computed from, and that have no positions."""
    working_position_bytes: int
    """What each position takes in those that have, which are a tagger's scores."""
    with_positions: tuple[Output, ...]
    """The outputs whose size depends on a row's length."""

    @cached_property
    def total_width(self) -> int:
        return sum(self.widths.values())


class ModelOutputs:
    """The table, as it applies to one model."""

    def __init__(self, manifest: Manifest, signature: Signature) -> None:
        self.manifest = manifest
        self.signature = signature
        self.table = TAGGER_OUTPUTS if manifest.is_tagger else OUTPUTS
        self.label_output = LABELS if manifest.is_tagger else LABEL
        self.labels: Array = np.array(manifest.labels, object)
        self.layer_units = tuple(layer.units for layer in manifest.layers)
        self.has_equal_layers = len({layer.width for layer in manifest.layers}) == 1
        # A server selects outputs for every request.
        self._by_gates: dict[tuple[Interface, GateDetail, int], Selection] = {}
        self._by_names: dict[frozenset[str], Selection] = {}

    def has(self, output: Output) -> bool:
        return output.requires is None or output.requires.is_met(self.manifest)

    def for_gates(
        self, interface: Interface, gates: GateDetail, top_k: int | None = None
    ) -> Selection:
        """Selects the outputs that make up a prediction in an interface, or raises InputError."""
        ranks = 0 if top_k is None else count_ranks(top_k, len(self.labels), '"top_k"')
        key = (interface, gates, ranks)
        if key not in self._by_gates:
            wanted = []
            for output in outputs_of(interface, self.table):
                is_left_out = output.is_optional and not self.has(output)
                if output.is_asked_for(gates, ranks) and not is_left_out:
                    wanted.append(output)
            self._by_gates[key] = self._select(wanted, ranks)
        return self._by_gates[key]

    def select(self, names: Iterable[str]) -> Selection:
        """Selects the named outputs. Raises InputError if the model lacks one."""
        key = frozenset(names)
        if key not in self._by_names:
            wanted = [output for name, output in self.table.items() if name in key]
            self._by_names[key] = self._select(wanted)
        return self._by_names[key]

    def _select(self, wanted: list[Output], top_k: int = 0) -> Selection:
        for output in wanted:
            if output.requires and not self.has(output):
                raise InputError(output.requires.refusal)
        names = tuple(output.name for output in wanted)
        from_engine = [IS_REAL] if self.manifest.is_tagger else []
        computed = {}
        for name in self._with_needs(names):
            source = self.table.get(name)
            if source and source.compute:
                computed[name] = source.compute
            else:
                from_engine.append(name)
        widths = {
            output.name: self._width(output, top_k)
            for output in wanted
            if output.axes and not output.has_positions
        }
        unasked = set(from_engine) - set(names)
        working = [output for name, output in self.table.items() if name in unasked]
        return Selection(
            names=names,
            top_k=top_k,
            from_engine=tuple(from_engine),
            computed=computed,
            widths=widths,
            working_bytes=sum(self._bytes(each) for each in working if not each.has_positions),
            working_position_bytes=sum(self._bytes(each) for each in working if each.has_positions),
            with_positions=tuple(output for output in wanted if output.has_positions),
        )

    def _width(self, output: Output, top_k: int) -> int:
        return fixed_size(row_shape(output, self.manifest, top_k)) * output.item_values

    def _bytes(self, output: Output) -> int:
        return self._width(output, top_k=0) * np.dtype(output.dtype).itemsize

    def _with_needs(self, names: Iterable[str]) -> list[str]:
        """Returns each name once, after all that it is computed from."""
        ordered = []
        for name in names:
            if name == EACH_LAYERS_POSITIONS:
                ordered += [each for each in graph_shapes(self.manifest) if each not in OUTPUTS]
            else:
                ordered += [*self._with_needs(self.table[name].needs), name]
        return list(dict.fromkeys(ordered))


def fixed_size(shape: Shape) -> int:
    """Returns the product of the sizes that are not VARIABLE."""
    return math.prod(size for size in shape if size != VARIABLE)
