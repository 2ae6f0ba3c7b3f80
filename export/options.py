"""What a user says about a model's inputs and outputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ..bundle.format.manifest import Manifest
from ..core.errors import InputError, listed, quoted
from ..core.signature import INPUT

MAX_MAX_LENGTH = 2**16
NO_PAD_ID = "none"

Names = str | Sequence[str]
Numbers = int | Names | Mapping[str, int | str | Sequence[int]]
"""Numbers for inputs: each as `NAME:N`, as on the command line, or in a dict by name."""


@dataclass(frozen=True)
class InputOptions:
    """Inputs are named as the source's parameters are."""

    variable: tuple[tuple[str, int], ...] = ()
    min_length: int | None = None
    max_length: int | None = None
    pad_ids: tuple[tuple[str, int | None], ...] = ()
    """The name is empty for a pad id that is for every input of ids. None says that no value marks padding."""
    masks: tuple[str, ...] = ()
    lengths: tuple[str, ...] = ()
    output: str | None = None
    impute: bool = False

    @classmethod
    def parse(
        cls,
        variable: Numbers,
        min_length: int | None,
        max_length: int | None,
        pad_id: Numbers,
        mask: Names,
        lengths: Names,
        output: int | str | None,
    ) -> Self:
        if max_length is not None and not 2 <= max_length <= MAX_MAX_LENGTH:
            raise InputError(f"--max-length is {max_length}; it must be from 2 to {MAX_MAX_LENGTH}")
        if min_length is not None and min_length < 1:
            raise InputError(f"--min-length is {min_length}; it must be at least 1")
        return cls(
            variable=tuple(
                _named_number(text, "--variable", "NAME:AXIS, as in ids:1")
                for text in _texts(variable)
            ),
            min_length=min_length,
            max_length=max_length,
            pad_ids=tuple(map(_named_pad_id, _texts(pad_id))),
            masks=_names(mask),
            lengths=_names(lengths),
            output=None if output is None else str(output),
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
    def of_bundle(cls, manifest: Manifest, output: str | None) -> Self:
        """Returns the options of the bundle's export."""
        parameters = {each.name: each.parameter for each in manifest.inputs}
        variable = [axis for axis in manifest.axes if axis.is_variable]
        padded = [each for each in manifest.inputs if each.pad_id is not None or each.unpadded]
        return cls(
            variable=tuple(
                (parameters[name], at) for axis in variable for name, at in axis.members
            ),
            max_length=max((axis.max_length for axis in variable), default=None),
            pad_ids=tuple(
                (each.parameter, each.pad_id) for each in padded if each.role == "values"
            ),
            masks=tuple(each.parameter for each in manifest.inputs if each.role == "mask"),
            lengths=tuple(each.parameter for each in manifest.inputs if each.role == "lengths"),
            output=output,
        )


def input_name(given: str, names: Mapping[str, str], flag: str) -> str:
    """Returns the bundle's name for an input that a flag names. `names` has them by parameter."""
    if given in names:
        return names[given]
    if len(names) == 1 and given in ("", "x", INPUT):
        return INPUT
    named = f"names {quoted(given)}" if given else "names no input"
    raise InputError(
        f"{flag} {named}; the model's inputs in the data are {listed(list(names), 20)}"
    )


def _names(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _texts(given: Numbers) -> list[str]:
    """Returns the values of a flag as the command line would give them."""
    if isinstance(given, Mapping):
        return [f"{name}:{text}" for name, own in given.items() for text in _texts_of(own)]
    return _texts_of(given)


def _texts_of(given: int | str | Sequence[int | str]) -> list[str]:
    return list(
        map(str, given if isinstance(given, Sequence) and not isinstance(given, str) else [given])
    )


def _named_number(text: str, flag: str, form: str) -> tuple[str, int]:
    name, _, number = text.rpartition(":")
    if not re.fullmatch(r"-?[0-9]{1,18}", number):
        raise InputError(f"{flag} is {quoted(text)}; it takes {form}")
    return name, int(number)


def _named_pad_id(text: str) -> tuple[str, int | None]:
    name, _, value = text.rpartition(":")
    if value == NO_PAD_ID:
        return name, None
    return _named_number(text, "--pad-id", f"N or NAME:N, as in ids:0, or {NO_PAD_ID}")
