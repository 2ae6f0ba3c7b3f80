"""What a user says about a model's inputs and outputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ...bundle.format.manifest import Manifest
from ...core.errors import InputError, listed, quoted
from ...core.signature import INPUT

MAX_MAX_LENGTH = 2**16

Names = str | Sequence[str]
Numbers = int | Names | Mapping[str, int | Sequence[int]]
"""Numbers for inputs: each as `NAME:N`, as on the command line, or in a dict by name."""


@dataclass(frozen=True)
class InputOptions:
    """Inputs are named as the source's parameters are."""

    variable: tuple[tuple[str, int], ...] = ()
    max_length: int | None = None
    pad_ids: tuple[tuple[str, int], ...] = ()
    """The name is empty for a pad id that is for every input of ids."""
    masks: tuple[str, ...] = ()
    lengths: tuple[str, ...] = ()
    output: str | None = None

    @classmethod
    def parse(
        cls,
        variable: Numbers,
        max_length: int | None,
        pad_id: Numbers,
        mask: Names,
        lengths: Names,
        output: int | str | None,
    ) -> Self:
        if max_length is not None and not 2 <= max_length <= MAX_MAX_LENGTH:
            raise InputError(f"--max-length is {max_length}; it must be from 2 to {MAX_MAX_LENGTH}")
        return cls(
            _numbers(variable, "--variable", "NAME:AXIS, as in ids:1"),
            max_length,
            _numbers(pad_id, "--pad-id", "N or NAME:N, as in ids:0"),
            _names(mask),
            _names(lengths),
            None if output is None else str(output),
        )

    def with_defaults(self, implied: "InputOptions") -> Self:
        """Adds what the source itself says of its inputs. A pad id or a length that the user gave overrides it."""
        return replace(
            self,
            variable=(*self.variable, *implied.variable),
            max_length=self.max_length or implied.max_length,
            pad_ids=self.pad_ids or implied.pad_ids,
            masks=(*self.masks, *implied.masks),
            lengths=(*self.lengths, *implied.lengths),
        )

    @classmethod
    def of_bundle(cls, manifest: Manifest, *, is_source: bool) -> Self:
        """Returns the options of the bundle's export, for its source or else for its own graph."""
        parameters = {each.name: each.parameter for each in manifest.inputs}
        variable = [axis for axis in manifest.axes if axis.is_variable]
        return cls(
            tuple((parameters[name], at) for axis in variable for name, at in axis.members),
            max((axis.max_length for axis in variable), default=None),
            tuple((n.parameter, n.pad_id) for n in manifest.inputs if n.pad_id is not None and n.role == "values"),
            tuple(each.parameter for each in manifest.inputs if each.role == "mask"),
            tuple(each.parameter for each in manifest.inputs if each.role == "lengths"),
            manifest.source_output if is_source else None,
        )


def input_name(given: str, names: Mapping[str, str], flag: str) -> str:
    """Returns the bundle's name for an input that a flag names. `names` has them by parameter."""
    if given in names:
        return names[given]
    if len(names) == 1 and given in ("", "x", INPUT):
        return INPUT
    named = f"names {quoted(given)}" if given else "names no input"
    raise InputError(f"{flag} {named}; the model's inputs in the data are {listed(list(names), 20)}")


def _names(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _numbers(given: Numbers, flag: str, form: str) -> tuple[tuple[str, int], ...]:
    if isinstance(given, Mapping):
        given = [f"{name}:{n}" for name, own in given.items() for n in (own if isinstance(own, Sequence) else [own])]
    pairs = []
    for text in map(str, given if isinstance(given, Sequence) and not isinstance(given, str) else [given]):
        name, _, number = text.rpartition(":")
        if not re.fullmatch(r"-?[0-9]{1,18}", number):
            raise InputError(f"{flag} is {quoted(text)}; it takes {form}")
        pairs.append((name, int(number)))
    return tuple(pairs)
