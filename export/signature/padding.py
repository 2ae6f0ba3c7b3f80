"""Finds how each input's padding is known: by a pad id, a mask or lengths."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...core.batch import Batch
from ...core.errors import InputError
from ...core.sequences import SequenceAxis
from ...core.types import Array
from ..options import InputOptions, input_name
from ..trace.dataflow import Program
from ..trace.trials import same_scores, try_scores
from .description import InputDescription
from .rows import RowMaker

TRIAL_ROWS = 4

Member = tuple[str, int]


class Reading(NamedTuple):
    """One way to read a mask or lengths."""

    owner: str
    owner_axes: tuple[int, ...]
    own_axes: tuple[int, ...]
    real: Array
    pad_id: int | None


def find_padding(
    program: Program,
    inputs: InputDescription,
    options: InputOptions,
    pad_ids: Mapping[str, set[int]],
) -> InputDescription:
    """Returns the inputs with their roles and pad ids, and a fixed axis wherever one is padded or named as variable.

    `pad_ids` are those of the embeddings. Each input's axes are still its own, apart from its mask's.
    """
    names = {each.parameter: each.name for each in inputs.inputs}
    markers = {input_name(name, names, "--mask"): "mask" for name in options.masks}
    for name in (input_name(name, names, "--lengths") for name in options.lengths):
        if markers.setdefault(name, "lengths") != "lengths":
            raise InputError(f'"{name}" is named by both --mask and --lengths')
    for name, role in markers.items():
        inputs = inputs.with_input(name, role=role)
    for name, pad_id in _pad_ids(inputs, options, pad_ids).items():
        inputs = inputs.with_input(name, pad_id=pad_id, unpadded=pad_id is None)

    variable = variable_members(inputs, options)
    padded = [
        (n.name, at)
        for n in inputs.inputs
        if n.pad_id is not None
        for at, size in enumerate(n.shape, 1)
        if size > 1
    ]
    groups = [[member] for member in dict.fromkeys([*variable, *padded])]
    lengths_of: dict[str, Member] = {}
    for name in sorted(markers, key=list(names.values()).index):
        reading = _best_reading(program, inputs, name, variable)
        inputs = replace(
            inputs.with_input(name, pad_id=reading.pad_id),
            owners=inputs.owners | {name: reading.owner},
        )
        if reading.pad_id:
            inputs = inputs.with_warning(
                f'"{name}" was taken to be true at the padding, and false at the real positions'
            )
        if markers[name] == "lengths":
            _check_leading_padding(inputs, name, reading)
            lengths_of[name] = (reading.owner, reading.owner_axes[0])
        for index, at in enumerate(reading.owner_axes):
            joined = [
                (reading.owner, at),
                *[(name, own) for own in reading.own_axes[index : index + 1]],
            ]
            joined += [member for group in groups if set(group) & set(joined) for member in group]
            groups = [
                *(group for group in groups if not set(group) & set(joined)),
                list(dict.fromkeys(joined)),
            ]
    axes = [
        make_axis(inputs, group, [n for n, member in lengths_of.items() if member in group])
        for group in groups
    ]
    order = list(names.values())
    return replace(
        inputs,
        axes=tuple(sorted(axes, key=lambda a: (order.index(a.members[0][0]), a.members[0][1]))),
    )


def variable_members(inputs: InputDescription, options: InputOptions) -> list[Member]:
    names, members = {each.parameter: each.name for each in inputs.inputs}, []
    for given, at in options.variable:
        rank = inputs.rows.arrays[name := input_name(given, names, "--variable")].ndim
        if not 0 < at < rank:
            choices = f"its other axes are 1 to {rank - 1}" if rank > 1 else "it has no other axis"
            raise InputError(
                f"--variable is {given}:{at}; axis 0 is the batch, which is always variable, and {choices}"
            )
        members.append((name, at))
    return members


def make_axis(inputs: InputDescription, members: list[Member], lengths: list[str]) -> SequenceAxis:
    """Returns a fixed axis. Masks tell its padding if it has any, or else lengths, or else pad ids.

    Lengths count from a row's start, so they are passed over where the padding comes first.
    """
    specs, arrays = inputs.signature.specs, inputs.rows.arrays
    members = sorted(
        members, key=lambda m: (specs[m[0]].role != "values", list(specs).index(m[0]), m[1])
    )
    padded = list(dict.fromkeys(name for name, _ in members if specs[name].pad_id is not None))
    size = arrays[members[0][0]].shape[members[0][1]]
    axis = SequenceAxis(
        members=tuple(members),
        min_length=size,
        max_length=size,
        usual_length=size,
        lengths=tuple(lengths),
    )
    agreeing = [
        (name, other)
        for name in lengths
        for other in padded
        if np.array_equal(arrays[name].ravel(), axis.real_lengths(arrays, specs, [other]))
    ]
    masks = [name for name in padded if specs[name].role == "mask"]
    real = axis.real(arrays, specs, padded)
    has_leading_padding = real[:, -1].all() and not real.all()
    lengths_match = any(np.array_equal(arrays[name].ravel(), real.sum(1)) for name in lengths)
    markers = masks or (padded if has_leading_padding and lengths_match else lengths or padded)
    return axis.model_copy(update={"markers": tuple(markers), "agreeing": tuple(agreeing)})


def _check_leading_padding(inputs: InputDescription, lengths: str, reading: Reading) -> None:
    """Refuses rows whose padding comes first, unless something other than their lengths tells it."""
    owner, specs = inputs.rows.arrays[reading.owner], inputs.signature.specs
    if specs[reading.owner].pad_id is not None or any(
        spec.role == "mask" for spec in specs.values()
    ):
        return
    from_end = reading._replace(real=reading.real[:, ::-1])
    if (
        not reading.real.all()
        and padding_is_uniform(owner, from_end)
        and not padding_is_uniform(owner, reading)
    ):
        raise InputError(
            f'the rows of "{reading.owner}" are padded at the start, and "{lengths}" can tell only padding at the end; '
            "pass --pad-id too"
        )


def _pad_ids(
    inputs: InputDescription, options: InputOptions, embeddings: Mapping[str, set[int]]
) -> dict[str, int | None]:
    """Returns them by input. None is for one of which the user says that no value marks padding."""
    names = {each.parameter: each.name for each in inputs.inputs}
    values = [each.name for each in inputs.inputs if each.role == "values"]
    sequences = [each for each in inputs.inputs if each.role == "values" and each.shape]
    ids = [each.name for each in sequences if each.dtype.startswith(("int", "uint"))]
    chosen: dict[str, int | None] = {
        each.name: min(embeddings[each.name])
        for each in sequences
        if len(embeddings.get(each.name, ())) == 1
    }
    # One with no name goes first, so that a named one overrides it.
    for given, pad_id in sorted(options.pad_ids, key=lambda pair: pair[0]):
        unnamed = values if pad_id is None else ids
        for name in unnamed if unnamed and not given else [input_name(given, names, "--pad-id")]:
            if name not in (values if pad_id is None else [each.name for each in sequences]):
                raise InputError(f'--pad-id names "{name}", which is not a sequence of ids')
            chosen[name] = pad_id
    return chosen


def _best_reading(
    program: Program, inputs: InputDescription, name: str, variable: list[Member]
) -> Reading:
    """Chooses the input that a mask or lengths belong to, and for a mask, whether 1 is real or padding."""
    possible = list(readings(inputs, name))
    if not possible:
        wanted = (
            "axes of its sizes"
            if inputs.signature.specs[name].role == "mask"
            else "an axis as long as its largest"
        )
        raise InputError(f'"{name}" tells the padding of no other input, since none has {wanted}')

    def plausibility(reading: Reading) -> tuple[float, ...]:
        return (
            padding_is_uniform(inputs.rows.arrays[reading.owner], reading),
            len(possible) > 1 and hides_positions(program, inputs, name, reading),
            reading.real.reshape(len(reading.real), -1).any(1).mean(),
            (reading.owner, reading.owner_axes[0]) in variable,
            SequenceMatcher(None, name, reading.owner).find_longest_match().size
            >= min(3, len(reading.owner)),
            reading.owner not in inputs.owners.values(),
            bool(reading.pad_id) == ("pad" in name.lower()),
        )

    return max(possible, key=plausibility)


def readings(inputs: InputDescription, name: str) -> Iterator[Reading]:
    """Yields each way to read a mask or lengths. Raises InputError if its values are not those of one."""
    marker, is_mask = inputs.rows.arrays[name], inputs.signature.specs[name].role == "mask"
    own_axes = tuple(at for at, size in enumerate(marker.shape) if at and size > 1)
    if is_mask and not (own_axes and np.isin(marker, (0, 1)).all()):
        raise InputError(
            f'--mask names "{name}", which must have a 0 or a 1 for each position of a row'
        )
    if not is_mask and (own_axes or marker.dtype == bool or (marker % 1).any() or marker.min() < 1):
        raise InputError(
            f'--lengths names "{name}", which must have one whole number of at least 1 for each row'
        )
    sizes = [marker.shape[at] for at in own_axes]
    for owner in (each for each in inputs.inputs if each.role == "values"):
        shape = inputs.rows.arrays[owner.name].shape
        for axes in combinations(range(1, len(shape)), max(len(sizes), 1)):
            if is_mask and [shape[at] for at in axes] == sizes:
                for pad_id in (0, 1):
                    yield Reading(
                        owner.name, axes, own_axes, marker.reshape(-1, *sizes) != pad_id, pad_id
                    )
            elif not is_mask and shape[axes[0]] >= marker.max():
                yield Reading(
                    owner.name, axes, (), np.arange(shape[axes[0]]) < marker.reshape(-1, 1), None
                )


def padding_is_uniform(owner: Array, reading: Reading) -> bool:
    """Returns whether what a reading takes for padding holds one value throughout, which few real positions hold."""
    by_position = np.moveaxis(owner, reading.owner_axes, range(1, reading.real.ndim)).reshape(
        *reading.real.shape, -1
    )
    padding = by_position[~reading.real]
    is_filler = (by_position == (padding.flat[0] if padding.size else 0)).all(-1)
    return bool(
        is_filler[~reading.real].all()
        and reading.real.any()
        and is_filler[reading.real].mean() < 0.1
    )


def hides_positions(
    program: Program, inputs: InputDescription, marker: str, reading: Reading
) -> bool:
    """Returns whether the model's scores ignore the end of a row just when the marker says that it is padding."""
    maker = RowMaker(inputs)
    rows, others = (maker.synthetic(TRIAL_ROWS, padded=False).arrays for _ in range(2))
    owner = rows[reading.owner]
    at = reading.owner_axes[0]
    length = owner.shape[at]
    changed = owner.copy()
    changed.swapaxes(0, at)[length // 2 :] = others[reading.owner].swapaxes(0, at)[length // 2 :]

    def ignores_end(real_length: int) -> bool:
        if reading.pad_id is None:
            marks = np.full_like(rows[marker], real_length)
        else:
            marks = np.full_like(rows[marker], reading.pad_id)
            marks.swapaxes(0, reading.own_axes[0])[:real_length] = not reading.pad_id
        one, other = (
            Batch(rows | {marker: marks, reading.owner: values}) for values in (owner, changed)
        )
        return same_scores(try_scores(program.scores, one), try_scores(program.scores, other))

    return length > 1 and ignores_end(length // 2) and not ignores_end(length)
